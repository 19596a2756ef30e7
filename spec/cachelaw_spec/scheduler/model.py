"""The story of a step, for text prompts. Read this first.

An engine runs in steps. In each, its scheduler makes a `Plan`, and a worker performs it:

1. It forgets the requests that the plan drops.
2. It adds the plan's blocks to each request's block table. A request that starts, or resumes
   after a preemption, gets a whole new table, and skips the positions before `start`: its hit.
3. It runs the model. The whole batch writes the KV of its new positions, and then each request
   reads its own. So a request may hit what another computes in the same step.
4. It samples a token for each request that has reached its last one.

A worker checks nothing. It reads whatever lies in the slots that a table names, and the client
gets a fluent answer either way. So the judge plays the worker, from the plan alone, in a memory
where each slot remembers the prefix that it was computed from. A scheduler is right if every read
finds the reader's own prefix. Whom it serves first, and whom it preempts, is its own affair.

A plain model has one KV group, of full attention. One with several kinds of layers has a group
for each, and a table in each. The kind says which slots a position writes and reads. Layers with
a recurrent state are in `recurrent`, and all else that a worker does to memory in `actions`.
"""

from collections.abc import Iterator, Sequence

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.kv import Address, Slot
from cachelaw_spec.scheduler.operations import Plan
from cachelaw_spec.scheduler.reads import WrongRead, serves
from cachelaw_spec.scheduler.sampling import Run, slots_of
from cachelaw_spec.scheduler.state import State

HIT_IS_COMPUTED = Law(
    "scheduler.hit-is-computed",
    "safety",
    "Every position that a request skips as a hit was written with this request's prefix.",
    premise="a request starts or resumes with a hit",
    needs="hits",
    harm="wrong-data",
)
KV_IS_KEPT = Law(
    "scheduler.kv-is-kept",
    "safety",
    "Every other position that a request reads was written with its prefix, and still holds it.",
    premise="a request runs on from an earlier step",
    harm="wrong-data",
)


def forget(state: State, plan: Plan) -> State:
    """A table goes, and the KV in its blocks stays: that is what a later hit is served from."""
    return replace(state, tables=state.tables.without(plan.dropped))


def add_blocks(state: State, plan: Plan) -> State:
    """A table grows, or is replaced. The worker never learns that a block went to another."""
    groups, tables = state.config.groups, {}
    for work in plan.work:
        known = ((),) * len(groups) if work.starts or work.whole else state.tables[work.request]
        tables[work.request] = tuple(known[g.number] + work.blocks_in(g) for g in groups)
    return replace(state, tables=state.tables.updated(tables))


def forward(state: State, runs: Sequence[Run]) -> State:
    """The whole batch writes the KV of its new positions, over whatever was there."""
    written: dict[Address, Slot] = {}
    for run in runs:
        for group, table in state.attention_tables_of(run.request):
            slots = slots_of(state.arrivals[run.request], run, group)
            addresses = group.addresses(table, run.start, run.written_end)
            written |= {address: slots[position] for position, address in addresses.items()}
    return replace(state, memory=state.memory.write(written))


def wrong_reads(state: State, run: Run) -> Iterator[WrongRead]:
    """Then a request reads up to its last position. This gives each group's first wrong slot."""
    for group, table in state.attention_tables_of(run.request):
        wanted = slots_of(state.arrivals[run.request], run, group)
        first = group.first_read(run.start)
        addresses = group.addresses(table, first, run.accepted_end)
        for position in range(first, run.accepted_end):
            address = addresses.get(position)
            found = state.memory.device.get(address) if address else None
            if not serves(found, wanted[position], group):
                yield WrongRead(run, group, position, address, found, wanted[position])
                break


def premises(run: Run) -> Evidence:
    """The law that a run's reads put to the test."""
    if not run.work.starts:
        yield KV_IS_KEPT
    elif run.start:
        yield HIT_IS_COMPUTED


def blame(read: WrongRead) -> Violation:
    """What a slot's last tenant left there is chance, so it is named only where it explains."""
    if not read.is_of_hit:
        return read.violates(KV_IS_KEPT, "skipped or overwritten")
    if parts := read.mistaken_identity:
        return read.violates(HIT_IS_COMPUTED, f"differs in {', '.join(sorted(parts))}", parts)
    return read.violates(HIT_IS_COMPUTED, "never computed there")
