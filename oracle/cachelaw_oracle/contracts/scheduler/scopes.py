"""The small worlds in which `cachelaw verify` explores the schedulers of the spec."""

from cachelaw_oracle.core.history import Step
from cachelaw_oracle.explore.scope import Scope
from cachelaw_spec import scheduler
from cachelaw_spec.scheduler import Abort, Arrive, Config, Layers, Prompt, Reset, Work, turns
from cachelaw_spec.scheduler.state import State

_ARRIVALS = (
    Arrive("patient", Prompt((1, 2)), (1, 2), priority=1),
    Arrive("urgent", Prompt((2, 2)), (1, 2)),
)
_OPERATIONS = (
    *_ARRIVALS,
    scheduler.Step(),
    *(Abort(each.request) for each in _ARRIVALS),
    Reset(preempts=True),
)
_TIERED = (
    Arrive("stores", Prompt((1, 2)), (1,)),
    Arrive("loads", Prompt((1, 1)), (1,)),
    Arrive("other", Prompt((2,)), (1, 1)),
    scheduler.Step(),
    scheduler.Step(slow=(0,)),
    scheduler.Step(fails=(0,)),
    Abort("loads"),
    Reset(),
)


def _runs_beside_an_orphan(_before: State, step: Step, after: State) -> bool:
    loads = (each.action.requests for each in after.pending.values() if each.action.requests)
    return bool(_work(step)) and any(name not in after.live for (name,) in loads)


def _work(step: Step) -> tuple[Work, ...]:
    return step.observation.plan.work if step.observation.plan else ()


def _is_preempted_for_another(_before: State, step: Step, after: State) -> bool:
    return any(w.length is None for w in _work(step)) and any(
        name in after.live for name in step.observation.plan.dropped
    )


def _hits_its_own(before: State, step: Step, _after: State) -> bool:
    return any(w.length and w.start and w.request in before.sampler.lengths for w in _work(step))


SCOPES = (
    Scope(
        name="two-requests",
        bounds="2 requests of 3 blocks in a pool of 4, with aborts and resets between any steps",
        profile="best-first",
        config=Config(1, 4, token_budget=3, max_requests=2, priorities=True),
        traits=scheduler.CONTRACT.profiles["best-first"].traits,
        operations=lambda _state: _OPERATIONS,
        sometimes={
            "a request is preempted for another": _is_preempted_for_another,
            "a preempted request hits its own blocks": _hits_its_own,
        },
        recoverable={"an idle engine": lambda state: state.idle},
    ),
    Scope(
        name="state-and-tier",
        bounds="3 requests with attention and a state, a store, and a load that is slow or fails",
        profile="host-snapshot",
        config=Config(1, 6, 2, 1, layers=(Layers(), Layers("state")), host_blocks=2),
        traits=scheduler.CONTRACT.profiles["host-snapshot"].traits,
        operations=lambda state: _TIERED if state.arrivals else _TIERED[:1],
        sometimes={"a request runs while an aborted one's load is pending": _runs_beside_an_orphan},
        recoverable={"an idle engine": lambda state: state.idle},
        idle=(turns.RUNNING_REQUESTS_GET_A_TURN,),
    ),
)
