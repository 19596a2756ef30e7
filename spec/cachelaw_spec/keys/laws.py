"""The laws of content keys."""

from cachelaw_spec.contract import Law
from cachelaw_spec.universal import universal_laws

RESULTS_ARE_TOLD_APART = Law(
    "keys.results-are-told-apart",
    "safety",
    "Two items that could be processed into different results have different keys.",
    premise="an item that could give another result than an earlier one",
)
IDS_STAY_APART = Law(
    "keys.ids-stay-apart",
    "safety",
    "No id that a caller chooses gives an item the key of other content.",
    premise="an id that is the key of other content",
    needs="takes_content_and_ids",
)
KEY_REPEATS = Law(
    "keys.key-repeats",
    "progress",
    "The same item, given in the same way, has the same key.",
    premise="an item that was given before",
)
ARRANGEMENT_IS_IGNORED = Law(
    "keys.arrangement-is-ignored",
    "advisory",
    "Memory layout and the order of a mapping do not change the key.",
    premise="an earlier item in another layout or order",
    needs="takes_content",
)
TYPES_ARE_TOLD_APART = Law(
    "keys.types-are-told-apart",
    "advisory",
    "Options that are equal but for their type, such as 0, 0.0 and false, have different keys.",
    premise="an earlier item with an equal option of another type",
    needs="takes_options",
)

LAWS = (
    RESULTS_ARE_TOLD_APART,
    IDS_STAY_APART,
    KEY_REPEATS,
    ARRANGEMENT_IS_IGNORED,
    TYPES_ARE_TOLD_APART,
    *universal_laws("keys"),
)
