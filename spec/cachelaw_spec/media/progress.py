"""How the judge's state moves on."""

from dataclasses import replace

from cachelaw_spec.media.operations import (
    Deliver,
    Operation,
    Outcome,
    Reject,
    Reset,
    Resume,
    Run,
    Send,
)
from cachelaw_spec.media.state import Request, Stage, State
from cachelaw_spec.media.strains import strains_of


def advance(state: State, operation: Operation, outcome: Outcome) -> State:
    state = replace(state, strains=state.strains.union(strains_of(state, operation)))
    match operation:
        case Send():
            return _sent(state, operation, outcome)
        case Reset():
            return _reset(state)
        case Deliver(name) | Run(name) | Resume(name) if outcome.missed:
            return _missed(_moved(state, name, "over"), state.requests[name])
        case Deliver(name):
            return _moved(state, name, "delivered")
        case Run(name):
            return _ran(_moved(state, name, "running"), name, outcome)
        case Resume():
            return state
        case Reject(name):
            # To be safe, a sender may forget items that it had before.
            return replace(_moved(state, name, "over"), roomy=False, owed=frozenset())
    return _moved(state, operation.request, "over")


def is_on_trial(state: State, name: str) -> bool:
    """Whether a request has had the cache to itself, with one item that must be stored."""
    first, *others = set(state.requests[name].items)
    return state.alone == name and not others and state.config.size(first) <= state.config.largest


def _sent(state: State, send: Send, outcome: Outcome) -> State:
    request = Request(
        send.items,
        send.sender,
        state.generation,
        omits=not outcome.carried.issuperset(send.items),
        is_retry=state.failed == (send.sender, send.items),
    )
    owner = 0 if state.traits.shares else send.sender
    seen = state.seen | {(owner, key) for key in send.items}
    used = sum(state.config.size(key) for _, key in seen)
    roomy = state.roomy and used <= state.config.capacity
    return replace(
        state,
        requests=state.requests.updated({send.request: request}),
        queue=(*state.queue, send.request),
        seen=seen,
        roomy=roomy,
        owed=state.owed if roomy else frozenset(),
        alone=send.request if state.is_idle else None,
        failed=None,
    )


def _moved(state: State, name: str, stage: Stage) -> State:
    request = state.requests[name]._replace(stage=stage)
    if stage == "over":
        request = request._replace(omits=False, is_retry=False)
    queue = tuple(other for other in state.queue if other != name)
    return replace(state, requests=state.requests.updated({name: request}), queue=queue)


def _ran(state: State, name: str, outcome: Outcome) -> State:
    request, config = state.requests[name], state.config
    if state.roomy and request.generation == state.generation:
        keys = {key for key in request.items if config.size(key) <= config.largest}
    elif is_on_trial(state, name):
        keys = set(request.items) & outcome.stored
    else:
        return state
    senders = range(state.traits.senders) if state.traits.shares else [request.sender]
    return replace(state, owed=state.owed | {(sender, key) for sender in senders for key in keys})


def _missed(state: State, request: Request) -> State:
    """A request that is still on its way may displace what the retry relies on."""
    must_succeed = state.config.fits(request.items) and not state.at("sent", "delivered")
    failed = (request.sender, request.items) if must_succeed else None
    return replace(state, roomy=False, owed=frozenset(), failed=failed)


def _reset(state: State) -> State:
    """What a request in flight holds may still take up room."""
    return State(
        state.config,
        state.traits,
        state.requests,
        state.queue,
        state.generation + 1,
        strains=frozenset() if state.is_idle else state.strains,
        roomy=state.is_idle,
    )
