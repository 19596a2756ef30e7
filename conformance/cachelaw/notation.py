"""Histories in a few readable lines, derived from the dataclasses of any contract."""

import json
import re
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from cachelaw_spec.contract import operation_name
from cachelaw_spec.universal import Crashed, Hung, Raised


def show_operation(operation: Any) -> str:
    """Its name and its first field bare, and the other fields that are not at their default."""
    words = [operation_name(type(operation))]
    for index, field in enumerate(fields(operation)):
        value = getattr(operation, field.name)
        if is_dataclass(value):
            words.append(show_fields(value))
        elif index == 0 and field.default is MISSING:
            words.append(_show(value))
        elif value != field.default:
            words.append(f"{field.name}={_show(value)}")
    return " ".join(words)


def show_observation(observation: Any) -> str:
    match observation:
        case Raised(exception, message):
            return f"raised {exception}: {message}".removesuffix(": ")
        case Crashed(how):
            return how
        case Hung():
            return "no answer"
    return show_fields(observation)


def show_fields(value: Any) -> str:
    """The fields that are not at their default, measurements aside."""
    pairs = [(field, getattr(value, field.name)) for field in fields(value)]
    return " ".join(
        field.name if item is True else f"{field.name}={_show(item)}"
        for field, item in pairs
        if item != field.default and field.compare
    )


def _show(value: Any) -> str:
    if is_dataclass(value):
        return f"({show_fields(value)})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_show(k)}: {_show(item)}" for k, item in value.items()) + "}"
    if isinstance(value, frozenset):
        return "{" + " ".join(sorted(map(_show, value))) + "}"
    if isinstance(value, tuple):
        return "[" + " ".join(map(_show, value)) + "]"
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w-]*", value, re.ASCII):
        return value
    return json.dumps(value)
