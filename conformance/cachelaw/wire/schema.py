"""The JSON Schema of the messages, from the classes that encode and decode them."""

import ast
import inspect
import textwrap
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from itertools import pairwise
from typing import Any, get_args, get_type_hints

import msgspec

from cachelaw.wire import messages
from cachelaw_spec import Contract
from cachelaw_spec.contract import operation_name

Schema = dict[str, Any]


def schema_for(contract: Contract) -> Schema:
    """Any one line of a conversation about a contract. `Call` and `Reply` are its two halves."""
    ours, refs = definitions([*get_args(messages.Call), *get_args(messages.Reply)])
    theirs, parts = contract_definitions(contract)

    def any_of(kinds: Iterable[type], among: dict[type, Schema]) -> Schema:
        return {"anyOf": [among[kind] for kind in dict.fromkeys(kinds)]}

    def narrow(message: type, **properties: Schema) -> None:
        for name, schema in properties.items():
            ours[message.__name__]["properties"][name] |= schema

    narrow(messages.Open, contract={"const": contract.name}, config=parts[contract.config])
    narrow(messages.Perform, operation=any_of(contract.operations, parts))
    narrow(messages.Observed, observation=any_of(contract.operations.values(), parts))
    for message in (messages.Describe, messages.Described):
        narrow(message, format={"const": messages.FORMAT})
    profiles = {"enum": [None, *contract.profiles]}
    ours[messages.SubjectDescription.__name__] |= {
        "if": {"properties": {"contract": {"const": contract.name}}},
        "then": {"properties": {"traits": parts[contract.traits], "profile": profiles}},
    }
    halves = {
        "Call": any_of(get_args(messages.Call), refs),
        "Reply": any_of(get_args(messages.Reply), refs),
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"cachelaw's wire protocol for {contract.name}",
        "version": messages.FORMAT,
        "anyOf": [{"$ref": f"#/$defs/{name}"} for name in halves],
        "$defs": halves | ours | theirs,
    }


def contract_definitions(contract: Contract) -> tuple[dict[str, Schema], dict[type, Schema]]:
    kinds = [contract.config, contract.traits, *contract.operations, *contract.operations.values()]
    defined, refs = definitions(kinds, f"{contract.name}.")
    for kind in contract.operations:
        schema = defined[name_in(refs[kind])]
        schema["properties"] = {"op": {"const": operation_name(kind)}, **schema["properties"]}
        schema["required"] = ["op", *schema["required"]]
    return defined, refs


def definitions(
    kinds: list[type], prefix: str = ""
) -> tuple[dict[str, Schema], dict[type, Schema]]:
    """The schema of these classes and of those in their fields by name, and references to them."""
    classes = list(_reachable(kinds))
    found, named = msgspec.json.schema_components(classes, ref_template=f"#/$defs/{prefix}{{name}}")
    defined = {prefix + name: schema for name, schema in named.items()}
    refs = dict(zip(classes, found, strict=True))
    for kind, ref in refs.items():
        schema = defined[name_in(ref)]
        schema["description"] = " ".join(schema.get("description", "").split())
        for name, text in _field_docs(kind).items():
            if name in schema["properties"]:
                schema["properties"][name]["description"] = " ".join(text.split())
        if is_dataclass(kind):
            schema["additionalProperties"] = False
    return msgspec.json.decode(msgspec.json.encode(defined)), refs  # Tuples become lists.


def name_in(ref: Schema) -> str:
    return str(ref["$ref"]).rpartition("/")[2]


def _reachable(kinds: Iterable[Any]) -> dict[type, None]:
    found: dict[type, None] = {}
    waiting = list(kinds)
    while waiting:
        kind = waiting.pop(0)
        waiting += get_args(kind)
        is_class = isinstance(kind, type) and not get_args(kind)
        if (
            is_class
            and kind not in found
            and (is_dataclass(kind) or issubclass(kind, msgspec.Struct))
        ):
            found[kind] = None
            waiting += get_type_hints(kind).values()
    return found


def _field_docs(kind: type) -> dict[str, str]:
    """A trait's meaning, or the string under a field, which Python itself does not keep."""
    docs = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("cachelaw"):
            [definition] = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            for pair in pairwise(getattr(definition, "body", [])):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        docs[name] = text
    traits = (
        [each for each in fields(kind) if "meaning" in each.metadata] if is_dataclass(kind) else []
    )
    return docs | {each.name: each.metadata["meaning"] for each in traits}
