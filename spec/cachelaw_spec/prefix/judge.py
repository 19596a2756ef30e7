"""The judge: it believes the engine's tables, runs the forward passes in shadow, and checks.

Each operation has a function from the state `before` it, and the state `after` it as far as the
engine has reported, to the next state and the evidence.
"""

from typing import assert_never

from cachelaw_spec.contract import Evidence, Judgement, Law, Violation, judgement
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Prompt, followed_by
from cachelaw_spec.prefix import copies, events, garbage, hits, progress, shadow, tables, windows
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
    Table,
)
from cachelaw_spec.prefix.state import Request, State, blocks_of, running, table_of

Step = tuple[State, list[Law | Violation]]


def judge(before: State, operation: Operation, outcome: Outcome) -> Judgement:
    """Follow the engine through one valid operation, and say which laws that tested and broke."""
    after = replace(before, tables=_reported(before, outcome), free_blocks=outcome.free_blocks)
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
    if outcome.events:
        after, heard = events.consume(after, outcome.events, _concerned(before, operation))
        evidence += heard
    for name, request in running(after).items():
        if request is not before.requests.get(name) or after.tables != before.tables:
            evidence += tables.check_coverage(after, name)
    evidence += [*windows.check_backed(before, after), *tables.check_conservation(before, after)]
    return judgement(after, evidence)


def _reported(state: State, outcome: Outcome) -> FrozenMap[str, tuple[Table, ...]]:
    """The tables by request. A group that is not reported has none."""
    count = len(state.config.windows)
    groups = [outcome.tables, *outcome.other_tables, *[{}] * count][:count]
    names = [name for group in groups for name, table in group.items() if table]
    return FrozenMap({name: tuple(group.get(name, ()) for group in groups) for name in names})


def _concerned(before: State, operation: Operation) -> list[Prompt]:
    """The texts whose blocks an operation may publish."""
    if isinstance(operation, Commit | Reset):
        return [request.content for request in running(before).values()]
    if isinstance(operation, Allocation):
        return [_as_asked(before, operation).content]
    return [before.requests[operation.request].content]


def _allocate(before: State, after: State, operation: Allocation, outcome: Outcome) -> Step:
    name, request = operation.request, _as_asked(before, operation)
    evidence = [*progress.check_admission(before, name, request, outcome.refused)]
    if isinstance(operation, Extend) and before.config.lookahead:
        completed = shadow.completed_lookahead(before, name, request.content)
        after = replace(after, written=after.written.updated(completed))
    if not outcome.refused or before.traits.refusal_evicts:
        after = progress.feel_pressure(after, progress.blocks_wanted(before, name, request))
    if outcome.refused:
        if isinstance(operation, Extend):
            after = _store(after, name, replace(request, drafts=()))
        return after, evidence

    length = len(request.content.tokens)
    if isinstance(operation, Admit | Resume):
        evidence += progress.check_longest(after, request.content, outcome.hit_tokens)
        hit = min(max(outcome.hit_tokens, 0), length)
        loading = operation.delayed and operation.external > hit
        request = Request(
            request.content,
            request.prompt_length,
            computed=hit,
            supplied=operation.external,
            loading=loading,
        )
    chunk = length if isinstance(operation, Extend) else operation.chunk or length
    end = request.position if request.loading else min(request.position + chunk, length)
    after = _store(after, name, replace(request, scheduled=end))
    if isinstance(operation, Admit | Resume):
        evidence += _check_lookup(after, name, outcome.hit_tokens)
    elif before.traits.counts_objects:
        evidence += garbage.check_garbage(before, after, name, outcome)
    evidence += [*tables.check_ownership(after, name), *windows.check_slid(after, name)]
    taken = _count_taken(before, after, name)
    after = replace(progress.feel_pressure(after, taken), blocks_taken=after.blocks_taken + taken)
    return shadow.plan_writes(progress.note_made(after, after.requests[name]), name), evidence


def _check_lookup(state: State, name: str, hit_tokens: int) -> list[Law | Violation]:
    """No event could have announced a wrong hit, so that is not held against the events."""
    evidence = [*hits.check_hit(state, name, hit_tokens)]
    if state.config.events and not any(isinstance(item, Violation) for item in evidence):
        evidence += events.check_prediction(state, state.requests[name].content, hit_tokens)
    return evidence


def _count_taken(before: State, after: State, name: str) -> int:
    hit = after.requests[name].computed // after.config.block_size
    return sum(
        block is not None
        for group in after.config.groups
        for block in table_of(after, name, group)[len(table_of(before, name, group)) or hit :]
    )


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
            passed = replace(request, computed=request.scheduled, drafts=(), loading=False)
            after = _store(after, name, passed)
            after = progress.publish(after, after, name, "commit")
        if before.traits.merges_duplicates and after.tables.get(name) != before.tables.get(name):
            evidence += _check_merge(before, after, name)
    return after, evidence


def _check_merge(before: State, after: State, name: str) -> Evidence:
    """A block that was swapped in is judged as a hit."""
    size, computed = before.config.block_size, after.requests[name].computed
    for group in before.config.groups:
        pairs = zip(table_of(before, name, group), table_of(after, name, group), strict=False)
        for start in [index * size for index, (old, new) in enumerate(pairs) if old != new]:
            yield from hits.check_reuse(after, name, group, start, min(start + size, computed))


def _leave(
    before: State, after: State, operation: Release | Abort | Preempt, outcome: Outcome
) -> Step:
    name, request = operation.request, before.requests[operation.request]
    if request.in_flight:
        after = shadow.abandon(after, name, blocks_of(before, name))
    if isinstance(operation, Preempt):
        after = replace(after, under_pressure=True) if before.traits.preemption_evicts else after
        return _store(after, name, Request(request.content, request.prompt_length, False)), []
    if isinstance(operation, Release):
        after = progress.publish(after, before, name, "release")
    after = replace(after, requests=after.requests.without([name]))
    if not before.traits.counts_objects:
        return after, []
    after = garbage.note_footprint(before, after, outcome)
    return after, [*garbage.check_freed(outcome), *garbage.check_footprints(before, after)]
