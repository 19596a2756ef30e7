"""Follows an engine through a history: the step of `model`, with each feature in its place."""

from cachelaw_spec.contract import Evidence, Judgement, Law, Violation, judgement
from cachelaw_spec.copying import replace
from cachelaw_spec.scheduler import (
    answers,
    drafts,
    encoder,
    groups,
    lora,
    model,
    plans,
    progress,
    resets,
)
from cachelaw_spec.scheduler.operations import Abort, Arrive, Operation, Outcome, Plan, Reset, Step
from cachelaw_spec.scheduler.reads import WrongRead
from cachelaw_spec.scheduler.state import State

Judged = tuple[State, list[Law | Violation]]
_SURVIVABLE = (
    plans.TOKEN_BUDGET_HOLDS,
    encoder.ENCODER_BUDGET_HOLDS,
    encoder.ITEMS_STAY_WHOLE,
    lora.LORA_BUDGET_HOLDS,
)


def judge(state: State, operation: Operation, outcome: Outcome) -> Judgement:
    evidence: list[Law | Violation] = []
    match operation:
        case Step():
            state, evidence = _step(state, operation, outcome)
        case Arrive(request):
            evidence += progress.check_arrival(state.config, operation, outcome.refused)
            state = replace(progress.disturb(state), sampler=state.sampler.expect(operation))
            if not outcome.refused:
                state = replace(state, live=state.live.updated({request: 0}), idle=False)
        case Abort(request):
            state = _abort(state, (request,))
        case Reset() if not outcome.refused:
            state = resets.reset(progress.disturb(state), operation)
    return judgement(replace(state, failed=True) if _is_fatal(evidence) else state, evidence)


def _is_fatal(evidence: Evidence) -> bool:
    """After most violations, the worker's memory no longer says anything about the scheduler."""
    return any(isinstance(item, Violation) and item.law not in _SURVIVABLE for item in evidence)


def _abort(state: State, requests: tuple[str, ...]) -> State:
    return replace(progress.disturb(state), live=state.live.without(requests))


def _step(state: State, step: Step, outcome: Outcome) -> Judged:
    """A plan is performed, clients cancel meanwhile, and the oldest plan's results come in."""
    evidence: list[Law | Violation] = []
    if outcome.plan is not None:
        state, evidence = _perform(state, outcome.plan)
    if step.aborts:
        state = _abort(state, step.aborts)
    if outcome.report is not None and not _is_fatal(evidence):
        evidence += answers.check_report(state, outcome.report)
        state = answers.deliver(state, outcome.report)
    state = progress.count_step(state, outcome)
    if not _is_fatal(evidence):
        evidence += (*progress.check_pace(state, outcome), *progress.check_idle(state, outcome))
    return state, evidence


def _perform(state: State, plan: Plan) -> Judged:
    state = model.forget(_note_preemptions(state, plan), plan)
    if evidence := [*plans.check_form(state, plan)]:
        return state, evidence
    state = replace(model.add_blocks(state, plan), sampler=state.sampler.run(plan))
    runs = state.sampler.in_flight[-1]
    for run in runs:
        evidence += (rollback := [*drafts.check_rollback(state, run)])
        if not _is_fatal(rollback):
            evidence += plans.check_positions(state, run)
    if _is_fatal(evidence):
        return state, evidence
    for run in runs:
        evidence += (plans.PLAN_IS_EXECUTABLE, *model.premises(run), *resets.premises(state, run))
        evidence += groups.premises(state, run)
    state = model.forward(encoder.encode(state, plan), runs)
    evidence += (*plans.check_budget(state, plan), *encoder.check_budgets(state, plan))
    evidence += lora.check_budget(state, plan)
    for run in runs:
        evidence += encoder.check_items(state, run)
        if reads := [*model.wrong_reads(state, run)]:
            evidence.append(_blame(state, reads))
    return state, evidence


def _note_preemptions(state: State, plan: Plan) -> State:
    """It matters only where a feature's law could take the blame."""
    config = state.config
    if config.priorities and len(config.layers) > 1 and state.live.keys() & plan.dropped:
        return replace(state, may_have_withdrawn=True)
    return state


def _blame(state: State, reads: list[WrongRead]) -> Violation:
    """The most particular law that explains a run's wrong reads.

    Work that was withdrawn from a plan can leave blocks that are cached and unwritten. They look
    like a fault of any feature, so a hit that may be on them is left to the general law.
    """
    particular = None if state.may_have_withdrawn else groups.blame(state, reads)
    return resets.blame(reads[0]) or particular or model.blame(reads[0])
