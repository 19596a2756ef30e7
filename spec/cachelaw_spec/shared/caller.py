"""The rules for callers: which operations may come next."""

from cachelaw_spec.shared.operations import (
    Begin,
    InTransaction,
    Offer,
    Operation,
    Stall,
    Touch,
)
from cachelaw_spec.shared.state import State


def why_invalid(state: State, operation: Operation) -> str | None:
    """Why a caller may not do this now, or None if it may."""
    if isinstance(operation, Begin) and operation.actor in state.transactions:
        return f"{operation.actor} already has a transaction"
    if not isinstance(operation, InTransaction):
        return None
    actor = operation.actor
    if actor not in state.transactions:
        return f"{actor} has no transaction"
    if isinstance(operation, Touch | Offer | Stall) and state.stalled_by == actor:
        return f"{actor} is stalled"
    if isinstance(operation, Touch) and not state.transactions[actor].find(operation.key):
        return f"the snapshot has no {operation.key!r}"
    if isinstance(operation, Stall):
        if not state.traits.stalls:
            return "the subject does not have the trait `stalls`"
        if len(state.transactions) > 1 or state.transactions[actor].queue:
            return "only the sole open transaction can stall, and only with an empty queue"
    return None
