"""The scheduler passes the worker's samples on to the clients, and decides when a request ends.

One with plans in flight gets samples for requests that it has since preempted or aborted, and from
beyond a stop token. It may drop a sample and have it made again, but no client may notice.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.scheduler.config import Config
from cachelaw_spec.scheduler.operations import STOP, Arrive, Report
from cachelaw_spec.scheduler.state import State

ANSWER_IS_DELIVERED = Law(
    "scheduler.answer-is-delivered",
    "safety",
    "A client gets each token of its answer once and in order, and the finish with the last.",
    premise="a client is told something",
    harm="wrong-data",
)


def full_answer(config: Config, arrival: Arrive) -> tuple[int, ...]:
    """The answer, up to its first `STOP` and as far as the pool has room."""
    answer = arrival.answer[: max(0, config.max_length - len(arrival.prompt.tokens))]
    return answer[: answer.index(STOP) + 1] if STOP in answer else answer


def check_report(state: State, report: Report) -> Evidence:
    """The report is on the oldest plan in flight."""
    law = ANSWER_IS_DELIVERED
    if not state.sampler.in_flight:
        yield Violation(law, "no plan", "no report", "a report")
        return
    sampled = {run.request: run.sampled for run in state.sampler.in_flight[0]}
    for name in sorted({*report.tokens, *report.finished}):
        yield law
        tokens, finished = report.tokens.get(name, ()), name in report.finished
        observed = f"{list(tokens)}, and {'the' if finished else 'no'} finish"
        if name not in state.live:
            yield Violation(law, "to an ended request", f"nothing for {name}", observed)
            continue
        rest = full_answer(state.config, state.arrivals[name])[state.live[name] :]
        expected = f"{name} has yet to get {list(rest)}"
        where = " in a session" if state.arrivals[name].session else ""
        if tokens != rest[: len(tokens)]:
            yield Violation(law, f"wrong tokens{where}", expected, observed)
        elif tokens != sampled.get(name, ())[: len(tokens)]:
            expected = f"the worker sampled {list(sampled.get(name, ()))} for {name}"
            yield Violation(law, f"never sampled{where}", expected, observed)
        elif finished != (tokens == rest):
            cause = "finished early" if finished else "not ended"
            yield Violation(law, cause + where, expected, observed)


def deliver(state: State, report: Report) -> State:
    """The clients have been told, and the oldest plan is no longer in flight."""
    told = {name: count + len(report.tokens.get(name, ())) for name, count in state.live.items()}
    live = state.live.updated(told).without(report.finished + report.failed)
    return replace(state, live=live, sampler=state.sampler.without_oldest())
