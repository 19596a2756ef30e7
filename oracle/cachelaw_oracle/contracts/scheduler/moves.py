"""Arrivals while others are part of the way through, and disturbances while plans are in flight."""

from collections.abc import Iterator, Sequence

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.contracts.scheduler.requests import arrival, tipping_arrivals, transcript
from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Operations, Plan, one_in, pick
from cachelaw_spec import scheduler
from cachelaw_spec.scheduler import Abort, Arrive, Reset
from cachelaw_spec.scheduler.state import State

STEP = scheduler.Step()
UNTIL_IDLE = (STEP,) * 400
"""Steps are left out once the engine is idle, or has stalled."""


@composite
def moves(draw: DrawFn, plan: Plan, state: State, steps: Sequence[Step]) -> Operations:
    live, number = list(state.live), len(state.arrivals) + 1
    kinds = ["arrive"] * (6, 12, 3, 1, 0)[min(len(live), 4)] + ["step"] * 6 * bool(live)
    kinds += ["abort"] * 3 * ("aborts" in plan.features and bool(live))
    kinds += ["reset"] * 2 * ("resets" in plan.features and number > 1)
    passed_over = _passed_over(state, steps)
    finished = (
        steps[-1].observation.report.finished if steps and steps[-1].observation.report else ()
    )
    kinds += ["clear the way"] * 12 * bool(passed_over) + ["next turn"] * 4 * bool(finished)
    # An engine that plans ahead preempts more often by itself, and seldom at the telling moment.
    plans_ahead = state.config.plans_in_flight > 1
    tipping = tipping_arrivals(state, number) if plans_ahead and len(live) < 3 else []
    kinds += ["tip the pool"] * 12 * bool(tipping)
    match pick(draw, kinds):
        case "tip the pool":
            return pick(draw, tipping), STEP, STEP
        case "arrive":
            together = range(pick(draw, (1, 1, 2)))
            arrivals = [arrival(draw, plan, state, number + n, bool(live or n)) for n in together]
            return (*arrivals, STEP)
        case "abort":
            victim = pick(draw, live)
            return (scheduler.Step((victim,)),) if one_in(draw, 2) else (Abort(victim), STEP)
        case "reset":
            preempts = state.traits.reset_preempts and not one_in(draw, 4)
            reset = Reset(preempts, state.traits.resets_encoder and one_in(draw, 2))
            drain = () if preempts or one_in(draw, 2) else UNTIL_IDLE
            return (*drain, reset, STEP)
        case "next turn":
            return _again(state, pick(draw, finished), number), STEP
        case "clear the way":
            # What a request left in the caches is soon evicted, unless the others go at once.
            victim = pick(draw, passed_over)
            aborts = [Abort(name) for name in live if name != victim]
            if one_in(draw, 2):
                return (*aborts, STEP, STEP)
            return (*aborts, Abort(victim), _again(state, victim, number), STEP)
    return (STEP,)


def probes(_state: State, _steps: Sequence[Step]) -> Iterator[Operations]:
    yield UNTIL_IDLE


def _again(state: State, request: str, number: int) -> Arrive:
    """A request that hits all that another has left, before anything else can evict it."""
    return Arrive(f"r{number}", transcript(state, state.arrivals[request]), (1,))


def _passed_over(state: State, steps: Sequence[Step]) -> list[str]:
    """The live requests that were in the last plan but one, and were left out of the last."""
    plans = [step.observation.plan for step in steps[-6:] if step.observation.plan][-2:]
    served = [{work.request for work in each.work} for each in plans]
    return sorted((served[0] - served[1]) & state.live.keys()) if len(served) == 2 else []
