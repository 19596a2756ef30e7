"""Every block is accounted for. These laws are judged from the block tables alone.

A worker finds a request's KV only through its table, and nobody tells it to move any. So a table
must reach as far as the request writes, and what is in it must stay in place.
"""

from itertools import product

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.kv import Table
from cachelaw_spec.prefix import drafts
from cachelaw_spec.prefix.state import State

BLOCKS_ARE_CONSERVED = Law(
    "prefix.blocks-are-conserved",
    "safety",
    "Held and free blocks add up to the pool, and only running requests hold any.",
    premise="a block is taken or given back",
    harm="leak",
)


def check_conservation(before: State, after: State) -> Evidence:
    """The blocks of a request that left in flight may be neither held nor free until the commit."""
    law, pool, held = BLOCKS_ARE_CONSERVED, after.config.num_blocks, after.held_in_pool()
    if after.tables != before.tables and held != before.held_in_pool():
        yield law
    for name in after.tables:
        if name not in after.requests or not after.requests[name].running:
            expected, observed = f"{name} holds nothing", f"it holds {after.blocks_of(name)}"
            yield Violation(law, "held by a request that is not running", expected, observed)
    if len(held) > pool:
        yield Violation(law, "more blocks than the pool", f"at most {pool}", f"{len(held)} held")
    elif after.free_blocks is not None:
        missing = pool - len(held) - after.free_blocks
        if not 0 <= missing <= len(after.left_in_flight - held):
            cause = "blocks are lost" if missing > 0 else "blocks count twice"
            observed = f"{len(held)} held and {after.free_blocks} free"
            yield Violation(law, cause, f"{pool} blocks in all", observed)


SLOTS_COVER_THE_STEP = Law(
    "prefix.slots-cover-the-step",
    "safety",
    "A running request has a slot for every position that it reads or writes.",
    premise="an allocation is granted",
    harm="wrong-data",
)


def check_coverage(state: State, name: str) -> Evidence:
    """Where a group may have gaps, `windows` judges them, or for a state, `recurrent`."""
    request = state.requests[name]
    for group in state.config.state_groups:
        if request.scheduled and not state.addresses(name, group, 0, request.scheduled):
            expected = f"a block for the state of {name} after {request.scheduled} tokens"
            observed = f"blocks {list(state.table(name, group))}"
            yield Violation(SLOTS_COVER_THE_STEP, "no block for the state", expected, observed)
    for group in state.config.attention_groups:
        table = state.table(name, group)
        has_gaps = group.reads_everything and None in table
        needs = {"too few slots": request.scheduled} | drafts.slots_needed(state, request, group)
        for cause, positions in needs.items():
            if has_gaps or len(table) < group.blocks_for(positions):
                expected = f"slots for {positions} positions of {name}"
                yield Violation(SLOTS_COVER_THE_STEP, cause, expected, f"blocks {list(table)}")
                return


TABLES_ARE_STABLE = Law(
    "prefix.tables-are-stable",
    "safety",
    "The blocks that hold a running request's KV stay in their places in its table.",
    premise="a request runs on across an operation",
    harm="wrong-data",
)


def check_stability(before: State, after: State, name: str) -> Evidence:
    """Spare blocks at the end of a table may come and go."""
    for group in before.config.attention_groups:
        old = before.table(name, group)[: group.blocks_for(before.requests[name].scheduled)]
        new = after.table(name, group)
        if len(new) < len(old) or not _only_gave_back(old, new[: len(old)]):
            expected = f"the table of {name} starts with {list(old)}"
            yield Violation(TABLES_ARE_STABLE, "a block moved", expected, f"{list(new)}")


REFUSAL_IS_HARMLESS = Law(
    "prefix.refusal-is-harmless",
    "safety",
    "A refused operation takes no block and changes no table.",
    premise="an operation is refused",
    harm="leak",
)


def check_refusal(before: State, after: State) -> Evidence:
    """Giving blocks back does no harm. If one was still needed, other laws say so."""
    yield (law := REFUSAL_IS_HARMLESS)
    if not all(
        _only_gave_back(before.table(name, group), after.table(name, group))
        for name, group in product(after.tables, after.config.kv_groups)
    ):
        yield Violation(law, "tables changed", f"tables {before.tables}", f"tables {after.tables}")
    elif (after.free_blocks or 0) < (before.free_blocks or 0):
        expected, observed = f"{before.free_blocks} free", f"{after.free_blocks} free"
        yield Violation(law, "blocks were taken", expected, observed)


def _only_gave_back(old: Table, new: Table) -> bool:
    """Whether giving blocks back, and nothing else, turns the old table into the new."""
    return len(new) <= len(old) and all(block in (None, old[i]) for i, block in enumerate(new))
