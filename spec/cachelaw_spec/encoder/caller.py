"""The rules that a scheduler keeps: it admits what missed, and allocates what was admitted."""

from itertools import chain

from cachelaw_spec.contract import is_offered
from cachelaw_spec.encoder import operations as op
from cachelaw_spec.encoder.judge import State
from cachelaw_spec.encoder.model import Place


def why_invalid(state: State, operation: op.Operation) -> str | None:
    """Why a scheduler may not do this now, or None if it may."""
    ledger = state.ledger
    if not is_offered(type(operation), state.traits):
        return "the cache does not have this operation"
    if isinstance(operation, op.Arrive):
        return _against_arrival(state, operation)
    if isinstance(operation, op.Embed):
        return _against_batch(state, operation)
    if isinstance(operation, op.EndStep | op.Reset):
        within_a_step = ledger.uncomputed and isinstance(operation, op.Reset)
        return "the step has allocations, so it must end first" if within_a_step else None
    if operation.request not in ledger.requests:
        return f"request {operation.request} has not arrived"
    allocated = ledger.allocations(operation.request)
    if isinstance(operation, op.Rollback):
        return None if allocated else "the request has allocated nothing in this step"
    if isinstance(operation, op.Release | op.ReleaseAll) and allocated:
        return "the request has allocated in this step: end the step, or roll back"
    return None if isinstance(operation, op.ReleaseAll) else _against_place(state, operation)


def _against_arrival(state: State, operation: op.Arrive) -> str | None:
    if operation.request in state.ledger.requests:
        return f"request {operation.request} has arrived already"
    items = set(chain(operation.items, *state.ledger.requests.values()))
    if not state.traits.checks_sizes and len({item.key for item in items}) < len(items):
        return "a key has two sizes"
    return None


def _against_batch(state: State, embed: op.Embed) -> str | None:
    if not 0 < len(embed.chunks) == len({chunk.request for chunk in embed.chunks}):
        return "a batch has one chunk of each of its requests, and at least one"
    for chunk in embed.chunks:
        size = sum(item.size for item in state.ledger.requests.get(chunk.request, ()))
        if not 0 <= chunk.start < chunk.end <= size:
            return f"request {chunk.request} has no embeddings from {chunk.start} to {chunk.end}"
    return None


def _against_place(
    state: State, call: op.Lookup | op.Admit | op.Allocate | op.Release
) -> str | None:
    """The rules for a call that names one item of a request."""
    ledger, place = state.ledger, Place(call.request, call.position)
    if not 0 <= place.position < len(ledger.requests[place.request]):
        return f"request {place.request} has no position {place.position}"
    item, holds = ledger.item(place), place in ledger.holders
    if isinstance(call, op.Release) and not holds:
        return None if _may_be_passed(state, place) else "the decoder cannot be past this item"
    if isinstance(call, op.Admit | op.Allocate) and (holds or item.key in ledger.entries):
        return f"{item.key} is cached already"
    if isinstance(call, op.Allocate) and (place not in state.admitted or item.size > ledger.free):
        return "the item was not admitted in this step, or its room has been taken"
    return None


def _may_be_passed(state: State, place: Place) -> bool:
    """Of a place that holds nothing. With reuse, a prefix hit can carry the decoder past it."""
    earlier = {Place(place.request, position) for position in range(place.position)}
    return not earlier & state.ledger.holders and (state.traits.reuses or place in state.encoded)
