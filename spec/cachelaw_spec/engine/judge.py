"""Follows an engine through a history: the story of `model`, with each feature in its place."""

from cachelaw_spec.contract import Evidence, Judgement, Law, Violation, judgement
from cachelaw_spec.copying import replace
from cachelaw_spec.engine import model, progress, reuse
from cachelaw_spec.engine.operations import (
    Abort,
    ChangeWeights,
    LoadAdapter,
    Operation,
    Outcome,
    Reset,
    Send,
    Step,
    UnloadAdapter,
)
from cachelaw_spec.engine.state import State

_SURVIVABLE = (reuse.HIT_IS_EARNED, reuse.REPEAT_IS_REUSED)


def judge(state: State, operation: Operation, outcome: Outcome) -> Judgement:
    if isinstance(operation, Send) and outcome.refused:
        return judgement(replace(state, failed=True), [progress.refusal(state, operation)])
    state = reuse.follow(state, operation)
    state = replace(state, reads=state.reads + outcome.reads)
    if not outcome.refused:
        state = _perform(state, operation)

    evidence: list[Law | Violation] = []
    for output in outcome.outputs:
        state, delivery = model.deliver(state, output)
        evidence += delivery
        if _is_fatal(delivery):
            return judgement(replace(state, failed=True), evidence)
        evidence += (*reuse.check_hit(state, output), *reuse.check_repeat(state, output))

    state = progress.count_step(state, operation, outcome)
    if isinstance(operation, Step):
        evidence += progress.check_pace(state, outcome)
        if outcome.idle and not state.live:
            evidence += progress.check_idle(outcome)
            state = progress.fall_idle(state)
    return judgement(replace(state, failed=_is_fatal(evidence)), evidence)


def _perform(state: State, operation: Operation) -> State:
    match operation:
        case Send():
            return model.send(state, operation)
        case Abort(request):
            return model.abort(state, request)
        case Reset():
            return reuse.reset(state)
        case ChangeWeights(version):
            return replace(reuse.reset(state), versions=(*state.versions, version))
        case LoadAdapter(lora) | UnloadAdapter(lora):
            is_loaded = isinstance(operation, LoadAdapter)
            return replace(state, adapters=state.adapters.updated({lora: is_loaded}))
    return state


def _is_fatal(evidence: Evidence) -> bool:
    return any(isinstance(item, Violation) and item.law not in _SURVIVABLE for item in evidence)
