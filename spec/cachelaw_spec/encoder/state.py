"""What the judge remembers, and the rules that a caller must keep."""

from dataclasses import dataclass
from itertools import chain

from cachelaw_spec.contract import is_offered
from cachelaw_spec.encoder.ledger import Ledger, Place
from cachelaw_spec.encoder.operations import (
    Admit,
    Allocate,
    Arrive,
    Config,
    EndStep,
    Lookup,
    Operation,
    Release,
    ReleaseAll,
    Reset,
    Rollback,
    Traits,
)


@dataclass(frozen=True)
class State:
    traits: Traits
    ledger: Ledger
    admitted: frozenset[Place] = frozenset()
    """Those that were admitted in this step and have not allocated."""
    encoded: frozenset[Place] = frozenset()
    """Without reuse: those that have allocated since their request was last released."""
    worker: frozenset[str] = frozenset()
    """The keys whose outputs the worker has."""
    miscount: int = 0
    """By how much the cache overstated its free room, so that one slip is blamed on one step."""


def start(config: Config, traits: Traits) -> State:
    return State(traits, Ledger(config.capacity_embeds, traits.reuses))


def why_invalid(state: State, operation: Operation) -> str | None:
    """Why a scheduler may not do this now, or None if it may."""
    ledger = state.ledger
    if not is_offered(type(operation), state.traits):
        return "the cache does not have this operation"
    if isinstance(operation, Arrive):
        return _against_arrival(state, operation)
    if isinstance(operation, EndStep | Reset):
        within_a_step = ledger.uncomputed and isinstance(operation, Reset)
        return "the step has allocations, so it must end first" if within_a_step else None
    if operation.request not in ledger.requests:
        return f"request {operation.request} has not arrived"
    allocated = ledger.allocations(operation.request)
    if isinstance(operation, Rollback):
        return None if allocated else "the request has allocated nothing in this step"
    if isinstance(operation, Release | ReleaseAll) and allocated:
        return "the request has allocated in this step: end the step, or roll back"
    return None if isinstance(operation, ReleaseAll) else _against_place(state, operation)


def _against_arrival(state: State, operation: Arrive) -> str | None:
    if operation.request in state.ledger.requests:
        return f"request {operation.request} has arrived already"
    items = set(chain(operation.items, *state.ledger.requests.values()))
    if not state.traits.checks_sizes and len({item.key for item in items}) < len(items):
        return "a key has two sizes"
    return None


def _against_place(state: State, operation: Lookup | Admit | Allocate | Release) -> str | None:
    ledger, place = state.ledger, Place(operation.request, operation.position)
    if not 0 <= place.position < len(ledger.requests[place.request]):
        return f"request {place.request} has no position {place.position}"
    item, holds = ledger.item(place), place in ledger.holders
    if isinstance(operation, Release) and not holds:
        return None if _may_be_passed(state, place) else "the decoder cannot be past this item"
    if isinstance(operation, Admit | Allocate) and (holds or item.key in ledger.entries):
        return f"{item.key} is cached already"
    if isinstance(operation, Allocate) and (place not in state.admitted or item.size > ledger.free):
        return "the item was not admitted in this step, or its room has been taken"
    return None


def _may_be_passed(state: State, place: Place) -> bool:
    """Of a place that holds nothing. With reuse, a prefix hit can carry the decoder past it."""
    earlier = {Place(place.request, position) for position in range(place.position)}
    return not earlier & state.ledger.holders and (state.traits.reuses or place in state.encoded)
