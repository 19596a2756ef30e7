"""Safety of ownership: who holds which block, judged from the block tables alone."""

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.prefix import laws
from cachelaw_spec.prefix.state import State, held_blocks, running


def check_ownership(state: State, name: str) -> Evidence:
    """After an allocation: the blocks that the request is about to write are its alone."""
    yield laws.SLOTS_COVER_THE_STEP
    table = state.tables.get(name, ())
    others = held_blocks(state, except_by=name)
    if others:
        yield laws.HELD_BLOCKS_ARE_SAFE
    for block in table[state.requests[name].computed // state.config.block_size :]:
        if block in others or table.count(block) > 1:
            cause = "held by another request" if block in others else "twice in one table"
            expected = f"{name} writes only to blocks that have no other use"
            observed = f"it writes to block {block}, which is {cause}"
            yield Violation(laws.HELD_BLOCKS_ARE_SAFE, cause, expected, observed)
            return


def check_coverage(state: State) -> Evidence:
    for name, request in running(state).items():
        table = state.tables.get(name, ())
        for cause, positions in (
            ("too few slots", request.scheduled),
            ("too few slots for drafts", request.scheduled + len(request.drafts)),
        ):
            if len(table) < state.config.blocks_for(positions):
                expected = f"slots for {positions} positions of {name}"
                yield Violation(laws.SLOTS_COVER_THE_STEP, cause, expected, f"blocks {list(table)}")
                break


def check_stability(before: State, after: State) -> Evidence:
    """Spare blocks may come and go. Blocks with KV in them stay, for nobody is told to copy."""
    for name, request in running(before).items():
        if name in running(after):
            yield laws.TABLES_ARE_STABLE
            old = before.tables.get(name, ())[: before.config.blocks_for(request.scheduled)]
            new = after.tables.get(name, ())
            if new[: len(old)] != old:
                expected = f"the table of {name} starts with {list(old)}"
                yield Violation(laws.TABLES_ARE_STABLE, "a block moved", expected, f"{list(new)}")


def check_conservation(before: State, after: State) -> Evidence:
    law, pool, held = laws.BLOCKS_ARE_CONSERVED, after.config.num_blocks, held_blocks(after)
    if held != held_blocks(before):
        yield law
    for name, table in after.tables.items():
        if table and name not in running(after):
            expected, observed = f"{name} holds nothing", f"it holds {list(table)}"
            yield Violation(law, "held by a request that is not running", expected, observed)
    if len(held) > pool:
        yield Violation(law, "more blocks than the pool", f"at most {pool}", f"{len(held)} held")
    elif after.free_blocks is not None:
        missing = pool - len(held) - after.free_blocks
        if not 0 <= missing <= len(after.left_in_flight - held):
            cause = "blocks are lost" if missing > 0 else "blocks count twice"
            observed = f"{len(held)} held and {after.free_blocks} free"
            yield Violation(law, cause, f"{pool} blocks in all", observed)


def check_refusal(before: State, after: State) -> Evidence:
    """Giving spare blocks back does no harm. Losing any other breaks the stability of tables."""
    law = laws.REFUSAL_IS_HARMLESS
    yield law
    if any(before.tables.get(name, ())[: len(new)] != new for name, new in after.tables.items()):
        yield Violation(law, "tables changed", f"tables {before.tables}", f"tables {after.tables}")
    elif (after.free_blocks or 0) < (before.free_blocks or 0):
        expected, observed = f"{before.free_blocks} free", f"{after.free_blocks} free"
        yield Violation(law, "blocks were taken", expected, observed)
