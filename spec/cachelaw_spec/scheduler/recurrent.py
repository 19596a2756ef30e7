"""The worker's step for layers with a recurrent state, such as Mamba.

A request's state lies in one entry of its table, its column. A step that ends in another column
first *moves* the state there, and then updates it in place. What stays behind in the old column is
a checkpoint, which later requests can hit. A request with a hit starts from the column of the
hit's last position, and one without from an empty state.

A state cannot be rolled back, so the one after each draft token goes to a further column, and the
request goes on from the last that is accepted. If the accepted drafts cross the end of a block, the
state at that boundary is put in the block's own column.
"""

from collections.abc import Iterator, Sequence

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.kv import Address, Group, Slot, Table, tokens_ahead
from cachelaw_spec.scheduler.reads import WrongRead, serves
from cachelaw_spec.scheduler.sampling import Run, slots_of
from cachelaw_spec.scheduler.state import State

STATE_IS_EXACT = Law(
    "scheduler.state-is-exact",
    "safety",
    "The recurrent state that a request starts from has consumed exactly its hit.",
    premise="a request starts or resumes from a state",
    needs="state",
    harm="wrong-data",
)


def source_block(state: State, run: Run, group: Group) -> int | None:
    """Where a run's state lies before it is moved. None if it has none, or its table no block."""
    column = (run.start - 1) // group.block_size
    if not run.work.starts:
        column = state.state_columns[run.request][state.config.state_groups.index(group)]
    return _entry(state.tables[run.request][group.number], column) if run.start else None


def moves(state: State, runs: Sequence[Run]) -> Iterator[tuple[int | None, int]]:
    """The source and the target of each state that changes its block for this step."""
    for run in runs:
        for group in state.config.state_groups if run.start else ():
            source, target = source_block(state, run, group), _running_block(state, run, group)
            if source != target:
                yield source, target


def wrong_reads(state: State, run: Run) -> Iterator[WrongRead]:
    """Once the states are moved, and before the batch writes anything."""
    for group in state.config.state_groups if run.start else ():
        wanted = slots_of(state.arrivals[run.request], run, group)[run.start - 1]
        found = state.memory.device.get((_running_block(state, run, group), 0))
        if not serves(found, wanted, group):
            source = source_block(state, run, group)
            address = None if source is None else (source, 0)
            yield WrongRead(run, group, run.start - 1, address, found, wanted)


def forward(state: State, runs: Sequence[Run]) -> State:
    """Each run leaves its checkpoints and its last states, and the worker notes its column."""
    if not state.config.state_groups:
        return state
    written: dict[Address, Slot] = {}
    columns = {}
    for run in runs:
        for group in state.config.state_groups:
            slots = slots_of(state.arrivals[run.request], run, group)
            for block, tokens in _states_left(run, group, state.tables[run.request][group.number]):
                if block is not None:
                    written[block, 0] = slots[tokens - 1]
        columns[run.request] = tuple(_column_after(run, g) for g in state.config.state_groups)
    state_columns = state.state_columns.updated(columns)
    return replace(state, memory=state.memory.write(written), state_columns=state_columns)


def _states_left(run: Run, group: Group, table: Table) -> Iterator[tuple[int | None, int]]:
    """Each block that a run writes, in order, and after how many tokens the state in it is."""
    for checkpoint in run.work.checkpoints:
        if checkpoint.group == group.number:
            yield checkpoint.block, checkpoint.tokens
    for drafts in range(run.work.drafts + 1):
        yield table[_running_column(run, group) + drafts], run.end + drafts
    boundary = run.accepted_end - run.accepted_end % group.block_size
    if boundary >= run.end:
        yield table[boundary // group.block_size - 1], boundary


def _column_after(run: Run, group: Group) -> int:
    """That of the last accepted draft, unless its state was put at the end of the running block."""
    running = _running_column(run, group)
    if run.accepted_end == (running + 1) * group.block_size:
        return running
    return running + run.accepted_end - run.end


def _running_column(run: Run, group: Group) -> int:
    return group.blocks_for(run.written_end) - 1


def _running_block(state: State, run: Run, group: Group) -> int:
    block = state.tables[run.request][group.number][_running_column(run, group)]
    assert block is not None  # `plans` has checked it.
    return block


def _entry(table: Table, column: int) -> int | None:
    return table[column] if column < len(table) else None


def premises(state: State, run: Run) -> Evidence:
    """Any hit in a model with a state puts the law to the test."""
    if run.work.starts and run.start and state.config.state_groups:
        yield STATE_IS_EXACT


def blame(read: WrongRead) -> Violation | None:
    """A state of the right text that is early or late has a cause of its own."""
    if not (read.group.updates_in_place and read.is_of_hit) or read.mistaken_identity:
        return None
    excess = tokens_ahead(read.found, read.wanted) if read.found else 0
    if not excess:
        return read.violates(STATE_IS_EXACT, "not there")
    return read.violates(STATE_IS_EXACT, "too many tokens" if excess > 0 else "too few tokens")
