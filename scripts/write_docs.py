"""Rewrite what docs/contracts/NAME.md takes from the spec and from the wrong caches.

    python scripts/write_docs.py [CONTRACT ...]

A block stands between `<!-- generated: NAME -->` and `<!-- end -->`. A page that does not place the
block `histories` gets it at its end.
"""

import inspect
import json
import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

from cachelaw.formats import codec
from cachelaw.formats.histories import decode_history
from cachelaw_oracle import check_history
from cachelaw_oracle.concurrency.linearizer import linearize
from cachelaw_spec import Contract, Law, contracts
from cachelaw_spec.contract import operation_name
from write_drawings import draw

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
HISTORIES = """\
## How each law is broken

Each law has a cache in the tests that is wrong on purpose. These are the shortest histories found
in which one breaks it. Time runs down, and `->` is the cache's answer. A box shows what a block or
a key holds after the step beside it.
"""


def table(headers: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [headers, ("---",) * len(headers), *rows]
    return "".join("| " + " | ".join(line) + " |\n" for line in lines)


def summary(kind: type) -> str:
    return " ".join((inspect.getdoc(kind) or "").split("\n\n")[0].split())


def shortest_histories(contract: Contract) -> dict[str, Any]:
    """By law, as tests/shortest.py has stored them."""
    path = ROOT / "tests" / "data" / "shortest" / f"{contract.name}.jsonl"
    return {record["law"]: record for record in map(json.loads, path.read_text().splitlines())}


def broken(contract: Contract, law: Law, record: dict[str, Any]) -> str:
    history = decode_history(record["history"])
    traits: Any = codec.decode(record["traits"], contract.traits)
    profile = contract.profiles.get(record["profile"])
    if history.concurrent:
        findings = list(linearize(contract, traits, history, profile).findings)
    else:
        findings = check_history(contract, traits, history, profile)
    finding = next(each for each in findings if each.violation.law == law)
    cache = f"[`{record['cache']}`](../../tests/caches/{record['file']}.py)"
    story = f"The wrong cache is {cache}. {record['fault']}".strip()
    return f"\n### `{law.name}`\n\n{story}\n\n```text\n{draw(finding)}```\n"


def blocks(contract: Contract) -> dict[str, str]:
    records = shortest_histories(contract)
    drawn = [
        broken(contract, law, records[law.name]) for law in contract.laws if law.name in records
    ]
    operations = [
        (f"`{operation_name(kind)}({', '.join(f.name for f in fields(kind))})`", summary(kind))
        for kind in contract.operations
    ]
    laws = [
        (
            f"[`{law.name}`](#{law.name.replace('.', '')})",
            f"{law.level}, {law.harm}",
            law.claim,
            law.premise,
        )
        for law in contract.laws
    ]
    traits = [
        (
            f"`{trait.name}`",
            f"`{trait.default!r}`",
            trait.metadata["meaning"]
            + (
                f" **If changed, the caller must:** {duty}"
                if (duty := trait.metadata["duty"])
                else ""
            ),
        )
        for trait in fields(contract.traits)
    ]
    profiles = [(f"`{name}`", profile.summary) for name, profile in contract.profiles.items()]
    model = ROOT / "spec" / "cachelaw_spec" / contract.name / "model.py"
    return {
        "model": f"```python\n{model.read_text()}```\n" if model.exists() else "",
        "exact": f"```python\n{(ROOT / 'spec/cachelaw_spec/kv/exact.py').read_text()}```\n",
        "operations": table(("Operation", "Meaning"), operations),
        "laws": table(("Law", "Level, harm", "Claim", "Exercised by"), laws),
        "traits": table(("Trait", "Default", "Meaning"), traits),
        "profiles": table(("Profile", "Choices"), profiles),
        "histories": HISTORIES + "".join(drawn),
    }


def page(contract: Contract) -> str:
    """The contract's page with its blocks up to date."""
    text, fresh = (DOCS / "contracts" / f"{contract.name}.md").read_text(), blocks(contract)
    if "<!-- generated: histories -->" not in text:
        text += "\n<!-- generated: histories -->\n<!-- end -->\n"
    pattern = r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda m: m[1] + fresh[m[2]] + m[3], text, flags=re.DOTALL)


if __name__ == "__main__":
    names = sys.argv[1:] or list(contracts())
    if unknown := set(names) - set(contracts()):
        sys.exit(f"No contract {min(unknown)}; there are {', '.join(contracts())}")
    searched = subprocess.run([sys.executable, ROOT / "tests" / "shortest.py", *names])
    for name in names:
        (DOCS / "contracts" / f"{name}.md").write_text(page(contracts()[name]))
    sys.exit(searched.returncode)
