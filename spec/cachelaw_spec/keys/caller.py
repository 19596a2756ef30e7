"""What a caller may ask: the key of a well-formed item, of a kind that the engine takes."""

import json
import math
from dataclasses import replace

from cachelaw_spec.keys.ids import meant
from cachelaw_spec.keys.model import State, differences
from cachelaw_spec.keys.operations import CHANNELS, WIDTHS, Item, Key, Traits

MAX_CONTENT_BYTES = 2**24
MAX_OPTION_CONTAINERS = 64
PLAIN = Item((1,))
OPTIONAL = ("mode", "transparent", "sample_rate", "frames", "options", "decoding", "model", "id")


def why_invalid(state: State, operation: Key) -> str | None:
    if operation.id_is_last_key and (not state.keyed or state.keyed[-1].item.id is not None):
        return "no key of content came just before"
    item = meant(state, operation)
    return _malformed(item) or _not_taken(item, state.traits) or _misnamed(item, state)


def _malformed(item: Item) -> str | None:
    """Why no decoder could have produced this item, or None."""
    size = math.prod(item.shape) * WIDTHS[item.dtype]
    if not item.shape or min(item.shape) < 1 or size > MAX_CONTENT_BYTES:
        return f"the content must have 1 to {MAX_CONTENT_BYTES} bytes"
    if not 0 <= item.offset <= size - len(item.data):
        return "the data lies outside the shape"
    if not all(0 <= byte <= 255 for byte in (*item.data, *item.palette, item.transparent or 0)):
        return "data, palette and the transparent index must be bytes"
    if item.mode:
        shaped = len(item.shape) >= 2 and item.shape[2:] == CHANNELS[item.mode]
        if not shaped or (item.modality, item.dtype) != ("image", "uint8"):
            return f"this is no picture of mode {item.mode}"
    if (item.mode == "P") != bool(item.palette) or len(item.palette) not in range(0, 769, 3):
        return "mode P, and no other, has a palette of up to 256 colours"
    if item.transparent is not None and item.transparent >= len(item.palette) // 3:
        return "the transparent index is not in the palette"
    borders = (0, *item.cuts, item.shape[0])
    if item.cuts and (item.mode or list(borders) != sorted(set(borders))):
        return "cuts lie in order inside the first axis of an array"
    stray_rate = item.sample_rate is not None and item.modality != "audio"
    if stray_rate or (item.frames and item.modality != "video"):
        return "only audio has a sample rate, and only video has frames"
    return _not_an_object(item.options) or _not_an_object(item.decoding)


def _not_an_object(text: str) -> str | None:
    """Why these options are not a small JSON object, or None."""
    if text.count("{") + text.count("[") > MAX_OPTION_CONTAINERS:
        return f"options may have at most {MAX_OPTION_CONTAINERS} containers"
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except ValueError as error:
        return f"options are not JSON: {error}"
    return None if isinstance(value, dict) else "options must be a JSON object"


def _not_taken(item: Item, traits: Traits) -> str | None:
    for part in OPTIONAL:
        if part not in traits.takes and getattr(item, part) != getattr(PLAIN, part):
            return f"the engine does not take `{part}`"
    if item.cuts and not traits.pieces:
        return "the engine does not take a list of arrays"
    if item.modality not in traits.modalities or item.dtype not in traits.dtypes:
        return f"the engine does not take {item.modality} of {item.dtype}"
    return None if traits.takes_content or item.id else "the engine takes only ids"


def _misnamed(item: Item, state: State) -> str | None:
    """An id is the caller's promise of one content, for one model."""
    for earlier, _ in state.keyed:
        if item.id is not None and earlier.id == item.id:
            with_same_options = replace(earlier, options=item.options, decoding=item.decoding)
            if differences(with_same_options, item, transparency=True):
                return "the id already names other content"
    return None
