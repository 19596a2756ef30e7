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
    merges,
    model,
    recurrent,
    tables,
    windows,
)
from cachelaw_spec.prefix import operations as ops
from cachelaw_spec.prefix.state import Request, State
from cachelaw_spec.universal import universal_laws

_PLAIN = model, hits, tables, eviction, admission
_FEATURES = windows, recurrent, drafts, connector, copies, events, garbage
LAWS = (*laws_in(*_PLAIN, *_FEATURES), *universal_laws("prefix"))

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
    evidence += _check_changes(before, after, operation)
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
    return reduce(copies.perform, [copy for copy in outcome.copies if copy.kind != "save"], state)


def _check_changes(before: State, after: State, operation: ops.Operation) -> Evidence:
    """The tables of the requests that run on across an operation."""
    may_merge = before.traits.merges_duplicates
    for name in [name for name in before.running() if name in after.running()]:
        if not (may_merge and isinstance(operation, ops.Commit)):
            yield tables.TABLES_ARE_STABLE
        if before.tables.get(name) != after.tables.get(name):
            check = merges.check_swaps if may_merge else tables.check_stability
            yield from check(before, after, name)


def _check_tables(before: State, after: State) -> Evidence:
    """What holds after every operation. What has not changed is not judged again."""
    for name, request in after.running().items():
        if request is not before.requests.get(name) or after.tables != before.tables:
            yield from tables.check_coverage(after, name)
    for group in after.config.attention_groups:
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
    elif isinstance(call, ops.Resume):
        after = after.with_request(name, request)
    if not outcome.refused or before.traits.refusal_evicts:
        after = eviction.note_demand(after, admission.blocks_wanted(before, name, request))
    if outcome.refused:
        preempts = outcome.preempts and isinstance(call, ops.Advance | ops.Extend)
        return _preempt(after, name) if preempts else after, evidence

    # A new request starts from its hit, and a running one goes on from where it is.
    if isinstance(call, ops.Admit | ops.Resume):
        evidence += eviction.check_longest(after, request.content, outcome.hit_tokens)
        after = _schedule(after, call, _as_admitted(request, call, outcome.hit_tokens), outcome)
        evidence += _check_lookup(after, name, outcome.hit_tokens)
    else:
        after = _schedule(after, call, request, outcome)
        evidence += garbage.check_garbage(before, after, name, outcome)

    # Either way it now has slots, which the next forward pass will write.
    to_write, rewritten = _to_write(after, name), merges.rewritten(after, name)
    slots = {address: slot for address, slot in to_write.items() if address not in rewritten}
    unchanged = {block for block, _ in rewritten} - {block for block, _ in slots}
    evidence += [tables.SLOTS_COVER_THE_STEP, *model.check_ownership(after, name, unchanged)]
    evidence += windows.check_slid(after, name)
    after = eviction.note_computed(eviction.note_taken(before, after, name), after.requests[name])
    return model.plan_writes(hits.note_overwritten(after, slots), slots), evidence


def _as_asked(state: State, call: ops.Allocation | ops.Departure) -> Request:
    """The request with all the tokens that the caller now knows."""
    if isinstance(call, ops.Admit):
        return Request(call.prompt, len(call.prompt.tokens))
    request = state.requests[call.request]
    if isinstance(call, ops.Extend):
        content = followed_by(request.content, call.tokens)
        return replace(request, content=content, drafts=call.drafts)
    if isinstance(call, ops.Resume):
        return replace(request, content=followed_by(request.content, call.tokens))
    return request


def _as_admitted(request: Request, call: ops.Admit | ops.Resume, hit_tokens: int) -> Request:
    """Its hit counts as computed, as far as that is possible. A connector may add to it."""
    hit = min(max(hit_tokens, 0), len(request.content.tokens))
    loading = call.delayed and call.external > hit
    return replace(request, running=True, computed=hit, external=call.external, loading=loading)


