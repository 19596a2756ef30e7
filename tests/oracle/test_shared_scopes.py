"""The explorer on `shared`: our design, the model of the pull request, and the real store."""

import functools
import sys
from dataclasses import replace

import pytest

from cachelaw.engines import load_adapters
from cachelaw_oracle.contracts.shared.world import World
from cachelaw_oracle.explore.explorer import explore
from cachelaw_oracle.explore.retrace import retrace
from cachelaw_oracle.explore.scope import scopes_for
from cachelaw_spec.shared import (
    CONTRACT,
    Begin,
    Commit,
    Config,
    Evict,
    Read,
    Release,
    Reset,
    Tick,
    Touch,
    extents,
    freshness,
    leased,
)
from cachelaw_spec.shared.operations import OPERATIONS
from caches.wrong_shared import DoesNotRestoreHits, ResetEndsLeases, adapter_for
from support import subject_of

SCOPES = {scope.name: scope for scope in scopes_for(CONTRACT)}
STATES = {
    "everyone": 10_791,
    "rival-values": 1_331,
    "batches": 2_135,
    "slow-receiver": 1_670,
    "rival-leases": 18_733,
    "batches-and-crashes": 32_427,
    "everyone-slow-receiver": 135_940,
    "pr-30373-faults": 1_365,
    "pr-30373-guarantee": 3_209,
    "arena": 1_269,
    "arena-two-receivers": 16_347,
}
QUICK = ("arena", "rival-values", "slow-receiver", "pr-30373-faults")


@functools.cache
def explored(name):
    return explore(CONTRACT, SCOPES[name])


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (name not in QUICK)) for name in SCOPES]
)
def test_a_scope_passes_with_its_known_number_of_states(name):
    result = explored(name)
    assert (result.problems, result.verdict, result.states) == ([], "pass", STATES[name])


def test_the_explorer_finds_the_reset_that_a_hit_undoes():
    witness = explored("pr-30373-faults").witnesses["a hit brings back what a reset removed"]
    assert witness.operations[3:] == (Begin("p"), Touch("p", "a"), Reset(), Commit("p"))
    assert witness.steps[-1].observation.items


def test_the_guarantee_of_the_pull_request_is_tight():
    scope = replace(SCOPES["pr-30373-guarantee"], max_steps=8, recoverable={})

    def lost_after(**changes):
        result = explore(CONTRACT, replace(scope, monitor=replace(scope.monitor, **changes)))
        assert result.exercised[freshness.FRESH_KEY_RESOLVES]
        return [[type(o) for o in f.history.operations[3:]] for f in result.findings.values()]

    def despite_resets(memory, operation, outcome):
        return freshness.judge(memory, Evict() if operation == Reset() else operation, outcome)

    assert lost_after(start=freshness.Memory(3)) == [[Tick, Tick, Evict, Begin, Read]]
    assert lost_after(judge=despite_resets) == [[Reset, Begin, Read]]


def test_a_lease_that_is_never_released_leaves_the_cache_stuck():
    world = World(senders="p", items=(("a", 1),), crashes=False)
    scope = replace(
        SCOPES["everyone"],
        operations=lambda state: [o for o in world.operations(state) if type(o) is not Release],
    )
    [history] = explore(CONTRACT, scope).stuck.values()
    assert history.operations[-1] == Commit("p", "x")


def test_states_with_one_view_have_the_same_futures():
    """Without the view, and with two resets at most, no further view is reached."""
    world = World(items=(("a", 1),), leases=False)

    def views(view, resets):
        seen = set()

        def operations(state):
            seen.add(world.view(state, state))
            return [o for o in world.operations(state) if o != Reset() or state.generation < resets]

        changes = {"operations": operations, "view": view, "config": Config(1, min_age=1)}
        return explore(CONTRACT, replace(SCOPES["everyone"], **changes)).states, seen

    (few, reduced), (many, full) = views(world.view, float("inf")), views(None, 2)
    assert (reduced, few) == (full, len(full))
    assert many > 4 * few


@pytest.mark.skipif(sys.platform != "linux", reason="our cache needs Linux")
def test_the_real_store_takes_a_path_of_every_kind():
    [adapter] = load_adapters("reference", ["shared"])
    subject, results = subject_of(adapter), [explored("rival-values"), explored("slow-receiver")]
    assert subject.profile is leased.PROFILE
    for result in results:
        retraced = retrace(result, [subject])
        assert (retraced.paths, retraced.findings) == (len(result.paths), {})
    subject.driver.cache.close()
    last = {type(path.operations[-1]) for result in results for path in result.paths}
    assert last == set(OPERATIONS)


@pytest.mark.parametrize(
    ("cache", "law"),
    [(DoesNotRestoreHits, "commit-is-atomic"), (ResetEndsLeases, "promised-key-resolves")],
)
def test_the_paths_catch_a_store_that_departs_from_the_spec(cache, law):
    retraced = retrace(explored("slow-receiver"), [subject_of(adapter_for(cache, "leased"))])
    assert f"shared.{law}" in {name for name, _ in retraced.findings}


def seen_free(model, slack=0):
    oldest = min(model.readers.values(), default=model.writes)
    return {page for page, write in model.free.items() if write <= oldest + slack}


def reserved(model):
    return {page for each in model.state.reservations.values() for page in each.pages}


def viewed(model):
    return set().union(*model.state.views.values())


@pytest.mark.parametrize(
    ("reusable", "cause"),
    [
        (lambda m: seen_free(m, slack=1) - m.pinned, "reached by a snapshot"),
        (lambda m: seen_free(m) - reserved(m), "reached by a view"),
        (lambda m: seen_free(m) - viewed(m), "reached by a reservation"),
        (lambda m: set(range(3)) - m.pinned, "reached by the index"),
        (lambda m: seen_free(m, slack=-1) - m.pinned, "refused with room"),
    ],
)
def test_a_wrong_arena_is_caught(monkeypatch, reusable, cause):
    monkeypatch.setattr(extents, "reusable", lambda model: sorted(reusable(model)))
    result = explore(CONTRACT, replace(SCOPES["arena"], max_steps=8, recoverable={}))
    assert cause in {each for _, each in result.findings}


def test_an_arena_that_needs_adjacent_pages_is_caught(monkeypatch):
    choose = extents.choose
    monkeypatch.setattr(extents, "choose", lambda *a: () if choose(*a) == (0, 2) else choose(*a))
    result = explore(CONTRACT, replace(SCOPES["arena"], max_steps=6, recoverable={}))
    assert list(result.findings) == [("arena.free-space-is-usable", "refused with room")]
