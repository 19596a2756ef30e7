"""Items, and variants that differ from them in one thing."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from typing import get_args

from hypothesis.strategies import DrawFn

from cachelaw_oracle.contracts.keys import options
from cachelaw_oracle.search.generator import Plan, one_in, pick
from cachelaw_spec.keys import Item, Traits, content_bytes
from cachelaw_spec.keys.operations import CHANNELS, WIDTHS, Layout, Mode

BYTES = (0, 0, 1, 60, 255, 255)
MODES: tuple[Mode, ...] = ("P", *get_args(Mode))  # A palette gives most to get wrong.
PALETTES = ((255, 0, 0, 0, 0, 255), (0, 0, 255, 255, 0, 0), (255, 0, 0, 0, 255, 0))
RATES = (8000, 16000, 16001)
FRAMES = ((0, 1, 20), (1, 0, 20), (0, 2, 20), (0, 1, 21), (1, 12, 20), (11, 2, 20))
"""A clip has three, so that variants can differ in the middle one alone."""


def fresh(draw: DrawFn, plan: Plan, traits: Traits) -> Item:
    """Mostly tiny. A large one shows a key that reads only some of the content."""
    has = plan.features.__contains__
    pictures = [each for each in traits.modalities if each == "image" and has("mode")]
    modality = pick(draw, [*traits.modalities, *pictures])
    height, width = pick(draw, ((1, 1), (1, 2), (2, 3), (2, 2), (2, 3), (40, 50)))
    shapes = {"image": (height, width, 3), "audio": (height * width,), "video": (3, 1, width, 3)}
    item = Item(shapes[modality], modality=modality, dtype=pick(draw, traits.dtypes))
    if modality == "image" and has("mode"):
        mode = "P" if has("transparent") and one_in(draw, 3) else pick(draw, MODES)
        item = Item((height, width, *CHANNELS[mode]), mode=mode, palette=_palette(draw, mode))
    if traits.pieces and not item.mode and one_in(draw, 2):
        item = _cut(draw, replace(item, shape=(item.shape[0] + 2, *item.shape[1:])))
    size = len(content_bytes(item))
    count = min(size, 6)
    return replace(
        item,
        data=tuple(pick(draw, BYTES) for _ in range(count)),
        offset=(size - count) * pick(draw, (0, 0, 1, 2, 3)) // 3,
        sample_rate=pick(draw, RATES) if modality == "audio" and has("sample_rate") else None,
        frames=pick(draw, FRAMES) if modality == "video" and has("frames") else (),
        options=json.dumps(options.fresh(draw) if has("options") else {}),
        decoding=json.dumps(options.fresh(draw) if has("decoding") else {}),
    )


def named(item: Item) -> Item:
    """Under an id that no other content has, shaped like the digests that callers pass on."""
    content = replace(item, options="", decoding="", layout="row-major", id=None)
    return replace(item, id=sha256(repr(content).encode()).hexdigest()[:32])


def rearranged(draw: DrawFn, item: Item) -> Item:
    if item.mode or one_in(draw, 2):
        reordered = options.reordered
        return replace(item, options=reordered(item.options), decoding=reordered(item.decoding))
    return replace(item, layout=pick(draw, get_args(Layout)))


def variant(draw: DrawFn, plan: Plan, traits: Traits, item: Item) -> Item:
    """It may be no valid item, and is then left out."""
    applies = {
        "mode": item.mode,
        "transparent": item.palette,
        "sample_rate": item.sample_rate,
        "frames": item.frames,
    }
    parts = [part for part in sorted(plan.features & _TWINS.keys()) if applies.get(part, True)]
    if item.id is not None:
        parts = ["id", *(part for part in parts if part in ("options", "decoding"))]
    # Options can differ in many ways, and few items have the parts of a picture at all.
    part = pick(draw, [*parts, *(p for p in parts if p in ("options", "mode", "transparent"))])
    return _renamed(draw, item) if part == "id" else _TWINS[part](draw, traits, item)


def _palette(draw: DrawFn, mode: str) -> tuple[int, ...]:
    return pick(draw, PALETTES) if mode == "P" else ()


def _cut(draw: DrawFn, item: Item) -> Item:
    places = {pick(draw, range(1, item.shape[0])) for _ in range(pick(draw, (1, 1, 2)))}
    return replace(item, cuts=tuple(sorted(places)))


def _other_data(draw: DrawFn, item: Item) -> Item:
    at = pick(draw, range(len(item.data)))
    changed = (*item.data[:at], item.data[at] ^ pick(draw, (1, 255)), *item.data[at + 1 :])
    return replace(item, data=changed)


def _other_content(draw: DrawFn, traits: Traits, item: Item) -> Item:
    if item.cuts and one_in(draw, 2):
        return _cut(draw, item)
    room = len(content_bytes(item)) - len(item.data)
    deep = ("data", "move") * 3 * (room > 1000)
    change = pick(draw, ("data", "move", "reshape", "retype", "transpose", "modality", *deep))
    if change == "move":
        return replace(item, offset=pick(draw, (room, room // 2, room // 3, min(room, 1))))
    if change == "reshape":
        first, *rest = item.shape
        shapes = [(*rest[:1], first, *rest[1:]), (1, *item.shape), (math.prod(item.shape),)]
        return replace(item, shape=pick(draw, shapes[:1] if item.mode else shapes))
    if change == "retype":
        alike = [dtype for dtype in traits.dtypes if WIDTHS[dtype] == WIDTHS[item.dtype]]
        return replace(item, dtype=pick(draw, alike))
    if change == "transpose" and not item.mode:
        return _with_the_same_memory(item)
    if change == "modality":
        return replace(item, modality=pick(draw, traits.modalities))
    return _other_data(draw, item)


def _with_the_same_memory(item: Item) -> Item:
    """The column-major array whose buffer is the row-major one's."""
    raw, width = content_bytes(item), WIDTHS[item.dtype]
    if len(raw) > 256:
        return item
    sources, stride = [0], 1
    for extent in item.shape:
        sources = [source + index * stride for source in sources for index in range(extent)]
        stride *= extent
    data = b"".join(raw[source * width : (source + 1) * width] for source in sources)
    return replace(item, data=tuple(data), offset=0, layout="column-major")


