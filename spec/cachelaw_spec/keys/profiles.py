"""The strictest keys there are, with numbers in place of digests."""

from dataclasses import replace

from cachelaw_spec.contract import Profile
from cachelaw_spec.keys.operations import Item, Key, Keyed, Traits, content_bytes
from cachelaw_spec.keys.options import sorted_options

Seen = tuple[tuple[Item, ...], str]
"""The distinct items so far, and the last key."""


def _step(state: Seen, operation: Key) -> tuple[Seen, Keyed]:
    """Bring the item into one arrangement, and number it among those seen."""
    (seen, last), item = state, operation.item
    options, decoding = sorted_options(item)
    item = replace(item, options=options, decoding=decoding, layout="row-major")
    item = replace(item, data=tuple(content_bytes(item).rstrip(b"\0")), offset=0)
    item = replace(item, id=last) if operation.id_is_last_key else item
    seen = seen if item in seen else (*seen, item)
    key = f"k{seen.index(item) + 1}"
    return (seen, key), Keyed(key)


PROFILES = {
    "numbered": Profile(
        "Only layout and order are ignored. Keys are k1, k2 and so on, as they first appear: "
        "rename an engine's keys in that way to compare them.",
        Traits(),
        start=lambda _config: ((), ""),
        step=_step,
    )
}
