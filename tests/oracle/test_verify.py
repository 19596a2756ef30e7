"""The explorer, on the real scopes and on profiles that are wrong on purpose."""

import json
from dataclasses import replace

import pytest

from cachelaw.engines import load_adapters
from cachelaw_oracle.explore.explorer import explore
from cachelaw_oracle.explore.retrace import retrace
from cachelaw_oracle.explore.scope import Scope, scopes_for
from cachelaw_spec import contracts
from cachelaw_spec.policy import CONTRACT, Access, Config, Evict, Pin, Remove, Traits, model
from support import cachelaw, subject_of

SCOPES = {(c.name, s.name): (c, s) for c in contracts().values() for s in scopes_for(c)}
STATES = {
    ("policy", "lru"): 105,
    ("policy", "fifo"): 105,
    ("policy", "mru"): 105,
    ("policy", "clock"): 593,
    ("policy", "sieve"): 1133,
    ("policy", "slru"): 1413,
    ("policy", "s3-fifo"): 644,
    ("policy", "arc"): 513,
    ("policy", "vllm-arc"): 579,
    ("policy", "lru-by-release"): 15,
    ("policy", "lfu"): 348,
    ("policy", "priority"): 182,
    ("policy", "belady"): 91,
    ("policy", "deepest-lru"): 153,
    ("policy", "minimum-age"): 119,
    ("policy", "front-scan-in-order"): 2656,
    ("policy", "front-scan-in-any-order"): 1000,
    ("policy", "front-scan-in-order-5"): 14464,
    ("policy", "s3-fifo-3"): 35468,
    ("policy", "arc-3"): 18019,
    ("policy", "vllm-arc-3"): 20587,
}
LRU = CONTRACT.profiles["lru"]
SMALL = Scope(
    name="small",
    bounds="3 keys",
    profile="lru",
    config=Config(2),
    traits=Traits(),
    operations=lambda _state: [Evict(), *map(Access, "abc"), *map(Remove, "abc")],
)


@pytest.mark.parametrize(
    "key",
    [pytest.param(key, marks=[pytest.mark.long] * SCOPES[key][1].deep) for key in STATES],
    ids="-".join,
)
def test_a_scope_passes_with_its_known_number_of_states(key):
    result = explore(*SCOPES[key])
    assert (result.problems, result.verdict, result.states) == ([], "pass", STATES[key])


def test_the_count_is_that_of_the_ordered_selections_of_keys():
    result = explore(CONTRACT, SMALL)
    assert (result.states, result.transitions, result.depth) == (1 + 3 + 3 * 2, 10 * 7, 2)
    assert explore(CONTRACT, replace(SMALL, max_steps=1)).states == 1 + 3


def with_step(step):
    return replace(CONTRACT, profiles={"lru": replace(LRU, step=step)})


def test_a_broken_law_comes_with_a_shortest_history():
    def never_evicts_from_a_full_cache(model, operation):
        stuck = operation == Evict() and len(model.contents.items) == 2
        return LRU.step(model, Remove("absent") if stuck else operation)

    result = explore(with_step(never_evicts_from_a_full_cache), SMALL)
    assert (result.verdict, result.problems) == ("fail", ["policy.eviction-succeeds is broken"])
    [finding] = result.findings.values()
    assert finding.history.operations == (Access("a"), Access("b"), Evict())


