"""Groups that keep a recurrent state. `kv.state` says what their blocks hold.

A forward pass reads the state in the table's entry for the position before its chunk, and leaves
one in the entry for the chunk's last position. So a hit's table names its checkpoint, or a copy of
it. Which checkpoints an engine keeps, and how it moves states between blocks, is its own affair:
nothing is asked of such a table but that each pass finds the right state, and room for the next.
"""

from collections.abc import Iterator

from cachelaw_spec.contract import Law, Violation
from cachelaw_spec.kv import Group, describe, tokens_ahead
from cachelaw_spec.prefix.state import State

STATE_IS_EXACT = Law(
    "prefix.state-is-exact",
    "safety",
    "A request goes on from a state that has consumed exactly the tokens before its chunk.",
    premise="a request hits a checkpoint",
    needs="state_models",
    harm="wrong-data",
)


def check_state(state: State, name: str, group: Group) -> Iterator[Violation]:
    """What only a state can get wrong. One of another text is judged like any other hit.

    A state is read before the pass writes any, so one that is only planned is of no use.
    """
    request = state.requests[name]
    if not 0 < request.computed == request.position:
        return
    wanted = group.slot(request.content, request.computed - 1)
    expected = f"the state after {describe(wanted.prefix)}"
    addresses = state.addresses(name, group, 0, request.computed)
    if not addresses:
        observed = f"{name} has blocks {list(state.table(name, group))} in group {group.number}"
        yield Violation(STATE_IS_EXACT, "no state", expected, observed)
    for address in addresses.values():
        planned, found = state.planned.get(address), state.memory.device.get(address)
        if planned and planned.writer != name:
            observed = f"{planned.writer} writes block {address[0]} in the same forward pass"
            yield Violation(STATE_IS_EXACT, "written in the same pass", expected, observed)
        elif found and (ahead := tokens_ahead(found, wanted)):
            cause = "has consumed too many" if ahead > 0 else "has consumed too few"
            observed = f"block {address[0]} holds {found.writer}'s after {describe(found.prefix)}"
            yield Violation(STATE_IS_EXACT, cause, expected, observed)


def may_wait(state: State) -> bool:
    """Whether a new request may be told to wait for the pending pass, to hit what that leaves.

    A checkpoint cannot be read, nor a block copied, in the pass that computes it.
    """
    return bool(state.config.state_groups and (state.planned or state.left_in_flight))
