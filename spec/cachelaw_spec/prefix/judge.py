"""The judge: for each operation, which of the other files' rules apply, and in what order.

Each function takes the state `before` the operation, and the state `after` it as far as the engine
has reported: its tables, its free blocks and its copies. It returns the next state and evidence.
"""

from functools import reduce
from typing import assert_never

from cachelaw_spec.contract import Evidence, Judgement, Law, Violation, judgement
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Address, Prompt, Slot, followed_by, outdated
from cachelaw_spec.listing import laws_in
from cachelaw_spec.prefix import (
    admission,
    connector,
    copies,
    drafts,
    events,
    eviction,
    garbage,
    hits,
    model,
    tables,
    windows,
)
from cachelaw_spec.prefix import operations as ops
from cachelaw_spec.prefix.state import Request, State
from cachelaw_spec.universal import universal_laws

_FEATURES = hits, tables, eviction, admission, windows, drafts, connector, copies, events, garbage
LAWS = (*laws_in(model, *_FEATURES), *universal_laws("prefix"))

Judged = tuple[State, list[Law | Violation]]


def judge(before: State, operation: ops.Operation, outcome: ops.Outcome) -> Judgement:
    """Follow the engine through one valid operation, and say which laws that tested and broke."""
    after = _as_reported(before, outcome)
    match operation:
        case ops.Admit() | ops.Resume() | ops.Advance() | ops.Extend():
            after, evidence = _allocate(before, after, operation, outcome)
        case ops.Commit():
            after, evidence = _commit(before, after, outcome)
        case ops.Release() | ops.Abort() | ops.Preempt():
            after, evidence = _leave(before, after, operation, outcome)
        case ops.Reset():
            evidence = [*admission.check_reset(before, outcome.refused)]
            after = after if outcome.refused else eviction.note_reset(model.reset(after))
        case _:
            assert_never(operation)
    if outcome.refused:
        evidence += tables.check_refusal(before, after)
    if not (isinstance(operation, ops.Commit) and before.traits.merges_duplicates):
        evidence += tables.check_stability(before, after)
    if outcome.copies:
        evidence += copies.check_targets(before, after, outcome.copies)
    if outcome.events:
        after, heard = events.consume(after, outcome.events, _texts_concerned(before, operation))
        evidence += heard
    return judgement(after, [*evidence, *_check_tables(before, after)])


def _as_reported(state: State, outcome: ops.Outcome) -> State:
    """Believe the engine. A group that it does not report has no tables."""
    count = len(state.config.kv_groups)
    groups = [outcome.tables, *outcome.other_tables, *[{}] * count][:count]
    names = [name for group in groups for name, table in group.items() if table]
    reported = FrozenMap({name: tuple(group.get(name, ()) for group in groups) for name in names})
    state = replace(state, tables=reported, free_blocks=outcome.free_blocks)
    return reduce(copies.perform, outcome.copies, state)


def _check_tables(before: State, after: State) -> Evidence:
    """What holds after every operation. What has not changed is not judged again."""
    for name, request in after.running().items():
        if request is not before.requests.get(name) or after.tables != before.tables:
            yield from tables.check_coverage(after, name)
    for group in after.config.kv_groups:
        if not group.reads_everything:
            yield from windows.check_backed(before, after, group)
    yield from tables.check_conservation(before, after)


def _texts_concerned(before: State, operation: ops.Operation) -> list[Prompt]:
    """The texts whose blocks an operation may publish."""
    if isinstance(operation, ops.Commit | ops.Reset):
        return [request.content for request in before.running().values()]
    return [_as_asked(before, operation).content]


# Allocation: admit, resume, advance and extend.


def _allocate(before: State, after: State, call: ops.Allocation, outcome: ops.Outcome) -> Judged:
    """Was a refusal fair? If there was none: is the hit right, and are the new slots safe?"""
    name, request = call.request, _as_asked(before, call)
    evidence = [*admission.check_allocation(before, name, request, outcome.refused)]

    # Even if the request is refused, its decoded tokens stay, and some engines have evicted for it.
    if isinstance(call, ops.Extend):
        after = drafts.note_decoded(before, after, name, request.content)
    if not outcome.refused or before.traits.refusal_evicts:
        after = eviction.note_demand(after, admission.blocks_wanted(before, name, request))
    if outcome.refused:
        return after, evidence

    # A new request starts from its hit, and a running one goes on from where it is.
    if isinstance(call, ops.Admit | ops.Resume):
        evidence += eviction.check_longest(after, request.content, outcome.hit_tokens)
        after = _schedule(after, call, _as_admitted(request, call, outcome.hit_tokens))
        evidence += _check_lookup(after, name, outcome.hit_tokens)
    else:
        after = _schedule(after, call, request)
        evidence += garbage.check_garbage(before, after, name, outcome)

    # Either way it now has slots, which the next forward pass will write.
    evidence += [tables.SLOTS_COVER_THE_STEP, *model.check_ownership(after, name)]
    evidence += windows.check_slid(after, name)
    return _plan(eviction.note_taken(before, after, name), name), evidence


