"""Follows an engine through a history: the step of `model`, with each feature in its place."""

from collections.abc import Sequence

from cachelaw_spec.contract import Evidence, Judgement, Law, Violation, judgement
from cachelaw_spec.copying import replace
from cachelaw_spec.scheduler import (
    actions,
    answers,
    drafts,
    encoder,
    groups,
    lora,
    model,
    ownership,
    plans,
    progress,
    recurrent,
    resets,
    sessions,
    transfers,
    turns,
)
from cachelaw_spec.scheduler.operations import (
    Abort,
    Action,
    Arrive,
    Operation,
    Outcome,
    Plan,
    Reset,
    Step,
)
from cachelaw_spec.scheduler.reads import WrongRead
from cachelaw_spec.scheduler.sampling import Run
from cachelaw_spec.scheduler.state import State

Judged = tuple[State, list[Law | Violation]]
_SURVIVABLE = (
    plans.TOKEN_BUDGET_HOLDS,
    encoder.ENCODER_BUDGET_HOLDS,
    encoder.ITEMS_STAY_WHOLE,
    lora.LORA_BUDGET_HOLDS,
    turns.RUNNING_REQUESTS_GET_A_TURN,
)
_MOVE_STATES = Action("move states")


def judge(state: State, operation: Operation, outcome: Outcome) -> Judgement:
    """The next state, and what the outcome shows about each law."""
    evidence: list[Law | Violation] = []
    match operation:
        case Step():
            state, evidence = _step(state, operation, outcome)
        case Arrive(request):
            evidence += progress.check_arrival(state.config, operation, outcome.refused)
            state = replace(progress.disturb(state), sampler=state.sampler.expect(operation))
            if not outcome.refused:
                state = replace(state, live=state.live.updated({request: 0}), idle=False)
                state = sessions.close(state, operation.takes_over)
        case Abort(request):
            state = _abort(state, (request,))
            state = sessions.close(state, request)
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
        evidence += transfers.check_errors(state, outcome.report)
        state = sessions.note_answers(answers.deliver(state, outcome.report), outcome.report)
    state = progress.count_step(state, step, outcome)
    if not _is_fatal(evidence):
        evidence += (*progress.check_pace(state, outcome), *progress.check_idle(state, outcome))
        evidence += transfers.check_idle(state, outcome)
    return state, evidence


def _perform(state: State, plan: Plan) -> Judged:
    """The worker takes in a plan, and if it makes sense, performs it."""
    plan = state.sampler.as_meant(plan)
    advice = [*turns.check_plan(state, plan)]
    state = model.forget(_note_preemptions(state, plan), plan)
    if evidence := [*plans.check_form(state, plan)]:
        return state, evidence
    state = plans.note_work(model.add_blocks(state, plan), plan)
    state = replace(state, sampler=state.sampler.run(plan))
    runs = state.sampler.in_flight[-1]
    for run in runs:
        evidence += (rollback := [*drafts.check_rollback(state, run)])
        if not _is_fatal(rollback):
            evidence += plans.check_positions(state, run)
    before = plan.before
    if state.config.state_groups and _MOVE_STATES not in before:
        before += (_MOVE_STATES,)
    if not _is_fatal(evidence):
        state = _act(state, before, runs, evidence)
    if not _is_fatal(evidence):
        state = _forward(state, plan, runs, evidence)
    if not _is_fatal(evidence):
        state = _act(state, plan.after, runs, evidence)
    return state, evidence + advice


def _act(
    state: State, listed: Sequence[Action], runs: Sequence[Run], evidence: list[Law | Violation]
) -> State:
    """Do the actions in order, up to one that cannot be done, and add to the evidence."""
    for action in listed:
        if senseless := [*plans.check_action(state, action)]:
            evidence += senseless
            break
        evidence += transfers.check_end(state, action)
        state = actions.perform(state, action, runs)
    return state


def _forward(
    state: State, plan: Plan, runs: Sequence[Run], evidence: list[Law | Violation]
) -> State:
    """Run the model, and add to the evidence. What an ended request reads does not matter."""
    live = [run for run in runs if run.request in state.live]
    for run in live:
        evidence += (plans.PLAN_IS_EXECUTABLE, *model.premises(run), *resets.premises(state, run))
        evidence += (*groups.premises(state, run), *recurrent.premises(state, run))
        evidence += transfers.premises(state, run)
    wrong_states = [[*recurrent.wrong_reads(state, run)] for run in live]
    state = recurrent.forward(model.forward(encoder.encode(state, plan), runs), runs)
    evidence += (*plans.check_budget(state, plan), *encoder.check_budgets(state, plan))
    evidence += lora.check_budget(state, plan)
    for run, wrong_state in zip(live, wrong_states, strict=True):
        evidence += encoder.check_items(state, run)
        if reads := [*model.wrong_reads(state, run), *wrong_state]:
            evidence.append(_blame(state, reads))
        else:
            evidence += ownership.check_run(state, plan, run)
    written = (
        block
        for run in runs
        for group, table in state.tables_of(run.request)
        for block in plans.written_blocks(run, group, table)
    )
    return actions.overwritten(state, written)


def _note_preemptions(state: State, plan: Plan) -> State:
    """It matters only where a feature's law could take the blame."""
    config = state.config
    has_features = len(config.layers) > 1 or config.state_groups or state.traits.transfers
    if config.priorities and has_features and state.live.keys() & plan.dropped:
        return replace(state, may_have_withdrawn=True)
    return state


def _blame(state: State, reads: list[WrongRead]) -> Violation:
    """The most particular law that explains a run's wrong reads.

    Work that was withdrawn from a plan can leave blocks that are cached and unwritten. They look
    like a fault of any feature, so a hit that may be on them is left to the general law.
    """
    read = reads[0]
    of_kind = recurrent.blame(read) or groups.blame(state, reads)
    particular = transfers.blame(state, read) or (None if state.may_have_withdrawn else of_kind)
    return resets.blame(read) or sessions.blame(state, read) or particular or model.blame(read)
