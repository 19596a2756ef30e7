"""Two media items may share a key only if processing them cannot give different results.

Every multimodal cache finds an image, a sound or a video by a key, and so does the prefix cache. If
two items share one, the second request is answered from the first one's media. So a key must cover
everything that goes into processing, in an encoding that can be read in only one way.

    content: dtype, shape, bytes ----+
    mode, palette, transparency -----+
    sample rate, frame numbers ------+--> encode --> digest --> key
    processor and decoder options ---+
    model, modality -----------------+        memory layout and mapping order stay out

The model does not say what a key is. It holds each new item and key against every earlier pair.
"""

from typing import NamedTuple

from cachelaw_spec.contract import Law, Violation
from cachelaw_spec.keys import options, pictures
from cachelaw_spec.keys.operations import Item, Traits, content_bytes


class Entry(NamedTuple):
    item: Item
    key: str


class State(NamedTuple):
    traits: Traits
    keyed: tuple[Entry, ...] = ()


def differences(one: Item, other: Item, transparency: bool) -> frozenset[str]:
    """The parts in which two items differ that could change a result. If there is none, they may
    share a key. `transparency` is whether the engine heeds it."""
    found = _unequal(one, other, "dtype", "shape", "cuts")
    if content_bytes(one) != content_bytes(other):
        found.add("data")
    if pictures.mode_of(one) and pictures.mode_of(other):
        found |= _unequal(one, other, "mode", "palette", "transparent")
        if found and pictures.look_alike(one, other, transparency):
            found.clear()
    found |= _unequal(one, other, "model", "modality", "sample_rate", "frames")
    found |= options.compare("options", one.options, other.options)
    return frozenset(found | options.compare("decoding", one.decoding, other.decoding))


def _unequal(one: Item, other: Item, *names: str) -> set[str]:
    return {name for name in names if getattr(one, name) != getattr(other, name)}


RESULTS_ARE_TOLD_APART = Law(
    "keys.results-are-told-apart",
    "safety",
    "Two items that could be processed into different results have different keys.",
    premise="an item that could give another result than an earlier one",
    harm="wrong-data",
)


def check_apart(earlier: Entry, new: Entry, parts: frozenset[str], name: str) -> Law | Violation:
    """For items that differ in these parts. `name` says which key the earlier one is."""
    if new.key != earlier.key:
        return RESULTS_ARE_TOLD_APART
    cause = "differs in " + ", ".join(sorted(parts))
    return Violation(RESULTS_ARE_TOLD_APART, cause, "a key of its own", name, parts)


KEY_REPEATS = Law(
    "keys.key-repeats",
    "progress",
    "The same item, given in the same way, has the same key.",
    premise="an item that was given before",
    harm="waste",
)


def check_repeat(earlier: Entry, new: Entry, name: str) -> Law | Violation:
    """For the very same item. A key that changes is safe, but nothing is ever found by it."""
    if new.key == earlier.key:
        return KEY_REPEATS
    return Violation(KEY_REPEATS, "same item", name, "another key")
