"""Pictures that look alike may share a key, since an engine may convert them first."""

import math
from collections.abc import Iterator

from cachelaw_spec.keys.operations import CHANNELS, Item, content_bytes

Colour = tuple[int, ...]
WHITE, BLACK = (255, 255, 255), (0, 0, 0)


def look_alike(one: Item, other: Item, transparency: bool) -> bool:
    """Whether two pictures are as high and wide, and no pixel is sure to differ."""
    pixels = zip(_colours(one, transparency), _colours(other, transparency), strict=True)
    return one.shape[:2] == other.shape[:2] and not any(a and b and a != b for a, b in pixels)


def mode_of(item: Item) -> str | None:
    """A bare array of a picture's shape may be taken for that picture."""
    if item.mode or item.modality != "image" or item.dtype != "uint8" or len(item.shape) < 2:
        return item.mode
    return next((mode for mode, rest in CHANNELS.items() if item.shape[2:] == rest), None)


def _colours(item: Item, transparency: bool) -> Iterator[Colour | None]:
    """Each pixel on a white background, or None where right conversions can disagree."""
    raw, width, mode = content_bytes(item), math.prod(item.shape[2:]), mode_of(item)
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
