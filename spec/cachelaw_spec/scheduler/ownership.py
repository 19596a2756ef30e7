"""A block that a step uses must not be free while that step is planned.

Reading a free block does no harm until the pool is so full that another request is given it in the
same step, which a short history seldom brings about. So an adapter may list the free blocks.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.scheduler.operations import Plan
from cachelaw_spec.scheduler.plans import positions, written_blocks
from cachelaw_spec.scheduler.sampling import Run
from cachelaw_spec.scheduler.state import State

USED_BLOCKS_ARE_HELD = Law(
    "scheduler.used-blocks-are-held",
    "safety",
    "No block that a live request reads or writes in a step is free when the step is planned.",
    premise="a plan has work while blocks are free",
    needs="lists_free_blocks",
    harm="wrong-data",
)


def check_run(state: State, plan: Plan, run: Run) -> Evidence:
    """A window reads from where the run really starts, which rejected drafts may have moved."""
    if not plan.free:
        return
    yield USED_BLOCKS_ARE_HELD
    for group, table in state.tables_of(run.request):
        used = written_blocks(run, group, table)
        if not group.updates_in_place:
            used += table[group.blocks_behind(run.start) : group.blocks_for(run.start)]
        if lost := [block for block in used if block in plan.free]:
            expected = f"{run.request} holds what it uses for {positions(run)}"
            observed = f"block {lost[0]}{state.config.where(group)} is free"
            yield Violation(USED_BLOCKS_ARE_HELD, "a used block is free", expected, observed)
            return
