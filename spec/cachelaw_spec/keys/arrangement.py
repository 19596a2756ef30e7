"""Advice on items that give the same result, and are not given in quite the same way.

Another memory layout or order of options should not cost a hit. An option of another type should,
since a processor may come to treat 0 and false differently.
"""

from dataclasses import replace

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.keys.model import Entry
from cachelaw_spec.keys.options import sorted_options

ARRANGEMENT_IS_IGNORED = Law(
    "keys.arrangement-is-ignored",
    "advisory",
    "Memory layout and the order of a mapping do not change the key.",
    premise="an earlier item in another layout or order",
    needs="takes_content",
    harm="waste",
)
TYPES_ARE_TOLD_APART = Law(
    "keys.types-are-told-apart",
    "advisory",
    "Options that are equal but for their type, such as 0, 0.0 and false, have different keys.",
    premise="an earlier item with an equal option of another type",
    needs="takes_options",
    harm="wrong-data",
)


def check_arrangement(earlier: Entry, new: Entry, name: str) -> Evidence:
    """Unless the items differ in layout or options alone, either answer is right."""
    one, other, same_key = earlier.item, new.item, earlier.key == new.key
    if replace(one, layout=other.layout, options=other.options, decoding=other.decoding) != other:
        return
    reordered = (one.options, one.decoding) != (other.options, other.decoding)
    if sorted_options(one) != sorted_options(other):
        law = TYPES_ARE_TOLD_APART
        yield Violation(law, "equal values", "a key of its own", name) if same_key else law
    elif reordered != (one.layout != other.layout):  # With both, a new key has no one cause.
        law, cause = ARRANGEMENT_IS_IGNORED, "mapping order" if reordered else "memory layout"
        yield law if same_key else Violation(law, cause, name, "another key")
