"""The judge: it believes the engine's tables, runs the forward passes in shadow, and checks.

Each operation has a function from the state `before` it, and the state `after` it as far as the
engine has reported, to the next state and the evidence.
"""

from dataclasses import replace
from typing import assert_never

from cachelaw_spec.contract import Judgement, Law, Violation, judgement
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.prefix import copies, garbage, hits, progress, shadow, tables
from cachelaw_spec.prefix.identity import followed_by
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
from cachelaw_spec.prefix.state import (
    Request,
    State,
    running,
)

Step = tuple[State, list[Law | Violation]]


def judge(before: State, operation: Operation, outcome: Outcome) -> Judgement:
    """Follow the engine through one valid operation, and say which laws that tested and broke."""
    reported = FrozenMap({name: table for name, table in outcome.tables.items() if table})
    after = replace(before, tables=reported, free_blocks=outcome.free_blocks)
    for copy in outcome.copies:
        after = copies.perform_copy(after, copy)
    match operation:
        case Admit() | Advance() | Extend() | Resume():
            after, evidence = _allocate(before, after, operation, outcome)
        case Commit():
            after, evidence = _commit(before, after, outcome)
        case Release() | Abort() | Preempt():
            after, evidence = _leave(before, after, operation, outcome)
        case Reset():
            evidence = [*progress.check_reset(before, outcome.refused)]
            after = after if outcome.refused else shadow.reset(after)
        case _:
            assert_never(operation)
    if outcome.refused:
        evidence += tables.check_refusal(before, after)
    if not (isinstance(operation, Commit) and before.traits.merges_duplicates):
        evidence += tables.check_stability(before, after)
    if outcome.copies:
        evidence += [*copies.check_targets(before, outcome.copies), *copies.check_host_size(after)]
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
    if isinstance(operation, Advance | Extend):
        evidence += garbage.check_garbage(before, after, name, outcome)
    taken = len(after.tables.get(name, ())[kept:])
    after = replace(progress.feel_pressure(after, taken), blocks_taken=after.blocks_taken + taken)
    return shadow.plan_writes(progress.note_made(after, after.requests[name]), name), evidence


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


def _commit(before: State, after: State, outcome: Outcome) -> Step:
    during = replace(after, tables=before.tables)
    in_flight = after.copies[-outcome.copies_in_flight :] if outcome.copies_in_flight > 0 else ()
    evidence = [*hits.check_reads(during), *copies.check_landed(during, in_flight)]
    if before.traits.reads_back:
        evidence += hits.check_bytes(during, outcome.read_back or {})
    after = replace(
        after,
        written=after.written.updated(after.planned),
        planned=FrozenMap(),
        copies=in_flight,
        left_in_flight=frozenset(),
    )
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


def _leave(
    before: State, after: State, operation: Release | Abort | Preempt, outcome: Outcome
) -> Step:
    name, request = operation.request, before.requests[operation.request]
    if request.in_flight:
        after = shadow.abandon(after, name, before.tables.get(name, ()))
    if isinstance(operation, Preempt):
        return _store(after, name, Request(request.content, request.prompt_length, False)), []
    if isinstance(operation, Release):
        after = progress.publish(after, request, "release")
    after = replace(after, requests=after.requests.without([name]))
    after = garbage.note_footprint(before, after, outcome)
    return after, [*garbage.check_freed(outcome), *garbage.check_footprints(before, after)]
