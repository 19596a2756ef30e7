"""Safety of ownership: who holds which block, judged from the block tables alone."""

from itertools import product

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.prefix import laws
from cachelaw_spec.prefix.operations import Table
from cachelaw_spec.prefix.state import State, blocks_of, held_blocks, running, table_of


def check_ownership(state: State, name: str) -> Evidence:
    """After an allocation: the blocks that the request is about to write are its alone."""
    yield laws.SLOTS_COVER_THE_STEP
    own, others = blocks_of(state, name), held_blocks(state, except_by=name)
    if others:
        yield laws.HELD_BLOCKS_ARE_SAFE
    for table in state.tables.get(name, ()):
        for block in table[state.requests[name].computed // state.config.block_size :]:
            if block in others or (block is not None and own.count(block) > 1):
                twice = "twice in one table" if table.count(block) > 1 else "in two groups"
                cause = "held by another request" if block in others else twice
                expected = f"{name} writes only to blocks that have no other use"
                observed = f"it writes to block {block}, which is {cause}"
                yield Violation(laws.HELD_BLOCKS_ARE_SAFE, cause, expected, observed)
                return


def check_coverage(state: State, name: str) -> Evidence:
    """Gaps in the table of a window group are for `windows` to judge."""
    request, config = state.requests[name], state.config
    drafted = request.scheduled + len(request.drafts)
    ahead = config.lookahead if request.in_flight and not request.loading else 0
    needs = (
        ("too few slots", request.scheduled),
        ("too few slots for drafts", drafted),
        ("too few slots for the lookahead", min(drafted + ahead, config.pool_tokens)),
    )
    for (cause, positions), group in product(needs, config.groups):
        table = table_of(state, name, group)
        gaps = config.windows[group] is None and None in table
        if gaps or len(table) < config.blocks_for(positions):
            expected = f"slots for {positions} positions of {name}"
            yield Violation(laws.SLOTS_COVER_THE_STEP, cause, expected, f"blocks {list(table)}")
            return


def check_stability(before: State, after: State) -> Evidence:
    """Spare blocks may come and go. Blocks with KV in them stay, for nobody is told to copy."""
    for name in [name for name in running(before) if name in running(after)]:
        yield laws.TABLES_ARE_STABLE
        if before.tables.get(name) == after.tables.get(name):
            continue
        used = before.config.blocks_for(before.requests[name].scheduled)
        for group in before.config.groups:
            old, new = table_of(before, name, group)[:used], table_of(after, name, group)
            if len(new) < len(old) or not _is_left_of(new[: len(old)], old):
                expected = f"the table of {name} starts with {list(old)}"
                yield Violation(laws.TABLES_ARE_STABLE, "a block moved", expected, f"{list(new)}")


def _is_left_of(new: Table, old: Table) -> bool:
    """Whether giving blocks back, and nothing else, turns the old table into the new."""
    return len(new) <= len(old) and all(block in (None, old[i]) for i, block in enumerate(new))


def check_conservation(before: State, after: State) -> Evidence:
    law, pool, held = laws.BLOCKS_ARE_CONSERVED, after.config.num_blocks, held_blocks(after)
    if held != held_blocks(before):
        yield law
    for name in after.tables:
        if name not in after.requests or not after.requests[name].running:
            expected, observed = f"{name} holds nothing", f"it holds {blocks_of(after, name)}"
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
    """Giving blocks back does no harm. If one was still needed, other laws say so."""
    law = laws.REFUSAL_IS_HARMLESS
    yield law
    if not all(
        _is_left_of(table_of(after, name, group), table_of(before, name, group))
        for name, group in product(after.tables, after.config.groups)
    ):
        yield Violation(law, "tables changed", f"tables {before.tables}", f"tables {after.tables}")
    elif (after.free_blocks or 0) < (before.free_blocks or 0):
        expected, observed = f"{before.free_blocks} free", f"{after.free_blocks} free"
        yield Violation(law, "blocks were taken", expected, observed)
