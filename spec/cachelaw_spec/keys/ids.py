"""A caller may give an id in place of the content, to spare the engine from reading it.

The id is its promise of one content for one model, and options still count. But callers are not
trusted with each other's media: no id may lead to what someone else sent as content.
"""

from dataclasses import replace

from cachelaw_spec.contract import Law, Violation
from cachelaw_spec.keys.model import Entry, State, check_apart
from cachelaw_spec.keys.operations import Item, Key


def meant(state: State, operation: Key) -> Item:
    """The item, with the id that the caller really gives it."""
    if operation.id_is_last_key:
        return replace(operation.item, id=state.keyed[-1].key)
    return operation.item


IDS_STAY_APART = Law(
    "keys.ids-stay-apart",
    "safety",
    "No id that a caller chooses gives an item the key of other content.",
    premise="an id that is the key of other content",
    needs="takes_content_and_ids",
    harm="wrong-data",
)


def check_ids(earlier: Entry, new: Entry, parts: frozenset[str], name: str) -> Law | Violation:
    """For items that differ in these parts. Where ids explain a collision, they get the blame."""
    one, other = earlier.item.id, new.item.id
    if (one is None) != (other is None) and (other == earlier.key or one == new.key):
        taken = Violation(IDS_STAY_APART, "id taken for a digest", "a key of its own", name)
        return taken if new.key == earlier.key else IDS_STAY_APART
    return check_apart(
        earlier, new, frozenset({"id"}) if one and other and one != other else parts, name
    )
