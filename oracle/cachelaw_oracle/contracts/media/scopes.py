"""The small worlds in which `cachelaw verify` explores the two mirrors."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cachelaw_oracle.core.history import Step
from cachelaw_oracle.explore.scope import Scope
from cachelaw_spec.media import CONTRACT, Config, Deliver, Finish, Item, Reject, Reset, Run, Send
from cachelaw_spec.media.circumstances import OVERTAKING, RESET_IN_FLIGHT
from cachelaw_spec.media.judge import State
from cachelaw_spec.media.model import OMITTED_PAYLOAD_RESOLVES
from cachelaw_spec.media.operations import Operation


def _world(
    name: str,
    profile: str,
    config: Config,
    prompts: str,
    *,
    requests: int = 3,
    in_flight: int = 1,
    resets: int = 0,
    traits: dict[str, bool] | None = None,
    **more: Any,
) -> Scope:
    """Neither mirror changes once a request is delivered, so it then runs and finishes at once."""

    def operations(state: State) -> Iterator[Operation]:
        if state.at("delivered", "running"):
            yield from map(Run, state.at("delivered"))
            yield from map(Finish, state.at("running"))
            return
        if len(state.requests) < requests and len(state.at("sent")) < in_flight:
            request = f"r{len(state.requests) + 1}"
            yield from (Send(request, tuple(prompt)) for prompt in prompts.split())
        for request in state.at("sent"):
            yield from (Deliver(request), Reject(request))
        if state.generation < resets and state.requests:
            yield Reset()

    bounds = (
        f"capacity {config.capacity}; {requests} requests out of {', '.join(prompts.split())}, "
        f"{in_flight} on their way at once; {resets} resets"
    )
    return Scope(
        name=name,
        bounds=bounds,
        profile=profile,
        config=config,
        traits=replace(CONTRACT.profiles[profile].traits, **traits or {}),
        operations=operations,
        **more,
    )


def _omits_after(event: str) -> Any:
    def happens(before: State, step: Step, _after: State) -> bool:
        runs = isinstance(step.operation, Run) and event in before.events
        return runs and before.requests[step.operation.request].omits

    return happens


_DISORDER = {
    "an omitted payload resolves after overtaking": _omits_after(OVERTAKING),
    "an omitted payload resolves after a reset in flight": _omits_after(RESET_IN_FLIGHT),
}
_MIXED = Config(3, items=(Item("b", modality="video"), Item("d", size=2)))

SCOPES = (
    _world(
        "directed", "directed-lru", Config(1), "a b", in_flight=3, resets=1, sometimes=_DISORDER
    ),
    _world("replayed", "replayed-lru", Config(2), "a b c ab ba aca cba"),
    _world(
        "replayed-with-modalities",
        "replayed-lru",
        _MIXED,
        "abc b d",
        traits={"modalities": True},
        breaks=(OMITTED_PAYLOAD_RESOLVES,),
    ),
    _world(
        "replayed-with-rejections",
        "replayed-lru",
        Config(2),
        "a b c",
        requests=5,
        traits={"rejects": True},
        breaks=(OMITTED_PAYLOAD_RESOLVES,),
        deep=True,
    ),
    _world(
        "directed-2",
        "directed-lru",
        Config(2, items=(Item("c", size=2),)),
        "a c ab",
        in_flight=3,
        resets=1,
        sometimes=_DISORDER,
        deep=True,
    ),
)
