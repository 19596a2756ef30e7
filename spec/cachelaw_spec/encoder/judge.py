"""The judge: the ledger follows each answer, and each feature checks those that concern it."""

from dataclasses import dataclass, replace

from cachelaw_spec.contract import Judgement, Law, Violation, judgement
from cachelaw_spec.encoder import admission, on_demand, rollback, space, worker
from cachelaw_spec.encoder import operations as op
from cachelaw_spec.encoder.model import Ledger, Place, check_lookup, follow


@dataclass(frozen=True)
class State:
    traits: op.Traits
    ledger: Ledger
    admitted: frozenset[Place] = frozenset()
    """Those that were admitted in this step and have not allocated."""
    encoded: frozenset[Place] = frozenset()
    """Without reuse: those that have allocated since their request was last released."""
    worker: frozenset[str] = frozenset()
    """The keys whose outputs the worker has."""
    miscount: int = 0
    """By how much the cache overstated its free room, so that one slip is blamed on one step."""


def judge(state: State, operation: op.Operation, observation: op.Space) -> Judgement:
    """Follow the engine through one operation, and say which laws that tested and broke."""
    before, evidence = state.ledger, list[Law | Violation]()
    after = replace(state, ledger=follow(before, operation, observation))
    match operation, observation:
        case op.Lookup(request, position), op.Found(hit=hit):
            evidence += check_lookup(before, before.item(Place(request, position)), hit)
        case op.Admit(request, position) as admit, op.Admission() as answer:
            evidence += admission.check_answer(before, admit, answer)
            if before.reuses:
                evidence += admission.check_victims(before, admit, answer)
            if answer.admitted:
                after = replace(after, admitted=state.admitted | {Place(request, position)})
        case op.Allocate(request, position), _:
            place = Place(request, position)
            encoded = state.encoded if before.reuses else state.encoded | {place}
            after = replace(after, admitted=state.admitted - {place}, encoded=encoded)
        case op.ReleaseAll(request), _:
            encoded = frozenset(place for place in state.encoded if place.request != request)
            after = replace(after, encoded=encoded)
        case op.Rollback(request), op.Undone(undone=undone):
            evidence += rollback.check_rollback(before, request, undone)
        case op.EndStep(), op.Freed() as freed:
            outputs = worker.outputs_after(before, state.worker, freed)
            evidence += worker.check_step(before, state.worker, freed.keys, outputs)
            mended = (outputs & worker.wanted(before)).union(before.entries)  # Blame a fault once.
            after = replace(after, admitted=frozenset(), worker=mended)
        case op.Embed() as embed, op.Embedded() as embedded:
            evidence += on_demand.check_embed(before, embed, embedded)
            after = replace(after, ledger=on_demand.follow(before, embedded))
        case op.Reset(), _:
            after = State(state.traits, after.ledger, miscount=state.miscount)
    if (free := observation.free_embeds) is not None:
        after = replace(after, miscount=free - after.ledger.free)
    if state.traits.reports_space:
        evidence += space.check_space(after.ledger, operation, free, state.miscount)
    return judgement(after, evidence)
