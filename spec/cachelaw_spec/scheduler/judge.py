"""Follows an engine through a history, and performs each of its plans from the plan alone."""

from cachelaw_spec.contract import Evidence, Judgement, Law, Violation, judgement
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.scheduler import encoding, kv, laws, model, progress
from cachelaw_spec.scheduler.model import Run
from cachelaw_spec.scheduler.operations import Abort, Arrive, Operation, Outcome, Plan, Reset, Step
from cachelaw_spec.scheduler.state import State

Judged = tuple[State, list[Law | Violation]]
_SURVIVABLE = (laws.TOKEN_BUDGET_HOLDS, laws.ENCODER_BUDGET_HOLDS, laws.ITEMS_STAY_WHOLE)


def judge(state: State, operation: Operation, outcome: Outcome) -> Judgement:
    evidence: list[Law | Violation] = []
    match operation:
        case Step(aborts):
            state, evidence = _step(state, aborts, outcome)
        case Arrive(request):
            evidence += progress.check_arrival(state.config, operation, outcome.refused)
            state = replace(progress.disturb(state), model=model.expect(state.model, operation))
            if not outcome.refused:
                state = replace(state, live=state.live.updated({request: 0}), idle=False)
        case Abort(request):
            state = _abort(state, (request,))
        case Reset(encoder=encoder) if not outcome.refused:
            state = kv.reset(progress.disturb(state))
            state = replace(state, encoded=FrozenMap()) if encoder else state
    return judgement(replace(state, failed=True) if _is_fatal(evidence) else state, evidence)


def _is_fatal(evidence: list[Law | Violation]) -> bool:
    return any(isinstance(item, Violation) and item.law not in _SURVIVABLE for item in evidence)


def _abort(state: State, requests: tuple[str, ...]) -> State:
    return replace(progress.disturb(state), live=state.live.without(requests))


def _step(state: State, aborts: tuple[str, ...], outcome: Outcome) -> Judged:
    evidence: list[Law | Violation] = []
    if outcome.plan is not None:
        state, evidence = _perform(state, outcome.plan)
    if aborts:
        state = _abort(state, aborts)
    if outcome.report is not None and not _is_fatal(evidence):
        if not state.model.in_flight:
            unplanned = Violation(laws.ANSWER_IS_DELIVERED, "no plan", "no report", "a report")
            return state, [*evidence, unplanned]
        evidence += progress.check_report(state, outcome.report)
        state = progress.deliver(state, outcome.report)
        state = replace(state, model=model.take_results(state.model)[0])
    state = progress.count_step(state, outcome)
    if not _is_fatal(evidence):
        evidence += (*progress.check_pace(state), *progress.check_idle(state, outcome))
    return state, evidence


def _perform(state: State, plan: Plan) -> Judged:
    state = replace(state, tables=state.tables.without(plan.dropped))
    if not plan.work:
        return replace(encoding.encode(state, plan), model=model.run(state.model, plan)), []
    if malformed := [*_check_form(state, plan)]:
        return state, malformed
    tables = {
        work.request: (state.tables[work.request] if work.length is None else ()) + work.blocks
        for work in plan.work
    }
    state = replace(state, tables=state.tables.updated(tables), model=model.run(state.model, plan))
    runs = state.model.in_flight[-1]
    if impossible := [item for run in runs for item in _check_positions(state, run)]:
        return state, impossible
    evidence = [laws.PLAN_IS_EXECUTABLE, *_check_budget(state, plan)]
    evidence += (law for run in runs for law in kv.premises(state, run))
    state = kv.write(encoding.encode(state, plan), runs)
    evidence += encoding.check_budgets(state, plan)
    for run in runs:
        evidence += (*encoding.check_items(state, run), *kv.check_reads(state, run))
    return state, evidence


def _check_form(state: State, plan: Plan) -> Evidence:
    """Can the worker make sense of the plan at all?"""
    names = [work.request for work in plan.work]
    for work in plan.work:
        if work.request not in state.live:
            cause = "the request has ended"
        elif names.count(work.request) > 1:
            cause = "the request occurs twice"
        elif work.length is None and work.request not in state.tables:
            cause = "the worker does not know the request"
        elif work.count < 1 or not 0 <= work.drafts <= state.config.max_drafts:
            cause = "no tokens, or too many drafts"
        elif not 0 <= (work.length or 0) <= _most_tokens(state, work.request):
            cause = "no such tokens"
        elif not set(work.encode) <= {*range(len(state.model.arrivals[work.request].prompt.media))}:
            cause = "no such media item"
        else:
            continue
        yield Violation(laws.PLAN_IS_EXECUTABLE, cause, "work that can be done", repr(work))


def _most_tokens(state: State, request: str) -> int:
    """A request that starts has its prompt and what has been sampled for it."""
    delivered = len(state.model.arrivals[request].prompt.tokens) + state.live[request]
    return max(delivered, state.model.lengths.get(request, 0))


def _check_positions(state: State, run: Run) -> Evidence:
    name, last = run.work.request, run.end + run.work.drafts
    slots = min(len(state.tables[name]) * state.config.block_size, state.config.max_length)
    law = laws.PLAN_IS_EXECUTABLE
    if run.start >= run.length and kv.follows_rejection(state, run):
        law, cause = laws.REJECTED_DRAFTS_ARE_REWRITTEN, "not rolled back"
        expected = f"{name} goes on from position {run.length - 1}"
    elif run.start < 0 or run.end > run.length or (run.work.drafts and run.end < run.length):
        cause, expected = "no such tokens", f"{name} has {run.length} tokens, and then any drafts"
    elif last > slots:
        cause, expected = "too few slots", f"{name} has slots for {slots} positions"
    else:
        return
    observed = f"positions {run.start} to {last - 1}, {run.work.drafts} of them drafts"
    yield Violation(law, cause, expected, observed)


def _check_budget(state: State, plan: Plan) -> Evidence:
    for what, used, limit in (
        ("tokens", sum(work.count + work.drafts for work in plan.work), state.config.token_budget),
        ("requests", len(plan.work), state.config.max_requests),
    ):
        if used == limit:
            yield laws.TOKEN_BUDGET_HOLDS
        elif used > limit:
            yield Violation(laws.TOKEN_BUDGET_HOLDS, f"too many {what}", str(limit), str(used))
