"""In what two items differ that could change the result of processing them."""

import json
import math
from collections.abc import Iterator
from typing import Any

from cachelaw_spec.keys.operations import CHANNELS, WIDTHS, Item

Colour = tuple[int, ...]
WHITE, BLACK = (255, 255, 255), (0, 0, 0)


def content_bytes(item: Item) -> bytes:
    size = math.prod(item.shape) * WIDTHS[item.dtype]
    return (bytes(item.offset) + bytes(item.data)).ljust(size, b"\0")


def differences(one: Item, other: Item, transparency: bool) -> frozenset[str]:
    """Empty if the two may share a key. `transparency` is whether the engine heeds it."""
    plain = _unequal(one, other, "model", "modality", "sample_rate", "frames")
    options = _compare("options", one.options, other.options)
    decoding = _compare("decoding", one.decoding, other.decoding)
    return frozenset(plain | _content_differences(one, other, transparency) | options | decoding)


def _unequal(one: Item, other: Item, *names: str) -> set[str]:
    return {name for name in names if getattr(one, name) != getattr(other, name)}


def _content_differences(one: Item, other: Item, transparency: bool) -> set[str]:
    """Pictures that look alike may share a key: an engine may convert them before it keys them."""
    found = _unequal(one, other, "dtype", "shape")
    if content_bytes(one) != content_bytes(other):
        found.add("data")
    if not (_mode(one) and _mode(other)):
        return found
    found |= _unequal(one, other, "mode", "palette", "transparent")
    if not found or one.shape[:2] != other.shape[:2]:
        return found
    pixels = zip(_colours(one, transparency), _colours(other, transparency), strict=True)
    return found if any(a and b and a != b for a, b in pixels) else set()


def _mode(item: Item) -> str | None:
    """A bare array of a picture's shape may be taken for that picture."""
    if item.mode or item.modality != "image" or item.dtype != "uint8" or len(item.shape) < 2:
        return item.mode
    return next((mode for mode, rest in CHANNELS.items() if item.shape[2:] == rest), None)


def _colours(item: Item, transparency: bool) -> Iterator[Colour | None]:
    """Each pixel on a white background, or None where right conversions can disagree."""
    raw, width, mode = content_bytes(item), math.prod(item.shape[2:]), _mode(item)
    clear = WHITE if transparency else None
    for start in range(0, len(raw), width):
        match mode, tuple(raw[start : start + width]):
            case "L", (grey,):
                yield grey, grey, grey
            case "P", (index,) if index == item.transparent:
                yield clear
            case "P", (index,):
                yield item.palette[3 * index : 3 * index + 3] or BLACK
            case "RGBA", (red, green, blue, alpha):
                yield {255: (red, green, blue), 0: clear}.get(alpha)
            case "CMYK", (*inks, black):
                yield {255: BLACK, 0: tuple(255 - ink for ink in inks)}.get(black)
            case _, colour:
                yield colour


def _compare(name: str, one: str, other: str) -> set[str]:
    """The coarsest way in which two sets of options are unequal. 0, 0.0 and false are equal."""
    ours, theirs = (dict(_leaves(json.loads(text), ())) for text in (one, other))
    if ours.keys() != theirs.keys():
        return {f"structure of {name}"}
    unequal = [(ours[path], theirs[path]) for path in ours if ours[path] != theirs[path]]
    if any(type(a) is type(b) for a, b in unequal):
        return {f"values of {name}"}
    return {f"types of {name}"} if unequal else set()


def _leaves(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each plain value with the way to it. A container counts as a leaf of its own kind too."""
    if isinstance(value, dict | list):
        yield (*path, type(value)), None
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*path, step))
    else:
        yield path, value


def sorted_options(item: Item) -> tuple[str, str]:
    """Equal for options that differ only in the order of mappings."""
    options, decoding = json.loads(item.options), json.loads(item.decoding)
    return json.dumps(options, sort_keys=True), json.dumps(decoding, sort_keys=True)
