"""The explorer on `prefix`."""

from dataclasses import replace

import pytest

from cachelaw.engines import load_adapters
from cachelaw_oracle.explore.explorer import explore
from cachelaw_oracle.explore.retrace import retrace
from cachelaw_oracle.explore.scope import scopes_for
from cachelaw_spec.prefix import CONTRACT, Admit, Reset
from support import subject_of

SCOPES = {scope.name: scope for scope in scopes_for(CONTRACT)}
STATES = {
    "sharing": 5_986,
    "decoding": 1_068,
    "windows": 1_885,
    "sharing-0.11": 6_923,
    "decoding-8": 11_745,
    "windows-8": 7_626,
}
VLLM = CONTRACT.profiles["vllm-0.35"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (name != "decoding")) for name in SCOPES]
)
def test_a_scope_passes_with_its_known_number_of_states_and_our_cache_agrees(name):
    result = explore(CONTRACT, SCOPES[name])
    assert (result.problems, result.verdict, result.states) == ([], "pass", STATES[name])
    assert result.witnesses["an allocation is refused"].steps[-1].observation.refused
    retraced = retrace(result, [subject_of(a) for a in load_adapters("reference", ["prefix"])])
    claimed = SCOPES[name].profile == "vllm-0.35"
    assert (retraced.paths, retraced.findings) == (claimed * len(result.paths), {})


@pytest.mark.parametrize(
    ("kind", "law"), [(Reset, "prefix.reset-is-total"), (Admit, "prefix.no-stale-names")]
)
def test_a_profile_that_keeps_its_keys_too_long_is_caught(kind, law):
    def step(before, operation):
        pool, outcome = VLLM.step(before, operation)
        kept = tuple(entry for entry in before.keys if entry not in pool.keys)
        return replace(pool, keys=kept + pool.keys) if type(operation) is kind else pool, outcome

    wrong = replace(CONTRACT, profiles={"vllm-0.35": replace(VLLM, step=step)})
    result = explore(wrong, replace(SCOPES["sharing"], max_steps=5, recoverable={}))
    assert law in {name for name, _ in result.findings}
