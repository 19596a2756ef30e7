"""The clients' side: answers arrive whole, requests end, and nothing is left behind."""

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.scheduler import laws
from cachelaw_spec.scheduler.operations import STOP, Arrive, Config, Outcome, Report
from cachelaw_spec.scheduler.state import State


def owed(config: Config, arrival: Arrive) -> tuple[int, ...]:
    """The answer, up to its first `STOP` and as far as the pool has room."""
    answer = arrival.answer[: max(0, config.max_length - len(arrival.prompt.tokens))]
    return answer[: answer.index(STOP) + 1] if STOP in answer else answer


def check_arrival(config: Config, arrival: Arrive, refused: bool) -> Evidence:
    if refused == bool(owed(config, arrival)):
        cause = "refuses what fits" if refused else "accepts what cannot fit"
        observed = f"refused = {refused} for {len(arrival.prompt.tokens)} tokens"
        expected = f"prompts of under {config.max_length} tokens are accepted, and no others"
        yield Violation(laws.REQUESTS_FINISH, cause, expected, observed)


def check_report(state: State, report: Report) -> Evidence:
    """The report is on the oldest plan in flight. A sample may be dropped, and made again."""
    law = laws.ANSWER_IS_DELIVERED
    sampled = {run.work.request: run.sampled for run in state.model.in_flight[0]}
    for name in sorted({*report.tokens, *report.finished}):
        yield law
        tokens, finished = report.tokens.get(name, ()), name in report.finished
        observed = f"{list(tokens)}, and {'the' if finished else 'no'} finish"
        if name not in state.live:
            yield Violation(law, "to an ended request", f"nothing for {name}", observed)
            continue
        rest = owed(state.config, state.model.arrivals[name])[state.live[name] :]
        expected = f"{name} is still owed {list(rest)}"
        if tokens != rest[: len(tokens)]:
            yield Violation(law, "wrong tokens", expected, observed)
        elif tokens != sampled.get(name, ())[: len(tokens)]:
            expected = f"the worker sampled {list(sampled.get(name, ()))} for {name}"
            yield Violation(law, "never sampled", expected, observed)
        elif finished != (tokens == rest):
            yield Violation(law, "finished early" if finished else "not ended", expected, observed)
        elif finished:
            yield laws.REQUESTS_FINISH


def deliver(state: State, report: Report) -> State:
    told = {n: count + len(report.tokens.get(n, ())) for n, count in state.live.items()}
    return replace(state, live=state.live.updated(told).without(report.finished))


def count_step(state: State, outcome: Outcome) -> State:
    worked = outcome.plan is not None and bool(outcome.plan.work)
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


def check_pace(state: State) -> Evidence:
    """The limits are lavish: a step for each token of each request, several times over."""
    arrivals = [state.model.arrivals[name] for name in state.live]
    rest = 2 * state.config.plans_in_flight + 2
    work = rest + 4 * sum(len(each.prompt.tokens) + len(each.answer) for each in arrivals)
    if (state.idle and state.live) or state.steps_without_work > rest:
        trouble, observed = "stalls", f"steps in a row without work: {state.steps_without_work}"
    elif state.steps_without_tokens > work:
        trouble, observed = "spins", f"steps in a row without a token: {work + 1}"
    else:
        return
    parts = ["media"] if any(each.prompt.media for each in arrivals) else []
    parts += ["whole items"] if parts and state.config.whole_items else []
    parts += ["drafts"] if state.config.max_drafts else []
    cause = f"{trouble} with {', '.join(parts)}" if parts else trouble
    expected = f"progress for {', '.join(state.live)}" if state.live else "an idle engine"
    yield Violation(laws.REQUESTS_FINISH, cause, expected, observed, frozenset({"pace", *parts}))


def check_idle(state: State, outcome: Outcome) -> Evidence:
    if state.idle and not state.live:
        yield laws.EVERYTHING_IS_FREED
        for what, count in (
            ("blocks", outcome.held_blocks),
            ("embeddings", outcome.held_embeddings),
            ("requests in the worker", len(state.tables)),
        ):
            if count:
                yield Violation(laws.EVERYTHING_IS_FREED, what, f"no {what} held", str(count))
