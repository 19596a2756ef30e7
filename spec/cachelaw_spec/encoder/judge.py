"""Holds each answer of an encoder cache against the laws."""

from dataclasses import replace

from cachelaw_spec.contract import Evidence, Judgement, Violation, judgement, operation_name
from cachelaw_spec.encoder import laws
from cachelaw_spec.encoder.admission import check_admission
from cachelaw_spec.encoder.ledger import Ledger, Place, follow
from cachelaw_spec.encoder.operations import (
    Admission,
    Admit,
    Allocate,
    EndStep,
    Found,
    Freed,
    Item,
    Lookup,
    Operation,
    ReleaseAll,
    Reset,
    Rollback,
    Space,
    Undone,
)
from cachelaw_spec.encoder.state import State


def judge(state: State, operation: Operation, observation: Space) -> Judgement:
    before = state.ledger
    after = replace(state, ledger=follow(before, operation, observation))
    evidence: Evidence = ()
    match operation, observation:
        case Lookup(request, position), Found(hit=hit):
            evidence = _check_lookup(before, before.item(Place(request, position)), hit)
        case Admit(request, position) as admit, Admission() as admission:
            evidence = check_admission(before, admit, admission)
            if admission.admitted:
                after = replace(after, admitted=state.admitted | {Place(request, position)})
        case Allocate(request, position), _:
            place = Place(request, position)
            encoded = state.encoded if before.reuses else state.encoded | {place}
            after = replace(after, admitted=state.admitted - {place}, encoded=encoded)
        case ReleaseAll(request), _:
            encoded = frozenset(place for place in state.encoded if place.request != request)
            after = replace(after, encoded=encoded)
        case Rollback(request), Undone(undone=undone):
            evidence = _check_rollback(before, request, undone)
        case EndStep(), Freed(keys=freed, outputs=outputs):
            told = (state.worker - freed) | before.keys(before.uncomputed)
            worker = told if outputs is None else outputs
            evidence = _check_worker(state, freed, worker)
            worker = (worker & _wanted(before)).union(before.entries)  # Blame a fault only once.
            after = replace(after, admitted=frozenset(), worker=worker)
        case Reset(), _:
            after = State(state.traits, after.ledger, miscount=state.miscount)
    if observation.free_embeds is not None:
        after = replace(after, miscount=observation.free_embeds - after.ledger.free)
    return judgement(after, [*evidence, *_check_space(state, operation, observation, after)])


def _check_lookup(ledger: Ledger, item: Item, hit: bool) -> Evidence:
    size = ledger.entries.get(item.key)
    if size is None:
        law, cause = laws.HIT_IS_SOUND, "a hit on a key that is not cached"
    elif size != item.size:
        law, cause = laws.KEY_HAS_ONE_SIZE, "a hit on an entry of another size"
    elif item.key in ledger.idle_keys:
        law, cause = laws.CACHED_IS_FOUND, "a miss on an idle entry"
    else:
        law, cause = laws.HELD_IS_KEPT, "a miss on a held entry"
    yield law
    if hit != (size == item.size):
        yield Violation(law, cause, *(("a miss", "a hit") if hit else ("a hit", "a miss")))


def _check_rollback(ledger: Ledger, request: str, undone: bool) -> Evidence:
    if ledger.others_rely_on(request):
        yield laws.ROLLBACK_SPARES_OTHERS
        if undone:
            yield Violation(laws.ROLLBACK_SPARES_OTHERS, "undone", "a refusal", "it was undone")
    else:
        yield laws.ROLLBACK_SUCCEEDS
        if not undone:
            yield Violation(laws.ROLLBACK_SUCCEEDS, "refused", "it is undone", "a refusal")


def _wanted(ledger: Ledger) -> frozenset[str]:
    return ledger.keys(ledger.holders).union(ledger.entries)


def _check_worker(state: State, freed: frozenset[str], worker: frozenset[str]) -> Evidence:
    """`worker` is what it has once it has dropped what was freed, and computed what is new."""
    ledger, told = state.ledger, f"told to drop {_listed(freed)}"
    if ledger.entries:
        yield laws.WORKER_HAS_ENTRIES
        if lost := frozenset(ledger.entries) - worker:
            expected = f"it keeps {_listed(lost)}"
            yield Violation(laws.WORKER_HAS_ENTRIES, "a cached output is dropped", expected, told)
    if state.worker - _wanted(ledger):
        yield laws.WORKER_DROPS_THE_REST
        if stray := worker - _wanted(ledger):
            expected = f"it drops {_listed(stray)}"
            yield Violation(laws.WORKER_DROPS_THE_REST, "an output is left behind", expected, told)
    if ledger.reuses and (again := ledger.keys(ledger.uncomputed) & state.worker):
        yield laws.FREED_IS_ABSENT
        if again & freed:
            expected = f"it keeps {_listed(again)}"
            yield Violation(laws.FREED_IS_ABSENT, "dropped and computed again", expected, told)


def _check_space(before: State, operation: Operation, seen: Space, after: State) -> Evidence:
    if not before.traits.reports_space:
        return
    yield laws.SPACE_IS_CONSERVED
    if seen.free_embeds is None:
        yield Violation(laws.SPACE_IS_CONSERVED, "no count", "free_embeds", "none")
    elif after.miscount not in (0, before.miscount):
        slip = "gains" if after.miscount > before.miscount else "loses"
        cause = f"{operation_name(type(operation))} {slip} room"
        expected = f"{after.ledger.free} free of {after.ledger.capacity}"
        yield Violation(laws.SPACE_IS_CONSERVED, cause, expected, f"{seen.free_embeds} free")


def _listed(keys: frozenset[str]) -> str:
    return ", ".join(sorted(keys)) or "nothing"
