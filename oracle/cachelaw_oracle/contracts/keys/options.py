"""Options, and variants of them that a careless encoding turns into the same bytes."""

import json
import struct
from collections.abc import Iterator
from typing import Any

from hypothesis.strategies import DrawFn

from cachelaw_oracle.search.generator import one_in, pick

NAMES = ("a", "ab", "b", "c", "0", "1")
LEAVES = (0, 1, 2, 0.0, 0.5, 1.0, True, False, None, "", "a", "bc", "1")
EMPTY: tuple[Any, ...] = (None, [], {}, "")


def fresh(draw: DrawFn, depth: int = 0) -> dict[str, Any]:
    return {pick(draw, NAMES): _value(draw, depth) for _ in range(pick(draw, (1, 2, 2)))}


def _value(draw: DrawFn, depth: int) -> Any:
    if depth == 2 or one_in(draw, 2):
        return pick(draw, LEAVES)
    if one_in(draw, 2):
        return fresh(draw, depth + 1)
    return [_value(draw, depth + 1) for _ in range(pick(draw, (0, 1, 2, 2)))]


def variant(draw: DrawFn, text: str) -> str:
    """One change, anywhere. Each kind of change is as likely as any other."""
    kinds: dict[str, list[Any]] = {}
    for kind, changed in _changes(json.loads(text)):
        if isinstance(changed, dict):
            kinds.setdefault(kind, []).append(changed)
    return json.dumps(pick(draw, pick(draw, list(kinds.values()))))


def reordered(text: str) -> str:
    return json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(reversed(pairs))))


def smaller(text: str) -> Iterator[str]:
    for kind, changed in _changes(json.loads(text)):
        if kind == "drop":
            yield json.dumps(changed)


def _changes(value: Any) -> Iterator[tuple[str, Any]]:
    yield "renest", [value]
    if isinstance(value, dict):
        yield from _mapping_changes(value)
        for name, inner in value.items():
            yield from ((kind, {**value, name: new}) for kind, new in _changes(inner))
    elif isinstance(value, list):
        yield from _list_changes(value)
        for at, inner in enumerate(value):
            for kind, new in _changes(inner):
                yield kind, [*value[:at], new, *value[at + 1 :]]
    else:
        yield from _leaf_changes(value)


def _mapping_changes(value: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for empty in EMPTY:
        yield "add", {**value, "d": empty}
    yield "swap", dict(zip(value, reversed(value.values()), strict=True))
    for name, inner in value.items():
        rest = {other: item for other, item in value.items() if other != name}
        yield "drop", rest
        if isinstance(inner, str) and inner:
            yield "boundary", {name + inner[0]: inner[1:], **rest}
        if isinstance(inner, str):
            texts = (f"{other}{item}" for other, item in rest.items())
            yield "boundary", {name: "".join([inner, *texts])}
        if isinstance(inner, dict):
            yield "renest", {name: {**inner, **rest}}
            for joint in ("", ".", "_", "/"):
                yield "flatten", {**{f"{name}{joint}{k}": v for k, v in inner.items()}, **rest}


def _list_changes(value: list[Any]) -> Iterator[tuple[str, Any]]:
    yield "renest", {str(at): inner for at, inner in enumerate(value)}
    yield "swap", value[::-1]
    yield from (("drop", value[:at] + value[at + 1 :]) for at in range(len(value)))
    match value:
        case [str(first), str(second)]:
            yield "boundary", [first + second[:1], second[1:]]
        case [list(first), second]:
            yield "renest", [[*first, second]]


def _leaf_changes(value: Any) -> Iterator[tuple[str, Any]]:
    yield from (("value", other) for other in LEAVES if type(other) is type(value))
    if isinstance(value, bool | int | float) and value in (0, 1):
        yield from (("equal", kind(value)) for kind in (bool, int, float))
    yield from (("spell", text) for text in (str(value), json.dumps(value)))
    if isinstance(value, float):
        yield "bits", struct.unpack("<q", struct.pack("<d", value))[0]
        yield "value", value + 1e-9
    elif isinstance(value, bool):
        yield "bits", chr(value)
    elif isinstance(value, int) and value < 2**32:
        yield from (("value", value + 2**bits) for bits in (8, 16, 32))
