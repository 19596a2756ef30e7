"""Each new key is held against every earlier one."""

from dataclasses import replace

from cachelaw_spec.contract import Evidence, Judgement, Violation, judgement
from cachelaw_spec.keys import laws
from cachelaw_spec.keys.identity import differences, sorted_options
from cachelaw_spec.keys.operations import Item, Key, Keyed
from cachelaw_spec.keys.state import State, meant


def judge(state: State, operation: Key, observation: Keyed) -> Judgement:
    item, key = meant(state, operation), observation.key
    evidence = []
    for number, (earlier, its_key) in enumerate(state.keyed, 1):
        name = f"the key of step {number}"
        if parts := differences(earlier, item, "transparent" in state.traits.takes):
            evidence += [*_check_different(earlier, its_key, item, key, parts, name)]
        else:
            evidence += [*_check_alike(earlier, item, its_key == key, name)]
    return judgement(replace(state, keyed=(*state.keyed, (item, key))), evidence)


def _check_different(
    earlier: Item, its_key: str, item: Item, key: str, parts: frozenset[str], name: str
) -> Evidence:
    law, cause = laws.RESULTS_ARE_TOLD_APART, "differs in " + ", ".join(sorted(parts))
    if (item.id is None) != (earlier.id is None) and (item.id == its_key or earlier.id == key):
        law, cause, parts = laws.IDS_STAY_APART, "id taken for a digest", frozenset()
    elif item.id and earlier.id and item.id != earlier.id:
        cause, parts = "differs in id", frozenset({"id"})
    yield Violation(law, cause, "a key of its own", name, parts) if key == its_key else law


def _check_alike(earlier: Item, item: Item, same_key: bool, name: str) -> Evidence:
    """Items that give one result. Unless they are as near as below, either answer is right."""
    arranged = {"layout": item.layout, "options": item.options, "decoding": item.decoding}
    if replace(earlier, **arranged) != item:  # type: ignore[arg-type]
        return
    if sorted_options(earlier) != sorted_options(item):
        law = laws.TYPES_ARE_TOLD_APART
        yield Violation(law, "equal values", "a key of its own", name) if same_key else law
        return
    changes = {
        "memory layout": earlier.layout != item.layout,
        "mapping order": (earlier.options, earlier.decoding) != (item.options, item.decoding),
    }
    match [change for change, is_made in changes.items() if is_made]:
        case []:
            law, cause = laws.KEY_REPEATS, "same item"
        case [cause]:
            law = laws.ARRANGEMENT_IS_IGNORED
        case _:
            return  # With both changed, a new key could not be laid to either.
    yield law if same_key else Violation(law, cause, name, "another key")
