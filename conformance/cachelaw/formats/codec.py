"""The spec's dataclasses as JSON values and back, for the wire and for files alike."""

from typing import Any, TypeVar

import msgspec

from cachelaw_spec import Contract
from cachelaw_spec.contract import operation_name

Value = TypeVar("Value")


def encode(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=_array_or_scalar, order="deterministic")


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
    fields = dict(data)
    name = fields.pop("op", None)
    for kind in contract.operations:
        if operation_name(kind) == name:
            return decode(fields, kind)
    names = ", ".join(map(operation_name, contract.operations))
    raise ValueError(f"`op` is {name!r}, but the operations of {contract.name} are {names}")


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
            _refuse_unknown_fields(item, getattr(value, name), f"{path}.{name}")
    elif isinstance(data, list) and data and isinstance(data[0], dict):
        for index, (item, decoded) in enumerate(zip(data, value, strict=False)):
            _refuse_unknown_fields(item, decoded, f"{path}[{index}]")