def _other_mode(draw: DrawFn, _traits: Traits, item: Item) -> Item:
    mode = pick(draw, [mode for mode in get_args(Mode) if CHANNELS[mode] == item.shape[2:]])
    return replace(item, mode=mode, palette=_palette(draw, mode), transparent=None)


def _other_decoding(draw: DrawFn, _traits: Traits, item: Item) -> Item:
    if one_in(draw, 4):
        return replace(item, options=item.decoding, decoding=item.options)
    return replace(item, decoding=options.variant(draw, item.decoding))


def _renamed(draw: DrawFn, item: Item) -> Item:
    """Other content, under an id that differs in one place."""
    name = item.id or ""
    at = pick(draw, (0, len(name) // 2, len(name) - 1))
    letter = "1" if name[at] == "0" else "0"
    return replace(_other_data(draw, item), id=name[:at] + letter + name[at + 1 :])


_TWINS: dict[str, Callable[[DrawFn, Traits, Item], Item]] = {
    "content": _other_content,
    "mode": _other_mode,
    "transparent": lambda draw, _, item: replace(item, transparent=pick(draw, (0, 1))),
    "sample_rate": lambda draw, _, item: replace(item, sample_rate=pick(draw, RATES)),
    "frames": lambda draw, _, item: replace(item, frames=pick(draw, FRAMES)),
    "options": lambda draw, _, item: replace(item, options=options.variant(draw, item.options)),
    "decoding": _other_decoding,
    "model": lambda draw, _, item: replace(item, model=pick(draw, ("n", "M", "other/m"))),
}
