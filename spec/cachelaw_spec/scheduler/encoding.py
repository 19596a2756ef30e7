"""The worker's encoder outputs: what a plan evicts, encodes and needs."""

from collections.abc import Sequence

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.prefix.identity import Media
from cachelaw_spec.scheduler import laws
from cachelaw_spec.scheduler.model import Run
from cachelaw_spec.scheduler.operations import Plan
from cachelaw_spec.scheduler.state import State


def encode(state: State, plan: Plan) -> State:
    outputs = {item.identifier: item.length for item in _encoded_by(state, plan)}
    return replace(state, encoded=state.encoded.without(plan.evicted).updated(outputs))


def check_budgets(state: State, plan: Plan) -> Evidence:
    law, config = laws.ENCODER_BUDGET_HOLDS, state.config
    if computed := sum(item.length for item in _encoded_by(state, plan)):
        yield law
        for cause, used, limit in (
            ("too much encoded", computed, config.encoder_budget),
            ("too much kept", sum(state.encoded.values()), config.encoder_capacity),
        ):
            if used > limit:
                yield Violation(law, cause, f"at most {limit} embeddings", str(used))


def check_items(state: State, run: Run) -> Evidence:
    name = run.work.request
    for item in state.model.arrivals[name].prompt.media:
        if item.offset < run.end and run.start < item.offset + item.length:
            yield laws.ENCODER_OUTPUT_IS_RESIDENT
            if item.identifier not in state.encoded:
                expected = f"the output of {item.identifier!r}, for {name}"
                observed = f"the worker has {sorted(state.encoded)}"
                yield Violation(laws.ENCODER_OUTPUT_IS_RESIDENT, "missing", expected, observed)
            if state.config.whole_items:
                yield from _check_whole(run, item)


def _check_whole(run: Run, item: Media) -> Evidence:
    yield laws.ITEMS_STAY_WHOLE
    if run.end < item.offset + item.length:
        expected = f"{run.work.request} stops before {item.identifier!r} or after it"
        yield Violation(laws.ITEMS_STAY_WHOLE, "split", expected, f"it stops at {run.end}")


def _encoded_by(state: State, plan: Plan) -> Sequence[Media]:
    arrivals = state.model.arrivals
    return [arrivals[w.request].prompt.media[index] for w in plan.work for index in w.encode]
