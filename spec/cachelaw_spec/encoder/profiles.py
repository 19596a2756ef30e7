"""The choices of vLLM's two encoder cache managers, which ours make too."""

from dataclasses import dataclass, replace

from cachelaw_spec.contract import Profile
from cachelaw_spec.encoder import operations as op
from cachelaw_spec.encoder.admission import is_admissible, room_needed
from cachelaw_spec.encoder.model import Ledger, Place, follow
from cachelaw_spec.encoder.rollback import others_rely_on


@dataclass(frozen=True)
class Model:
    ledger: Ledger
    idle: tuple[frozenset[str], ...] = ()
    """The idle keys, oldest first. Those that one call released have no order among them."""
    unreported: frozenset[str] = frozenset()
    """The keys that the worker is yet to hear about."""
    broke_a_tie: bool = False


def step(model: Model, operation: op.Operation) -> tuple[Model, op.Space]:
    """Answer an operation, and queue the keys that it left idle behind those that were already."""
    before = model.ledger
    model, answer = _decide(model, operation)
    ledger = follow(before, operation, answer)
    idle = ledger.idle_keys
    groups = (*(group & idle for group in model.idle), idle - before.idle_keys)
    model = replace(model, ledger=ledger, idle=tuple(filter(None, groups)))
    return model, replace(answer, free_embeds=ledger.free)


def _decide(model: Model, operation: op.Operation) -> tuple[Model, op.Space]:
    """The manager's answer. The ledger is left for `follow` to update, as for any other cache."""
    ledger = model.ledger
    match operation:
        case op.Lookup(request, position):
            item = ledger.item(Place(request, position))
            return model, op.Found(hit=ledger.entries.get(item.key) == item.size)
        case op.Admit() if is_admissible(ledger, operation):
            return _make_room(model, room_needed(ledger, operation) - ledger.free)
        case op.Admit():
            return model, op.Admission(admitted=False)
        case op.Rollback(request) if others_rely_on(ledger, request):
            return model, op.Undone(undone=False)
        case op.Rollback(request):
            deleted = ledger.keys(ledger.allocations(request)).intersection(ledger.entries)
            return replace(model, unreported=model.unreported | deleted), op.Undone(undone=True)
        case op.EndStep():
            read_once = frozenset() if ledger.reuses else ledger.keys(ledger.uncomputed)
            freed = model.unreported.difference(ledger.entries)
            return replace(model, unreported=read_once), op.Freed(keys=freed)
        case op.Reset():
            return replace(model, unreported=frozenset()), op.Space()
    return model, op.Space()


def _make_room(model: Model, lacking: int) -> tuple[Model, op.Admission]:
    """Evict idle entries, oldest first, until `lacking` embeddings are freed."""
    evicted: set[str] = set()
    for group in model.idle:
        sizes = {key: model.ledger.entries[key] for key in sorted(group)}
        if 0 < lacking <= sum(sizes.values()) - min(sizes.values()):
            model = replace(model, broke_a_tie=True)  # In another order, another key would stay.
        for key, size in sizes.items():
            if lacking > 0:
                evicted.add(key)
                lacking -= size
    model = replace(model, unreported=model.unreported | evicted)
    return model, op.Admission(admitted=True, evicted=frozenset(evicted))


def _profile(summary: str, traits: op.Traits) -> Profile:
    return Profile(
        summary,
        traits,
        start=lambda config: Model(Ledger(config.capacity_embeds, traits.reuses)),
        step=step,
        binds=lambda model: not model.broke_a_tie,
    )


PROFILES = {
    "longest-idle": _profile(
        "Evicts the entries that have been idle for longest, and no more than it must. Those that "
        "one call released go in any order. A step reports what was evicted or rolled back.",
        op.Traits(rolls_back=True, resets=True, reports_space=True),
    ),
    "encoder-decoder": _profile(
        "Never hits, and only counts room. A step reports what the step before it computed.",
        op.Traits(reuses=False, checks_sizes=False, resets=True, reports_space=True),
    ),
}
