"""The judge: it believes the engine's tables, runs the forward passes in shadow, and checks.

Each operation has a function from the state `before` it, and the state `after` it as far as the
engine has reported, to the next state and the evidence.
"""

from dataclasses import replace
from typing import assert_never

from cachelaw_spec.contract import Judgement, Law, Violation, judgement
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.prefix import hits, progress, tables
from cachelaw_spec.prefix.identity import followed_by, prefix_of
from cachelaw_spec.prefix.operations import (
    Abort,
    Admit,
    Advance,
    Allocation,
    Commit,
    Extend,
    Operation,
    Outcome,
    Preempt,
    Release,
    Reset,
    Resume,
)
from cachelaw_spec.prefix.state import Request, Slot, State, addresses, running

Step = tuple[State, list[Law | Violation]]


def judge(before: State, operation: Operation, outcome: Outcome) -> Judgement:
    """Follow the engine through one valid operation, and say which laws that tested and broke."""
    reported = FrozenMap({name: table for name, table in outcome.tables.items() if table})
    after = replace(before, tables=reported, free_blocks=outcome.free_blocks)
    match operation:
        case Admit() | Advance() | Extend() | Resume():
            after, evidence = _allocate(before, after, operation, outcome)
        case Commit():
            after, evidence = _commit(before, after)
        case Release() | Abort() | Preempt():
            after, evidence = _leave(after, operation), []
        case Reset():
            evidence = [*progress.check_reset(before, outcome.refused)]
            after = after if outcome.refused else _reset(after)
        case _:
            assert_never(operation)
    if outcome.refused:
        evidence += tables.check_refusal(before, after)
    elif not (isinstance(operation, Commit) and before.traits.merges_duplicates):
        evidence += tables.check_stability(before, after)
    evidence += [*tables.check_coverage(after), *tables.check_conservation(before, after)]
    return judgement(after, evidence)


def _allocate(before: State, after: State, operation: Allocation, outcome: Outcome) -> Step:
    name, request = operation.request, _as_asked(before, operation)
    evidence = [*progress.check_admission(before, name, request, outcome.refused)]
    if not outcome.refused or before.traits.refusal_evicts:
        after = progress.feel_pressure(after, progress.blocks_wanted(before, name, request))
    if outcome.refused:
        if isinstance(operation, Extend):
            after = _store(after, name, replace(request, drafts=()))
        return after, evidence

    length, kept = len(request.content.tokens), len(before.tables.get(name, ()))
    if isinstance(operation, Admit | Resume):
        evidence += progress.check_longest(after, request.content, outcome.hit_tokens)
        request = replace(request, running=True, computed=min(max(outcome.hit_tokens, 0), length))
        evidence += hits.check_hit(_store(after, name, request), name, outcome.hit_tokens)
        kept = request.computed // before.config.block_size

    chunk = length if isinstance(operation, Extend) else operation.chunk or length
    after = _store(after, name, replace(request, scheduled=min(request.computed + chunk, length)))
    evidence += tables.check_ownership(after, name)
    taken = len(after.tables.get(name, ())[kept:])
    after = replace(progress.feel_pressure(after, taken), blocks_taken=after.blocks_taken + taken)
    return _plan_writes(after, name), evidence


def _as_asked(state: State, operation: Allocation) -> Request:
    """The request with all the tokens that the caller now knows."""
    if isinstance(operation, Admit):
        return Request(operation.prompt, len(operation.prompt.tokens))
    request = state.requests[operation.request]
    if isinstance(operation, Extend):
        content = followed_by(request.content, operation.tokens)
        return replace(request, content=content, drafts=operation.drafts)
    return request


def _store(state: State, name: str, request: Request) -> State:
    lengths = {item.identifier: item.length for item in request.content.media}
    requests = state.requests.updated({name: request})
    return replace(state, requests=requests, media_lengths=state.media_lengths.updated(lengths))


def _plan_writes(state: State, name: str) -> State:
    """Enter what the next forward pass writes for a request. The old contents are lost."""
    request = state.requests[name]
    content = followed_by(request.content, request.drafts)
    targets = addresses(state, name, request.computed, request.scheduled + len(request.drafts))
    planned = {
        address: Slot(prefix_of(content, position + 1), name, draft=position >= request.scheduled)
        for position, address in targets.items()
    }
    overwritten = dict(state.overwritten)
    for block, offset in planned.keys() & state.written.keys():
        old = state.written[block, offset].prefix
        overwritten[old] = overwritten.get(old, frozenset()) | {block}
    return replace(
        state,
        written=state.written.without(planned),
        planned=state.planned.updated(planned),
        overwritten=FrozenMap(overwritten),
    )


def _commit(before: State, after: State) -> Step:
    evidence = [*hits.check_reads(before)]
    after = replace(after, written=after.written.updated(after.planned), planned=FrozenMap())
    for name, request in running(before).items():
        if request.in_flight:
            after = _store(after, name, replace(request, computed=request.scheduled, drafts=()))
            after = progress.publish(after, request, "commit")
        if before.traits.merges_duplicates and after.tables.get(name) != before.tables.get(name):
            evidence += _check_merge(before, after, name)
    return after, evidence


def _check_merge(before: State, after: State, name: str) -> list[Law | Violation]:
    """A block that was swapped in is judged as a hit."""
    size, computed = before.config.block_size, after.requests[name].computed
    pairs = zip(before.tables.get(name, ()), after.tables.get(name, ()), strict=False)
    starts = [index * size for index, (old, new) in enumerate(pairs) if old != new]
    return [
        item
        for start in starts
        for item in hits.check_reuse(after, name, start, min(start + size, computed))
    ]


def _leave(state: State, operation: Release | Abort | Preempt) -> State:
    name, request = operation.request, state.requests[operation.request]
    abandoned = {address: slot for address, slot in state.planned.items() if slot.writer == name}
    state = replace(state, planned=state.planned.without(abandoned))
    if state.traits.caller_ensures_written:
        state = replace(state, written=state.written.updated(abandoned))
    if isinstance(operation, Release):
        state = progress.publish(state, request, "release")
    if isinstance(operation, Preempt):
        return _store(state, name, Request(request.content, request.prompt_length, running=False))
    return replace(state, requests=state.requests.without([name]))


def _reset(state: State) -> State:
    old = {address: replace(slot, before_reset=True) for address, slot in state.written.items()}
    # Requests that run on through a reset build on dead blocks, so no hit is owed after that.
    return replace(
        state,
        written=FrozenMap(old),
        visible=FrozenMap(),
        blocks_taken=0,
        under_pressure=bool(running(state)),
    )
