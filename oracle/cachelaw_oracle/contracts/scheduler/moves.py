"""Arrivals while others are part of the way through, and disturbances while plans are in flight."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.contracts.scheduler import reuse
from cachelaw_oracle.contracts.scheduler.requests import arrival, tipping_arrivals, transcript
from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Operations, Plan, one_in, pick
from cachelaw_spec import scheduler
from cachelaw_spec.scheduler import Abort, Arrive, Reset
from cachelaw_spec.scheduler.state import State

STEP = scheduler.Step()
UNTIL_IDLE = (STEP,) * 400
"""Steps are left out once the engine is idle, or has stalled."""
_ALL = tuple(range(8))
_TIMINGS = ((), (), _ALL, _ALL, _ALL, (0,), _ALL[1:])
"""Which transfers are slow for the length of a move."""


@composite
def moves(draw: DrawFn, plan: Plan, state: State, steps: Sequence[Step]) -> Operations:
    operations = _move(draw, plan, state, steps)
    if "sessions" in plan.features:
        operations = tuple(_perhaps_a_session(draw, each) for each in operations)
    if state.traits.transfers and len(operations) < len(UNTIL_IDLE):
        slow = pick(draw, _TIMINGS) if state.traits.slow_transfers else ()
        fails = pick(draw, ((), (0,), (1,), _ALL)) if "failures" in plan.features else ()
        operations = tuple(
            replace(each, slow=slow, fails=fails) if isinstance(each, scheduler.Step) else each
            for each in operations
        )
    return tuple(_fitted(state, each) for each in operations)


def _move(draw: DrawFn, plan: Plan, state: State, steps: Sequence[Step]) -> Operations:
    live, number = list(state.live), len(state.arrivals) + 1
    kinds = ["arrive"] * (6, 12, 3, 1, 0)[min(len(live), 4)] + ["step"] * 6 * bool(live)
    kinds += ["abort"] * 3 * ("aborts" in plan.features and bool(live))
    kinds += ["reset"] * 2 * ("resets" in plan.features and number > 1)
    in_flight = (run for runs in state.sampler.in_flight for run in runs)
    rejections = any(run.accepted_end < run.written_end for run in in_flight)
    kinds += ["overtake"] * 5 * (rejections and state.traits.reset_preempts)
    can_abort = state.traits.aborts != "never"
    passed_over = _passed_over(state, steps) if can_abort else []
    finished = (
        steps[-1].observation.report.finished if steps and steps[-1].observation.report else ()
    )
    kinds += ["clear the way"] * 12 * bool(passed_over) + ["next turn"] * 4 * bool(finished)
    # With plans in flight, an engine preempts more often by itself, and seldom at the right moment.
    overlaps = state.config.plans_in_flight > 1
    tipping = tipping_arrivals(state, number) if overlaps and len(live) < 3 else []
    kinds += ["tip the pool"] * 12 * bool(tipping)
    kinds += ["squeeze"] * 2 * (overlaps and state.config.priorities and not live)
    if "reuse" in plan.features:
        kinds = kinds[::3] + _kinds_of_reuse(state)
    kinds += ["more input"] * 12 * bool(state.sessions)
    kinds += ["namesake"] * 3 * ("namesakes" in plan.features and bool(live))
    match pick(draw, kinds):
        case "tip the pool":
            return pick(draw, tipping), STEP, STEP
        case "squeeze":
            return _squeeze(draw, state, number)
        case "arrive":
            together = range(pick(draw, (1, 1, 2)))
            arrivals = [arrival(draw, plan, state, number + n, bool(live or n)) for n in together]
            return (*arrivals, STEP)
        case "abort":
            victim = pick(draw, live)
            within = one_in(draw, 2) and state.traits.aborts == "at any time"
            return (scheduler.Step((victim,)),) if within else (Abort(victim), STEP)
        case "reset":
            preempts = state.traits.reset_preempts and not one_in(draw, 4)
            reset = Reset(preempts, state.traits.resets_encoder and one_in(draw, 2))
            drain = () if preempts or one_in(draw, 2) else _drain(state)
            return (*drain, reset, STEP)
        case "overtake":  # The news of a rejection reaches a request that has started again.
            return Reset(preempts=True), STEP, STEP
        case "next turn":
            return _again(state, pick(draw, finished), number), STEP
        case "clear the way":
            # What a request left in the caches is soon evicted, unless the others go at once.
            victim = pick(draw, passed_over)
            aborts = [Abort(name) for name in live if name != victim]
            if one_in(draw, 2):
                return (*aborts, STEP, STEP)
            return (*aborts, Abort(victim), _again(state, victim, number), STEP)
        case "fan out":
            return reuse.fan_out(draw, plan, state, number)
        case "siblings":
            return reuse.siblings(draw, plan, state, number)
        case "crowd out":
            return reuse.crowd_out(draw, plan, state, number)
        case "fetch":
            return reuse.fetch(draw, plan, state, number)
        case "more input":
            return reuse.more_input(draw, state, number)
        case "namesake":
            return reuse.namesake(draw, plan, state, number)
        case "run on":
            return STEP, STEP, STEP
    return (STEP,)


def _squeeze(draw: DrawFn, state: State, number: int) -> Operations:
    """A patient request fills the pool but for two urgent ones, which grow just as it ends."""
    config, answer = state.config, (1, 2, 1)[: pick(draw, (2, 2, 3))]
    length = max(1, config.max_length - 2 * config.block_size - 1)
    patient = replace(reuse.filler(state, number, length), answer=answer, priority=12)
    urgent = (
        replace(reuse.filler(state, each, min(config.block_size, length)), answer=(1, 2, 1, 2))
        for each in (number + 1, number + 2)
    )
    chunks = -(-length // (config.max_chunk or config.token_budget))
    return (patient, *[STEP] * chunks, *urgent, STEP, STEP)


def _kinds_of_reuse(state: State) -> list[str]:
    """New requests come while few are live, so that those get far enough to leave something."""
    room = (4, 2, 1, 0)[min(len(state.live), 3)]
    kinds = ["run on"] * 4 * bool(state.live) + ["fan out"] * room
    kinds += ["siblings"] * 4 * (bool(state.config.state_groups) and not state.live)
    if state.config.host_blocks:
        kinds += ["crowd out"] * room + ["fetch"] * 2 * room * (len(state.arrivals) > 1)
    return kinds + ["fetch"] * 2 * room * ("peer" in state.traits.transfers)


def probes(state: State, _steps: Sequence[Step]) -> Iterator[Operations]:
    """Let everything finish. Where a cache can be spoilt unseen, ask for its contents again."""
    prompts = reuse.beside_states(state)[:3] if state.config.state_groups else []
    disturbed = state.pending or any(origin != "loaded" for origin in state.origins.values())
    if disturbed or state.config.state_groups or any(e.session for e in state.arrivals.values()):
        recent = list(state.arrivals.values())[-6 if disturbed else -2 :]
        prompts += [transcript(state, each) for each in reversed(recent)]
    looks = list[Arrive | scheduler.Step]()
    for number, prompt in enumerate(prompts, len(state.arrivals) + 1):
        looks += (Arrive(f"r{number}", prompt, (1,)), *UNTIL_IDLE)
    yield (*_drain(state), *looks)


def _drain(state: State) -> Operations:
    """An open session would keep its blocks for ever."""
    sessions = (each.request for each in state.arrivals.values() if each.session)
    return (*map(Abort, sessions), *UNTIL_IDLE)


def _perhaps_a_session(draw: DrawFn, operation: Any) -> Any:
    if isinstance(operation, Arrive) and one_in(draw, 2):
        return replace(operation, session=True)
    return operation


def _fitted(state: State, operation: Any) -> Any:
    """For an engine that never cuts an answer short, the caller does."""
    if state.traits.limits_length or not isinstance(operation, Arrive):
        return operation
    room = state.config.max_length - len(operation.prompt.tokens)
    return replace(operation, answer=operation.answer[:room])


def _again(state: State, request: str, number: int) -> Arrive:
    """A request that hits all that another has left, before anything else can evict it."""
    return Arrive(f"r{number}", transcript(state, state.arrivals[request]), (1,))


def _passed_over(state: State, steps: Sequence[Step]) -> list[str]:
    """The live requests that were in the last plan but one, and were left out of the last."""
    plans = [step.observation.plan for step in steps[-6:] if step.observation.plan][-2:]
    served = [{work.request for work in each.work} for each in plans]
    return sorted((served[0] - served[1]) & state.live.keys()) if len(served) == 2 else []
