"""What a caller may do: a request goes through its stages in order, within the pair's traits."""

from collections.abc import Mapping

from cachelaw_spec.contract import is_offered, operation_name
from cachelaw_spec.media import operations as op
from cachelaw_spec.media.model import Pipeline, Stage

_STAGES: Mapping[type, tuple[Stage, ...]] = {
    op.Reject: ("sent",),
    op.Deliver: ("sent",),
    op.Run: ("delivered",),
    op.Resume: ("running",),
    op.Finish: ("delivered", "running"),
}


def why_invalid(state: Pipeline, operation: op.Operation) -> str | None:
    """Why the operation is not valid now, or None if it is."""
    traits = state.traits
    if state.config.receivers > traits.receivers:
        return f"the cache serves at most {traits.receivers} receivers"
    if isinstance(operation, op.Send):
        return _why_not_send(state, operation)
    if isinstance(operation, op.Reset):
        return None if traits.resets_in_flight or state.is_idle else "a request is in flight"
    request, stages = state.requests.get(operation.request), _STAGES[type(operation)]
    if request is None or request.stage not in stages:
        stage = request.stage if request else "unknown"
        return f"{operation.request} is {stage}, not {' or '.join(stages)}"
    if not is_offered(type(operation), traits):
        return f"the cache has no `{operation_name(type(operation))}`"
    if isinstance(operation, op.Deliver) and not traits.reorders:
        first = state.at("sent")[0]
        return None if first == operation.request else f"{first} was sent first"
    return None


def _why_not_send(state: Pipeline, send: op.Send) -> str | None:
    if send.request in state.requests:
        return f"the name {send.request} has been used"
    if send.sender >= state.traits.senders:
        return f"the cache has no sender {send.sender}"
    if not state.traits.modalities and len(set(map(state.config.modality, send.items))) > 1:
        return "the cache takes one modality in a request"
    return None
