"""A reset follows a change of weights, as in each round of reinforcement learning.

The memory keeps its bytes, and all of them are now wrong. An engine may refuse a reset while
requests run, or preempt them so that they compute everything again.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.scheduler.operations import Reset
from cachelaw_spec.scheduler.reads import WrongRead
from cachelaw_spec.scheduler.sampling import Run, slots_of
from cachelaw_spec.scheduler.state import State

RESET_IS_TOTAL = Law(
    "scheduler.reset-is-total",
    "safety",
    "After a reset succeeds, no KV written before it is read.",
    premise="a request starts whose first block was written before a reset",
    needs="resets",
    harm="wrong-data",
)


def reset(state: State, operation: Reset) -> State:
    """All KV is outdated, in every tier."""
    encoded = FrozenMap[str, int]() if operation.encoder else state.encoded
    return replace(state, memory=state.memory.reset(), encoded=encoded)


def premises(state: State, run: Run) -> Evidence:
    """Before the run writes: would it have had a hit, but for a reset?"""
    group = state.config.groups[0]
    if run.work.starts and run.length > group.block_size:
        slots = slots_of(state.arrivals[run.request], run, group)
        if slots[group.block_size - 1]._replace(before_reset=True) in state.memory.device.values():
            yield RESET_IS_TOTAL


def blame(read: WrongRead) -> Violation | None:
    """Old KV further on in a table may lie there by chance. At its head, it was looked up."""
    is_first = read.position == read.group.first_read(read.run.start)
    if is_first and read.found == read.wanted._replace(before_reset=True):
        return read.violates(RESET_IS_TOTAL, "old KV is read")
    return None
