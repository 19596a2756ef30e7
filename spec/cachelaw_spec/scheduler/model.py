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
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.kv import Address, Slot, describe, diagnose
from cachelaw_spec.scheduler.operations import Plan
from cachelaw_spec.scheduler.sampling import Run, slots_of
from cachelaw_spec.scheduler.state import State

HIT_IS_COMPUTED = Law(
    "scheduler.hit-is-computed",
    "safety",
    "Every position that a request skips as a hit was written with this request's prefix.",
    premise="a request starts or resumes with a hit",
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
    """Tables only grow. The worker is never told that a block has been given to another."""
    tables = {}
    for work in plan.work:
        known = () if work.starts else state.tables[work.request]
        tables[work.request] = known + work.blocks
    return replace(state, tables=state.tables.updated(tables))


def writes(state: State, run: Run) -> Iterator[tuple[Address, Slot]]:
    """The KV of a request's new positions, and where its table puts each."""
    group, table = state.config.group, state.tables[run.request]
    slots = slots_of(state.arrivals[run.request], run, group)
    for position, address in group.addresses(table, run.start, run.written_end).items():
        yield address, slots[position]


def forward(state: State, runs: Sequence[Run]) -> State:
    """The whole batch writes, over whatever was there."""
    written = {address: slot for run in runs for address, slot in writes(state, run)}
    return replace(state, memory=state.memory.write(written))


class WrongRead(NamedTuple):
    """A slot that does not hold what a request's samples must be computed from."""

    run: Run
    position: int
    block: int
    found: Slot | None
    wanted: Slot

    def violates(self, law: Law, cause: str, parts: frozenset[str] = frozenset()) -> Violation:
        reader = f"{self.run.request} reads position {self.position}"
        expected = f"{reader} from {describe(self.wanted.prefix)}"
        observed = f"block {self.block} holds {_contents(self.found)}"
        return Violation(law, cause, expected, observed, parts | {"kv"})


def first_wrong_read(state: State, run: Run) -> WrongRead | None:
    """A request reads every position up to its last, once the batch has written."""
    group, table = state.config.group, state.tables[run.request]
    wanted = slots_of(state.arrivals[run.request], run, group)
    for position, address in group.addresses(table, 0, run.accepted_end).items():
        found = state.memory.device.get(address)
        if found != wanted[position]:
            fault = diagnose(found, wanted[position], group)
            if fault and fault.kind != "draft":  # A guess at this very text left the right KV.
                return WrongRead(run, position, address[0], found, wanted[position])
    return None


def premises(run: Run) -> Evidence:
    """The law that a run's reads put to the test."""
    if not run.work.starts:
        yield KV_IS_KEPT
    elif run.start:
        yield HIT_IS_COMPUTED


def blame(state: State, read: WrongRead) -> Violation:
    """What a slot's last tenant left there is chance, so it is named only where it explains."""
    run, found, wanted = read.run, read.found, read.wanted
    if not run.work.starts or read.position >= run.start:
        return read.violates(KV_IS_KEPT, "skipped or overwritten")
    is_sound = found is not None and not found.draft and not found.before_reset
    if found and is_sound and found.prefix.tokens == wanted.prefix.tokens:
        fault = diagnose(found, wanted, state.config.group)
        parts = fault.parts if fault else frozenset()
        return read.violates(HIT_IS_COMPUTED, f"differs in {', '.join(sorted(parts))}", parts)
    return read.violates(HIT_IS_COMPUTED, "never computed there")


def _contents(slot: Slot | None) -> str:
    if slot is None:
        return "nothing"
    if slot.before_reset:
        return f"{describe(slot.prefix)} (before reset)"
    return describe(slot.prefix) + " (rejected draft)" * slot.draft
