from dataclasses import replace
from itertools import product

import pytest

from cachelaw.engines import load_adapters
from cachelaw_impl.policy import POLICIES
from cachelaw_oracle import search
from cachelaw_spec.policy import CONTRACT, Access, Config, Pin, Remove, Traits, Unpin
from caches.policy_helpers import OURS
from caches.wrong_policy import (
    WRONG,
    DictLru,
    FullLru,
    IsReallyFifo,
    ListLru,
    ScanEvictor,
    TrustsTheOrderOfArrival,
    adapter_for,
)
from support import ROOT, hunt, subject_of


@pytest.mark.parametrize("cache", WRONG)
def test_a_wrong_policy_is_caught_by_its_law(cache):
    finding, _ = hunt(adapter_for(cache), *WRONG[cache])
    assert finding


def test_every_law_has_a_wrong_policy():
    caught = {law for law, _ in WRONG.values()} | {"policy.calls-end"}  # See test_supervision.
    assert caught == {law.name for law in CONTRACT.laws}


RIGHT = {
    "list": adapter_for(ListLru),
    "dict": adapter_for(DictLru),
    "with every operation": adapter_for(FullLru),
    "fifo without a profile": adapter_for(IsReallyFifo, profile=None),
    "scan": adapter_for(ScanEvictor),
    "front of the queue, with its precondition": replace(
        adapter_for(TrustsTheOrderOfArrival), traits=Traits(by_time=True)
    ),
    **{f"cachetools {adapter.subject}": adapter for adapter in load_adapters("cachetools")},
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_policy_is_not_flagged(name):
    tally = search(subject_of(RIGHT[name]), effort="quick")
    assert tally.steps
    assert tally.findings == {}


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.thorough
def test_a_policy_declared_as_any_other_is_caught(name):
    """With no pins or sizes to help, and within the histories that `cachelaw check` gives it."""
    for other in [profile for profile in CONTRACT.profiles if profile in POLICIES.keys() - {name}]:
        impostor = subject_of(replace(OURS[name], profile=other, traits=Traits()))
        tally = search(
            impostor, watch=lambda t: bool(t.findings), shrinks=False, subjects=len(OURS)
        )
        assert list(tally.findings) == [("policy.follows-profile", "another choice")], other


@pytest.mark.parametrize(
    ("name", "variant"),
    [("lru", "lru-by-release"), ("arc", "vllm-arc"), ("deepest-lru", "front-scan")],
)
def test_a_policy_is_told_from_its_variant(name, variant):
    finding, _ = hunt(replace(OURS[name], profile=variant), "policy.follows-profile")
    assert finding


def misses(profile, capacity, keys):
    model, count = CONTRACT.profiles[profile].start(Config(capacity)), 0
    for position, key in enumerate(keys):
        following = keys.find(key, position + 1)
        access = Access(key, next_use=following if following >= 0 else None)
        model, outcome = CONTRACT.profiles[profile].step(model, access)
        count += not outcome.hit
    return count


def fewest_misses(capacity, keys, resident=frozenset()):
    """Over every choice of victim."""
    if not keys:
        return 0
    if keys[0] in resident:
        return fewest_misses(capacity, keys[1:], resident)
    choices = [resident - {victim} for victim in resident] if len(resident) == capacity else []
    return 1 + min(fewest_misses(capacity, keys[1:], c | {keys[0]}) for c in choices or [resident])


def test_no_choice_of_victims_misses_less_than_belady():
    traces = ["ab" + "".join(rest) for rest in product("abcd", repeat=5)]
    assert [misses("belady", 2, t) for t in traces] == [fewest_misses(2, t) for t in traces]


@pytest.mark.parametrize(
    ("traits", "operation", "reason"),
    [
        (Traits(), Pin("a"), "it needs the trait `pins`"),
        (Traits(removes=False), Remove("a"), "it needs the trait `removes`"),
        (Traits(), Access("a", size=2), "a size other than 1 needs the trait `sizes`"),
        (Traits(pins=True), Unpin("absent"), None),
    ],
)
def test_an_operation_needs_its_trait(traits, operation, reason):
    assert CONTRACT.why_invalid(CONTRACT.start(Config(2), traits), operation) == reason


def test_the_adapter_in_the_manual_is_a_fifo():
    names = {}
    last_block = (ROOT / "docs/contracts/policy.md").read_text().split("```python")[-1]
    exec(last_block.split("```")[0], names)
    assert search(subject_of(names["ADAPTER"]), effort="quick").findings == {}
    finding, _ = hunt(replace(names["ADAPTER"], profile="lru"), "policy.follows-profile")
    assert finding