def test_a_profile_that_raises_is_a_finding():
    def fragile(model, operation):
        return LRU.step(model, operation) if operation != Remove("c") else {}["c"]

    scope = replace(SMALL, sometimes={"two keys": lambda _b, _s, after: after.contents.used == 2})
    result = explore(with_step(fragile), scope)
    assert list(result.findings) == [("policy.calls-succeed", "remove raised KeyError")]
    assert result.witnesses["two keys"].operations == (Access("a"), Access("b"))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"equals": "fifo"}, "policy.follows-profile is broken"),
        ({"traits": Traits(pins=True)}, "policy.pinned-key-stays was never exercised"),
        ({"breaks": (model.CAPACITY_HOLDS,)}, "policy.capacity-holds was expected to break"),
        (
            {"sometimes": {"three keys": lambda _b, _s, after: after.contents.used == 3}},
            "never happened: three keys",
        ),
    ],
)
def test_a_scope_fails_for_what_it_does_or_does_not_reach(changes, problem):
    result = explore(CONTRACT, replace(SMALL, **changes))
    assert (result.verdict, result.problems) == ("fail", [problem])


def test_a_state_from_which_space_cannot_be_reclaimed_is_found():
    scope = replace(
        SMALL,
        traits=Traits(pins=True),
        operations=lambda state: [*SMALL.operations(state), Pin("b")],
        recoverable={"empty": lambda state: not state.contents.items},
    )
    result = explore(CONTRACT, scope)
    assert result.problems == ["out of reach: empty"]
    assert result.stuck["empty"].operations == (Access("b"), Pin("b"))


def test_a_way_out_that_is_too_drastic_does_not_count():
    scope = replace(SMALL, recoverable={"empty": lambda state: not state.contents.items})
    assert explore(CONTRACT, replace(scope, drastic=(Evict,))).stuck == {}
    result = explore(CONTRACT, replace(scope, drastic=(Evict, Remove)))
    assert result.stuck["empty"].operations == (Access("a"),)


@pytest.mark.parametrize("contract", contracts())
def test_no_law_is_idle_in_every_scope_that_has_it(contract):
    scopes = [s for s in scopes_for(contracts()[contract]) if not (s.deep or s.contract)]
    for law in {law for scope in scopes for law in scope.idle}:
        able = [s for s in scopes if law.needs is None or getattr(s.traits, law.needs)]
        assert not able or any(law not in scope.idle for scope in able), law.name


def test_explored_paths_tell_a_cache_from_the_profile_that_it_claims():
    adapters = {adapter.subject: adapter for adapter in load_adapters("reference", ["policy"])}
    result = explore(CONTRACT, SMALL)
    assert {type(path.operations[-1]) for path in result.paths} == {Access, Evict, Remove}
    honest = retrace(result, [subject_of(adapters["fifo"]), subject_of(adapters["lru"])])
    assert (honest.paths, honest.findings) == (len(result.paths), {})
    pretender = retrace(result, [subject_of(replace(adapters["fifo"], profile="lru"))])
    assert list(pretender.findings) == [("policy.follows-profile", "another choice")]


@pytest.mark.thorough
def test_the_command_shows_the_counterexample_of_the_ordered_dict(tmp_path):
    done = cachelaw(
        "verify", "--scope", "front-scan-in-any-order", "--json", "v.json", cwd=tmp_path
    )
    assert done.returncode == 0
    assert "EXPECTED policy.oldest-first-in-any-order: an older key stayed" in done.stdout
    [scope] = json.loads((tmp_path / "v.json").read_text())["scopes"]
    history = scope["findings"][0]["history"]
    steps = [step["operation"] for step in history["steps"]]
    assert [(s["op"], s.get("time")) for s in steps] == [
        ("access", 1),
        ("access", 0),
        ("evict", None),
    ]
    (tmp_path / "history.json").write_text(json.dumps(history))
    ours = cachelaw("replay", "history.json", "--subject", "deepest-lru", cwd=tmp_path)
    assert (ours.returncode, "No law was broken" in ours.stdout) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--scope", "lru", "--max-states", 20], 3, "1 unknown"),
        (["--scope", "lifo"], 2, "there is no scope 'lifo'"),
    ],
)
def test_the_command_does_not_pass_what_it_has_not_explored(tmp_path, arguments, status, message):
    done = cachelaw("verify", *arguments, cwd=tmp_path)
    assert (done.returncode, message in done.output) == (status, True)
