"""The rules for callers: which operations may come next."""

from cachelaw_spec.shared import operations as op
from cachelaw_spec.shared.model import State


def why_invalid(state: State, operation: op.Operation) -> str | None:
    """Why a caller may not do this now, or None if it may."""
    if isinstance(operation, op.Begin) and operation.actor in state.transactions:
        return f"{operation.actor} already has a transaction"
    if not isinstance(operation, op.InTransaction):
        return None
    actor = operation.actor
    if actor not in state.transactions:
        return f"{actor} has no transaction"
    if isinstance(operation, op.Touch | op.Offer | op.Stall) and state.stalled_by == actor:
        return f"{actor} is stalled"
    if isinstance(operation, op.Touch) and not state.transactions[actor].find(operation.key):
        return f"the snapshot has no {operation.key!r}"
    if isinstance(operation, op.Stall):
        if not state.traits.stalls:
            return "the subject does not have the trait `stalls`"
        if len(state.transactions) > 1 or state.transactions[actor].queue:
            return "only the sole open transaction can stall, and only with an empty queue"
    return None