def _schedule(state: State, call: ops.Allocation, request: Request, outcome: ops.Outcome) -> State:
    """The next forward pass computes a chunk of the request, or all that is left of it."""
    end = len(request.content.tokens)
    if request.loading:
        end = request.position
    elif outcome.scheduled_tokens is not None and outcome.scheduled_tokens < end:
        end = max(outcome.scheduled_tokens, request.position + 1)
        request = replace(request, drafts=())
    elif outcome.scheduled_tokens is None and not isinstance(call, ops.Extend) and call.chunk:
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


def _to_write(state: State, name: str) -> dict[Address, Slot]:
    """What a connector and the next forward pass write for a request."""
    request = state.requests[name]
    slots: dict[Address, Slot] = {}
    for group in state.config.kv_groups:
        addresses = state.addresses(name, group, request.computed, request.scheduled)
        for position, address in addresses.items():
            slots[address] = group.slot(request.content, position, name)
        if request.drafts:
            slots |= drafts.slots(state, name, group)
    return dict(outdated(slots)) if request.computed_at_reset else slots


# The forward pass.


def _commit(before: State, after: State, outcome: ops.Outcome) -> Judged:
    """The pass runs with the tables from before the commit, which may then merge duplicates."""
    during = replace(after, tables=before.tables)
    in_flight = after.copies[-outcome.copies_in_flight :] if outcome.copies_in_flight > 0 else ()
    evidence = [*hits.check_written(during), *copies.check_landed(during, in_flight)]
    if before.traits.reads_back:
        evidence += hits.check_bytes(during, outcome.read_back or {})
    saves = [copy for copy in outcome.copies if copy.kind == "save"]
    after = reduce(copies.perform, saves, model.forward_pass(after))
    after = replace(after, copies=in_flight, left_in_flight=frozenset())
    for name, request in before.running().items():
        if request.in_flight:
            after = eviction.publish(after, after, name, "commit")
    return after, evidence


# Departure: release, abort and preempt.


def _leave(before: State, after: State, call: ops.Departure, outcome: ops.Outcome) -> Judged:
    """The request's blocks keep their KV. Only a release obliges the engine to publish more."""
    name, request = call.request, before.requests[call.request]
    if request.in_flight:
        after = _abandon(after, name, before.blocks_of(name))
    if isinstance(call, ops.Preempt):
        return _preempt(after, name), []
    if isinstance(call, ops.Release):
        after = eviction.publish(after, before, name, "release")
    after = replace(after, requests=after.requests.without([name]))
    if not before.traits.counts_objects:
        return after, []
    after = garbage.note_footprint(before, after, outcome)
    return after, [*garbage.check_freed(outcome), *garbage.check_bounded(before, after, outcome)]


def _preempt(state: State, name: str) -> State:
    request = state.requests[name]
    state = replace(state, under_pressure=True) if state.traits.preemption_evicts else state
    return state.with_request(name, Request(request.content, request.prompt_length, running=False))


def _abandon(state: State, name: str, blocks: list[int]) -> State:
    """A request leaves before its forward pass, so its planned slots are never written.

    If another request has hit them, the engine may evict whatever is built on them. One that was
    merged with it computes them all the same.
    """
    request = state.requests[name]
    unwritten = {address: slot for address, slot in state.planned.items() if slot.writer == name}
    built_upon = not state.held_blocks().isdisjoint(block for block, _ in unwritten)
    excused = state.traits.caller_ensures_written and not request.loading
    sharers = [other for other in state.running() if other != name] if built_upon else []
    theirs = {at: slot for other in sharers for at, slot in _to_write(state, other).items()}
    still_written = {at: theirs[at] for at in unwritten if at in theirs}
    return replace(
        eviction.note_computed(state, request, abandoned=True),
        planned=state.planned.without(unwritten).updated(still_written),
        memory=state.memory.write(unwritten) if excused else state.memory,
        left_in_flight=state.left_in_flight.union(blocks),
        under_pressure=state.under_pressure or built_upon,
    )
