"""Rewrite the tables in docs/contracts/NAME.md that come from the spec.

A table stands between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import inspect
import re
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

from cachelaw_spec import Contract, contracts
from cachelaw_spec.contract import operation_name

DOCS = Path(__file__).resolve().parent.parent / "docs"


def table(headers: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [headers, ("---",) * len(headers), *rows]
    return "".join("| " + " | ".join(line) + " |\n" for line in lines)


def summary(kind: type) -> str:
    return " ".join((inspect.getdoc(kind) or "").split("\n\n")[0].split())


def tables(contract: Contract) -> dict[str, str]:
    operations = [
        (f"`{operation_name(kind)}({', '.join(f.name for f in fields(kind))})`", summary(kind))
        for kind in contract.operations
    ]
    laws = [(f"`{law.name}`", law.level, law.claim, law.premise) for law in contract.laws]
    traits = [
        (
            f"`{trait.name}`",
            f"`{trait.default!r}`",
            trait.metadata["meaning"]
            + (f" **Duty of the caller:** {duty}" if (duty := trait.metadata["duty"]) else ""),
        )
        for trait in fields(contract.traits)
    ]
    profiles = [(f"`{name}`", profile.summary) for name, profile in contract.profiles.items()]
    model = DOCS.parent / "spec" / "cachelaw_spec" / contract.name / "model.py"
    return {
        "model": f"```python\n{model.read_text()}```\n" if model.exists() else "",
        "operations": table(("Operation", "Meaning"), operations),
        "laws": table(("Law", "Level", "Claim", "Exercised by"), laws),
        "traits": table(("Trait", "Default", "Meaning"), traits),
        "profiles": table(("Profile", "Choices"), profiles),
    }


def page(contract: Contract) -> str:
    """The contract's page with its tables up to date."""
    text, fresh = (DOCS / "contracts" / f"{contract.name}.md").read_text(), tables(contract)
    pattern = r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda m: m[1] + fresh[m[2]] + m[3], text, flags=re.DOTALL)


if __name__ == "__main__":
    for each in contracts().values():
        (DOCS / "contracts" / f"{each.name}.md").write_text(page(each))