def _as_asked(state: State, call: ops.Allocation | ops.Departure) -> Request:
    """The request with all the tokens that the caller now knows."""
    if isinstance(call, ops.Admit):
        return Request(call.prompt, len(call.prompt.tokens))
    request = state.requests[call.request]
    if isinstance(call, ops.Extend):
        content = followed_by(request.content, call.tokens)
        return replace(request, content=content, drafts=call.drafts)
    return request


def _as_admitted(request: Request, call: ops.Admit | ops.Resume, hit_tokens: int) -> Request:
    """Its hit counts as computed, as far as that is possible. A connector may add to it."""
    hit = min(max(hit_tokens, 0), len(request.content.tokens))
    loading = call.delayed and call.external > hit
    return replace(request, running=True, computed=hit, external=call.external, loading=loading)


def _schedule(state: State, call: ops.Allocation, request: Request) -> State:
    """The next forward pass computes a chunk of the request, or all that is left of it."""
    end = len(request.content.tokens)
    if request.loading:
        end = request.position
    elif not isinstance(call, ops.Extend) and call.chunk:
        end = min(request.position + call.chunk, end)
    if lengths := {item.identifier: item.length for item in request.content.media}:
        state = replace(state, media_lengths=state.media_lengths.updated(lengths))
    return state.with_request(call.request, replace(request, scheduled=end))


def _check_lookup(state: State, name: str, hit_tokens: int) -> Evidence:
    """No event could have announced a wrong hit, so that is not held against the events."""
    evidence = [*hits.check_hit(state, name, hit_tokens)]
    if state.config.events and not any(isinstance(item, Violation) for item in evidence):
        evidence += events.check_prediction(state, state.requests[name].content, hit_tokens)
    return evidence


def _plan(state: State, name: str) -> State:
    """Enter what a connector and the next forward pass write for a request."""
    request = state.requests[name]
    slots: dict[Address, Slot] = {}
    for group in state.config.kv_groups:
        addresses = state.addresses(name, group, request.computed, request.scheduled)
        for position, address in addresses.items():
            slots[address] = group.slot(request.content, position, name)
        if request.drafts:
            slots |= drafts.slots(state, name, group)
    state = hits.note_overwritten(eviction.note_computed(state, request), slots)
    return model.plan_writes(state, outdated(slots) if request.computed_at_reset else slots)


# The forward pass.


def _commit(before: State, after: State, outcome: ops.Outcome) -> Judged:
    """The pass runs with the tables from before the commit, which may then merge duplicates."""
    during = replace(after, tables=before.tables)
    in_flight = after.copies[-outcome.copies_in_flight :] if outcome.copies_in_flight > 0 else ()
    evidence = [*hits.check_written(during), *copies.check_landed(during, in_flight)]
    if before.traits.reads_back:
        evidence += hits.check_bytes(during, outcome.read_back or {})
    after = replace(model.forward_pass(after), copies=in_flight, left_in_flight=frozenset())
    for name, request in before.running().items():
        if request.in_flight:
            after = eviction.publish(after, after, name, "commit")
        if before.traits.merges_duplicates and after.tables.get(name) != before.tables.get(name):
            evidence += hits.check_merge(before, after, name)
    return after, evidence


# Departure: release, abort and preempt.


def _leave(before: State, after: State, call: ops.Departure, outcome: ops.Outcome) -> Judged:
    """The request's blocks keep their KV. Only a release obliges the engine to publish more."""
    name, request = call.request, before.requests[call.request]
    if request.in_flight:
        after = _abandon(after, name, before.blocks_of(name))
    if isinstance(call, ops.Preempt):
        after = replace(after, under_pressure=True) if before.traits.preemption_evicts else after
        waiting = Request(request.content, request.prompt_length, running=False)
        return after.with_request(name, waiting), []
    if isinstance(call, ops.Release):
        after = eviction.publish(after, before, name, "release")
    after = replace(after, requests=after.requests.without([name]))
    if not before.traits.counts_objects:
        return after, []
    after = garbage.note_footprint(before, after, outcome)
    return after, [*garbage.check_freed(outcome), *garbage.check_bounded(before, after, outcome)]


def _abandon(state: State, name: str, blocks: list[int]) -> State:
    """A request leaves before its forward pass, so its planned slots are never written.

    If another request has hit them, the engine may evict whatever is built on them.
    """
    request = state.requests[name]
    unwritten = {address: slot for address, slot in state.planned.items() if slot.writer == name}
    built_upon = not state.held_blocks().isdisjoint(block for block, _ in unwritten)
    excused = state.traits.caller_ensures_written and not request.loading
    return replace(
        eviction.note_computed(state, request, abandoned=True),
        planned=state.planned.without(unwritten),
        memory=state.memory.write(unwritten) if excused else state.memory,
        left_in_flight=state.left_in_flight.union(blocks),
        under_pressure=state.under_pressure or built_upon,
    )
