"""The spec's dataclasses as JSON values and back, for the wire and for files alike."""

import functools
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec

from cachelaw_spec import Contract
from cachelaw_spec.contract import operation_name

Value = TypeVar("Value")


def encode(value: object) -> Any:
    data = msgspec.to_builtins(value, enc_hook=_array_or_scalar, order="deterministic")
    _drop_unused_additions(data, value)
    return data


def decode(data: Any, kind: type[Value]) -> Value:
    """Raises ValueError, naming the place, if the data is not exactly a `kind`."""
    try:
        value = msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    _refuse_unknown_fields(data, value, "$")
    return value


def encode_operation(operation: object) -> dict[str, Any]:
    return {"op": operation_name(type(operation)), **encode(operation)}


def decode_operation(contract: Contract, data: dict[str, Any]) -> Any:
    given = dict(data)
    name = given.pop("op", None)
    for kind in contract.operations:
        if operation_name(kind) == name:
            return decode(given, kind)
    names = ", ".join(map(operation_name, contract.operations))
    raise ValueError(f"`op` is {name!r}, but the operations of {contract.name} are {names}")


def _drop_unused_additions(data: Any, value: object) -> None:
    """A field marked "added" is left out at its default, so older programs never meet it."""
    kind: type = type(value)
    added, nested = _additions(kind)
    for name, default in added:
        if getattr(value, name) == default:
            data.pop(name, None)
    for name in nested:
        if isinstance(inner := getattr(value, name), tuple | list):
            for pair in zip(data.get(name, ()), inner, strict=False):
                _drop_unused_additions(*pair)
        else:
            _drop_unused_additions(data.get(name), inner)


@functools.cache
def _additions(kind: type) -> tuple[list[tuple[str, Any]], list[str]]:
    """A class's added fields with their defaults, and its fields that hold classes with some."""
    if not is_dataclass(kind):
        return [], []
    added = [(each.name, each.default) for each in fields(kind) if each.metadata.get("added")]
    nested = [
        name
        for name, hint in get_type_hints(kind).items()
        if any(isinstance(k, type) and any(_additions(k)) for k in (hint, *get_args(hint)))
    ]
    return added, nested


def _array_or_scalar(value: Any) -> Any:
    """Adapters may hand over numpy's and torch's values as they come."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not plain data")


def _refuse_unknown_fields(data: Any, value: Any, path: str) -> None:
    """msgspec passes over them in a dataclass, and a misspelt salt would be silently dropped."""
    if isinstance(data, dict) and hasattr(value, "__dataclass_fields__"):
        for name, item in data.items():
            if name not in value.__dataclass_fields__:
                raise ValueError(f"Object contains unknown field `{name}` - at `{path}`")
            if item and isinstance(item, (dict, list)):
                _refuse_unknown_fields(item, getattr(value, name), f"{path}.{name}")
    elif isinstance(data, list) and data and isinstance(data[0], dict):
        for index, (item, decoded) in enumerate(zip(data, value, strict=False)):
            _refuse_unknown_fields(item, decoded, f"{path}[{index}]")
