import pytest

from cachelaw.engines import load_adapters
from cachelaw_oracle import search
from cachelaw_spec.policy import CONTRACT
from caches.wrong_policy import WRONG, IsReallyFifo, ListLru, adapter_for
from support import hunt, subject_of


@pytest.mark.parametrize("cache", WRONG)
def test_a_wrong_policy_is_caught_by_its_law(cache):
    finding, _ = hunt(adapter_for(cache), *WRONG[cache])
    assert finding


def test_every_law_has_a_wrong_policy():
    caught = {law for law, _ in WRONG.values()} | {"policy.calls-end"}  # See test_supervision.
    assert caught == {law.name for law in CONTRACT.laws}


@pytest.mark.parametrize(
    "adapter",
    [
        adapter_for(ListLru),
        adapter_for(IsReallyFifo, profile=None),
        *load_adapters("cachetools"),
    ],
    ids=["list", "fifo without a profile", "cachetools"],
)
def test_a_right_policy_is_not_flagged(adapter):
    tally = search(subject_of(adapter), effort="quick")
    assert tally.steps
    assert tally.findings == {}
