"""The judge: each new key is held against every earlier one."""

from cachelaw_spec.contract import Judgement, judgement
from cachelaw_spec.keys import arrangement, ids, model
from cachelaw_spec.keys.operations import Key, Keyed


def judge(state: model.State, operation: Key, observation: Keyed) -> Judgement:
    """Two items differ in meaning, are identical, or are one item arranged in two ways. Each case
    has its own laws."""
    new, evidence = model.Entry(ids.meant(state, operation), observation.key), []
    for number, earlier in enumerate(state.keyed, 1):
        name = f"the key of step {number}"
        if parts := model.differences(earlier.item, new.item, "transparent" in state.traits.takes):
            evidence.append(ids.check_ids(earlier, new, parts, name))
        elif earlier.item == new.item:
            evidence.append(model.check_repeat(earlier, new, name))
        else:
            evidence += arrangement.check_arrangement(earlier, new, name)
    return judgement(state._replace(keyed=(*state.keyed, new)), evidence)
