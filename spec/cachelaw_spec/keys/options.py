"""Options are nested JSON, of which a careless encoding loses boundaries or types."""

import json
from collections.abc import Iterator
from typing import Any

from cachelaw_spec.keys.operations import Item


def compare(name: str, one: str, other: str) -> set[str]:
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
