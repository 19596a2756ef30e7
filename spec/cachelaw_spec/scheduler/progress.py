"""Left alone, an engine finishes every request, and then holds nothing.

Two requests that each hold half the pool and want more can wait for ever, or preempt each other
for ever. Neither shows in any single plan, so the judge counts the steps that get nowhere.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.scheduler.answers import full_answer
from cachelaw_spec.scheduler.config import Config
from cachelaw_spec.scheduler.operations import Arrive, Outcome, Plan, Step
from cachelaw_spec.scheduler.state import State

REQUESTS_FINISH = Law(
    "scheduler.requests-finish",
    "progress",
    "A request that fits the pool is accepted, and an engine left alone finishes all that it has.",
    premise="a request finishes",
    harm="stall",
)


def check_arrival(config: Config, arrival: Arrive, refused: bool) -> Evidence:
    """A prompt fits if it leaves room for one token of its answer."""
    if refused == bool(full_answer(config, arrival)):
        cause = "refuses what fits" if refused else "accepts what cannot fit"
        observed = f"refused = {refused} for {len(arrival.prompt.tokens)} tokens"
        expected = f"prompts of under {config.max_length} tokens are accepted, and no others"
        yield Violation(REQUESTS_FINISH, cause, expected, observed)


def count_step(state: State, step: Step, outcome: Outcome) -> State:
    """Waiting for a slow transfer, or for the blocks of an open session, is not the engine's fault.

    A transfer that ends counts as work, so an engine that loads for ever spins.
    """
    plan = outcome.plan or Plan()
    if (step.slow and state.pending) or step.fails or state.sessions:
        state = disturb(state)
    worked = plan.work or any(each.kind in ("land", "fail") for each in plan.before + plan.after)
    delivered = outcome.report is not None and any(outcome.report.tokens.values())
    return replace(
        state,
        steps_without_work=0 if worked else state.steps_without_work + 1,
        steps_without_tokens=0 if delivered else state.steps_without_tokens + 1,
        idle=outcome.plan is None and outcome.report is None,
    )


def disturb(state: State) -> State:
    """An arrival, an abort or a reset may rightly set the engine back."""
    return replace(state, steps_without_work=0, steps_without_tokens=0)


def check_pace(state: State, outcome: Outcome) -> Evidence:
    """The limits are lavish: a step for each token of each request, several times over."""
    if outcome.report and outcome.report.finished:
        yield REQUESTS_FINISH
    arrivals = [state.arrivals[name] for name in state.live]
    rest = 2 * state.config.plans_in_flight + 2
    work = rest + 4 * sum(len(each.prompt.tokens) + len(each.answer) for each in arrivals)
    if state.has_transferred:  # Each block may take a store of its own.
        work += rest * state.config.num_blocks
    if (state.idle and state.live) or state.steps_without_work > rest:
        trouble, observed = "stalls", f"steps in a row without work: {state.steps_without_work}"
    elif state.steps_without_tokens > work:
        trouble = "never rests" if state.has_transferred and not state.live else "spins"
        observed = f"steps in a row without a token: {work + 1}"
    else:
        return
    media = any(each.prompt.media for each in arrivals)
    features = {
        "media": media,
        "whole items": media and state.config.whole_items,
        "drafts": state.config.max_drafts > 0,
        "state": bool(state.config.state_groups),
        "transfers": state.has_transferred,
    }
    parts = [feature for feature, is_used in features.items() if is_used]
    cause = f"{trouble} with {', '.join(parts)}" if parts else trouble
    expected = f"progress for {', '.join(state.live)}" if state.live else "an idle engine"
    yield Violation(REQUESTS_FINISH, cause, expected, observed, frozenset({"pace", *parts}))


EVERYTHING_IS_FREED = Law(
    "scheduler.everything-is-freed",
    "safety",
    "An idle engine holds no block and no encoder output, and its worker no request.",
    premise="the engine falls idle",
    harm="leak",
)


def check_idle(state: State, outcome: Outcome) -> Evidence:
    """What an engine with transfers holds on to is blamed on them, in `transfers`."""
    if state.idle and not state.live and not state.sessions:
        yield EVERYTHING_IS_FREED
        for what, count in (
            ("blocks", 0 if state.has_transferred else outcome.held_blocks),
            ("embeddings", outcome.held_embeddings),
            ("requests in the worker", len(state.tables) if state.keeps_tables else 0),
        ):
            if count:
                yield Violation(EVERYTHING_IS_FREED, what, f"no {what} held", str(count))
