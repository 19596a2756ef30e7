"""An encoder turns each image or clip into embeddings, which stand in for its placeholder tokens.

The worker keeps these outputs until a plan evicts them, since an item may span several steps or
come again. A model that attends to an image in both directions must compute it in one step.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.kv import Media
from cachelaw_spec.scheduler.operations import Plan
from cachelaw_spec.scheduler.sampling import Run
from cachelaw_spec.scheduler.state import State


def encode(state: State, plan: Plan) -> State:
    """The worker evicts first, and then fetches and encodes."""
    items = _fetched_by(state, plan) + _encoded_by(state, plan)
    outputs = {item.identifier: item.length for item in items}
    return replace(state, encoded=state.encoded.without(plan.evicted).updated(outputs))


def _fetched_by(state: State, plan: Plan) -> list[Media]:
    known = (item for arrival in state.arrivals.values() for item in arrival.prompt.media)
    return [item for item in known if item.identifier in plan.fetched] if plan.fetched else []


def _encoded_by(state: State, plan: Plan) -> list[Media]:
    return [state.arrivals[w.request].prompt.media[index] for w in plan.work for index in w.encode]


ENCODER_OUTPUT_IS_RESIDENT = Law(
    "scheduler.encoder-output-is-resident",
    "safety",
    "The worker has the encoder output of every media position that it computes.",
    premise="a step computes a media position",
    needs="media",
    harm="crash",
)
ITEMS_STAY_WHOLE = Law(
    "scheduler.items-stay-whole",
    "safety",
    "With `whole_items`, no request's share of a step ends inside a media item.",
    premise="a step computes a media position under that setting",
    needs="whole_items",
    harm="wrong-data",
)


def check_items(state: State, run: Run) -> Evidence:
    """Both laws, for each item that the run overlaps."""
    for item in state.arrivals[run.request].prompt.media:
        end = item.offset + item.length
        if run.end <= item.offset or end <= run.start:
            continue
        yield ENCODER_OUTPUT_IS_RESIDENT
        if item.identifier not in state.encoded:
            expected = f"the output of {item.identifier!r}, for {run.request}"
            observed = f"the worker has {sorted(state.encoded)}"
            yield Violation(ENCODER_OUTPUT_IS_RESIDENT, "missing", expected, observed)
        if state.config.whole_items:
            yield ITEMS_STAY_WHOLE
            if run.end < end:
                expected = f"{run.request} stops before {item.identifier!r} or after it"
                yield Violation(ITEMS_STAY_WHOLE, "split", expected, f"it stops at {run.end}")


ENCODER_BUDGET_HOLDS = Law(
    "scheduler.encoder-budget-holds",
    "safety",
    "A step encodes no more than the encoder's budget, and the worker's outputs fit their cache.",
    premise="a step encodes or fetches an item",
    needs="media",
    harm="crash",
)


def check_budgets(state: State, plan: Plan) -> Evidence:
    """Once the plan's items are encoded."""
    law, config = ENCODER_BUDGET_HOLDS, state.config
    computed = sum(item.length for item in _encoded_by(state, plan))
    if computed or plan.fetched:
        yield law
        for cause, used, limit in (
            ("too much encoded", computed, config.encoder_budget),
            ("too much kept", sum(state.encoded.values()), config.encoder_capacity),
        ):
            if used > limit:
                yield Violation(law, cause, f"at most {limit} embeddings", str(used))
