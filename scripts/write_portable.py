"""Rewrite all that other languages use: vectors, schemas, and the pages that come from them."""

import importlib
import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any, get_args

from cachelaw.vectors import CASES, chosen_anew, vector_file
from cachelaw.wire import messages
from cachelaw.wire.schema import Schema, contract_definitions, definitions, name_in, schema_for
from cachelaw_spec import Contract, contracts
from cachelaw_spec.contract import operation_name
from write_docs import DOCS, table

ROOT = DOCS.parent
PROTOCOL, VECTORS = "reference/protocol.md", "guides/vectors.md"


def type_in_words(schema: Schema) -> str:
    if "$ref" in schema:
        name = name_in(schema).rpartition(".")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        options = sorted(map(type_in_words, schema["anyOf"]), key=lambda words: words == "null")
        return " or ".join(options)
    if "enum" in schema:
        return " or ".join(f"`{json.dumps(value)}`" for value in schema["enum"])
    if parts := schema.get("prefixItems"):
        return f"list: {', '.join(map(type_in_words, parts))}"
    for key, words in (("items", "list of"), ("additionalProperties", "map to")):
        if schema.get(key):
            inner = type_in_words(schema[key])
            return f"{words} ({inner})" if " or " in inner else f"{words} {inner}"
    return str(schema.get("type", "anything"))


def section(title: str, schema: Schema, more: str = "") -> str:
    rows = [
        (
            f"`{name}`",
            type_in_words(field),
            "required" if name in schema["required"] else default_in_words(field),
            field.get("description", "").replace("|", r"\|"),
        )
        for name, field in schema["properties"].items()
        if name not in ("op", "call", "reply")
    ]
    text = f"{schema['description']} {more}".strip()
    fields = table(("Field", "Type", "Default", "Meaning"), rows) if rows else ""
    return "".join(f"{part.strip()}\n\n" for part in (f"### {title}", text, fields) if part)


def default_in_words(field: Schema) -> str:
    return f"`{json.dumps(field['default'])}`" if "default" in field else "empty"


def message_reference() -> str:
    calls, replies = get_args(messages.Call), get_args(messages.Reply)
    defined, refs = definitions([*calls, *replies])
    sections = []
    for kind, ref in refs.items():
        title, more = kind.__name__, ""
        if kind in calls:
            answers = [
                f"[`{tag}`](#reply-{tag})" for tag in map(messages.tag, messages.ANSWERS[kind])
            ]
            title, more = f"Call `{messages.tag(kind)}`", f"Answered by {' or '.join(answers)}."
        elif kind in replies:
            title = f"Reply `{messages.tag(kind)}`"
        sections.append(section(title, defined[name_in(ref)], more))
    return "".join(sections)


def contract_reference(contract: Contract) -> str:
    defined, refs = contract_definitions(contract)

    def describe(kind: type) -> str:
        schema = defined[name_in(refs[kind])]
        if kind not in contract.operations:
            return section(name_in(refs[kind]).rpartition(".")[2], schema)
        more = f"Answered by {type_in_words(refs[contract.operations[kind]])}."
        more += f" Sent only given the trait `{kind.needs}`." if hasattr(kind, "needs") else ""
        return section(f"Operation `{operation_name(kind)}`", schema, more)

    groups: dict[str, list[type]] = {
        "Setting up": [contract.config, contract.traits],
        "Operations": list(contract.operations),
        "Observations": list(dict.fromkeys(contract.operations.values())),
    }
    groups["Parts"] = [kind for kind in refs if all(kind not in each for each in groups.values())]
    name = contract.name
    head = (
        f"# `{name}` on the wire\n\n"
        f"The fields of the [`{name}` contract](../../contracts/{name}.md) "
        "in the [protocol](../protocol.md). "
        f"This page and the\n[JSON Schema](../../../conformance/schemas/{name}.json) "
        "are generated from the spec. Where a meaning says None, JSON has `null`.\n\n"
    )
    body = (
        f"## {title}\n\n" + "".join(map(describe, each)) for title, each in groups.items() if each
    )
    return (head + "".join(body)).rstrip() + "\n"


def catch_table() -> str:
    sys.path.insert(0, str(ROOT / "tests"))
    runs: Any = importlib.import_module("vector_runs")
    rows: list[tuple[Any, ...]] = []
    for name in contracts():
        paths = list((CASES / name).glob("*.json"))
        cases = [case for path in paths for case in json.loads(path.read_text())["cases"]]
        wrong = runs.wrong_adapters(name)
        caught = sum(map(runs.is_caught, wrong))
        rows.append((f"`{name}`", len(paths), len(cases), len(wrong), caught))
    rows.append(("All", *(sum(row[column] for row in rows) for column in range(1, 5))))
    cells = [(*map(str, row), f"{row[4] / row[3]:.0%}") for row in rows]
    return table(("Contract", "Profiles", "Cases", "Wrong caches", "Caught", "Share"), cells)


def filled(page: str, name: str, content: str) -> str:
    pattern = rf"(<!-- generated: {name} -->\n).*?(<!-- end -->)"
    text = (DOCS / page).read_text()
    return re.sub(pattern, lambda m: m[1] + content + m[2], text, flags=re.DOTALL)


def references() -> dict[Path, str]:
    """Every file that depends on the declarations alone, with what it should hold."""
    files = {DOCS / PROTOCOL: filled(PROTOCOL, "messages", message_reference())}
    for name, contract in contracts().items():
        schema = json.dumps(schema_for(contract), indent=1)
        files[ROOT / "conformance" / "schemas" / f"{name}.json"] = schema + "\n"
        files[DOCS / "reference" / "protocol" / f"{name}.md"] = contract_reference(contract)
    return files


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def main(names: list[str]) -> None:
    """Given names of contracts, it leaves the vectors of the others as they are."""
    for path, text in references().items():
        write(path, text)
    for name in names or contracts():
        contract = contracts()[name]
        shutil.rmtree(CASES / name, ignore_errors=True)
        for profile in contract.profiles:
            text = vector_file(contract, profile, chosen_anew(contract, profile))
            write(CASES / name / f"{profile}.json", text)
    write(DOCS / VECTORS, filled(VECTORS, "caught", catch_table()))


if __name__ == "__main__":
    main(sys.argv[1:])
