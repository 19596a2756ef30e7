"""Left alone, an engine finishes every request, falls idle, and then has all its memory back."""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.engine.operations import Operation, Outcome, Send, Step
from cachelaw_spec.engine.state import State

SPARE_STEPS = 16
"""For an engine that plans ahead, or waits for a copy."""

REQUESTS_FINISH = Law(
    "engine.requests-finish",
    "progress",
    "A request that fits the pool is accepted, and an engine left alone finishes all that it has.",
    premise="a request finishes",
    harm="stall",
)


def refusal(state: State, send: Send) -> Violation:
    expected = f"requests of up to {state.config.max_length} tokens are accepted"
    observed = f"one of {len(send.prompt.tokens) + send.max_tokens} is refused"
    return Violation(REQUESTS_FINISH, "refuses what fits", expected, observed)


def count_step(state: State, operation: Operation, outcome: Outcome) -> State:
    """Any other operation may rightly set the engine back, and so may a copy that is held."""
    delivered = any(output.tokens for output in outcome.outputs)
    in_vain = operation == Step() and not delivered
    return replace(state, steps_without_tokens=state.steps_without_tokens + 1 if in_vain else 0)


def check_pace(state: State, outcome: Outcome) -> Evidence:
    """The limit is lavish: a step for each token of each request, several times over.

    An engine with a second tier may go on storing the KV of requests that have ended.
    """
    if any(output.finished for output in outcome.outputs):
        yield REQUESTS_FINISH
    sent = [each.send for each in state.requests.values() if not each.ended]
    is_storing = state.traits.host_tier and not state.live
    to_do = [each.send for each in state.requests.values()] if is_storing else sent
    work = sum((len(each.prompt.tokens) + each.max_tokens) * each.answers for each in to_do)
    if outcome.idle and state.live:
        trouble, observed = "idle too soon", "the engine says that it has nothing to do"
    elif state.steps_without_tokens > SPARE_STEPS + 3 * work:
        trouble = "stalls" if state.live else "never idle"
        observed = f"steps in a row without a token: {state.steps_without_tokens}"
    else:
        return
    media = any(each.prompt.media for each in sent)
    features = {
        "media": media,
        "whole items": media and state.config.whole_items,
        "drafts": state.config.max_drafts > 0,
    }
    parts = [feature for feature, is_used in features.items() if is_used]
    cause = f"{trouble} with {', '.join(parts)}" if parts else trouble
    expected = f"progress for {', '.join(state.live)}" if state.live else "an idle engine"
    yield Violation(REQUESTS_FINISH, cause, expected, observed, frozenset({"pace", *parts}))


EVERYTHING_IS_FREED = Law(
    "engine.everything-is-freed",
    "safety",
    "An idle engine holds no memory that a new request could not have.",
    premise="the engine falls idle, and counts its memory",
    needs="counts_memory",
    harm="leak",
)


def check_idle(outcome: Outcome) -> Evidence:
    for what, count in outcome.held.items():
        yield EVERYTHING_IS_FREED
        if count:
            yield Violation(EVERYTHING_IS_FREED, what, f"no {what} held", str(count))


def fall_idle(state: State) -> State:
    """By now every abort has taken effect, whether or not its client was told."""
    for request in state.requests.values():
        if not request.ended:
            answers = tuple(replace(answer, finished=True) for answer in request.answers)
            state = state.with_request(replace(request, answers=answers))
    return replace(state, idle=True)
