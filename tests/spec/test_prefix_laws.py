from dataclasses import replace
from functools import partial

import pytest

from cachelaw import Adapter
from cachelaw.engines import load_adapters
from cachelaw.engines.reference.prefix import HYBRID_TRAITS, ReferenceHybrid, ReferencePrefix
from cachelaw_oracle import search
from cachelaw_spec.prefix import CONTRACT
from caches import hybrid_prefix, keeping_prefix, state_prefix
from caches.right_prefix import RIGHT, LikeSglang
from caches.spoilt_prefix import SPOILT
from caches.toy import PublishesAtCommit, adapter_for
from caches.toy_hybrid import AnnouncesEachKeyOnce, HybridToy
from caches.wrong_prefix import WRONG, FreesHeadFirst, SaltAliasesLoraPath
from support import hunt, quick_if, subject_of


@pytest.mark.parametrize("cache", WRONG)
def test_a_wrong_cache_is_caught_by_its_law(cache):
    finding, tally = hunt(adapter_for(cache), *WRONG[cache])
    assert finding, f"found only {list(tally.findings)}"


OWN_ADAPTERS = hybrid_prefix.WRONG | state_prefix.WRONG | keeping_prefix.WRONG


@pytest.mark.parametrize("cache", OWN_ADAPTERS)
def test_a_wrong_cache_of_another_shape_is_caught_by_its_law(cache):
    finding, tally = hunt(hybrid_prefix.adapter_for(cache), *OWN_ADAPTERS[cache])
    assert finding, f"found only {list(tally.findings)}"


@pytest.mark.parametrize("adapter", SPOILT, ids=lambda adapter: adapter.open.__name__)
@pytest.mark.thorough
def test_a_fault_put_into_our_cache_is_caught_by_its_law(adapter):
    finding, tally = hunt(adapter, *SPOILT[adapter])
    assert finding, f"found only {list(tally.findings)}"


def test_every_law_has_a_wrong_cache():
    caught = {law for law, _ in (WRONG | SPOILT | OWN_ADAPTERS).values()}
    caught.add("prefix.calls-end")  # See test_supervision.
    assert caught == {law.name for law in CONTRACT.laws}


@pytest.mark.thorough
def test_freeing_head_first_shows_only_in_the_order():
    tally = search(subject_of(adapter_for(FreesHeadFirst)), effort="quick")
    assert [law for law, _ in tally.findings] == ["prefix.follows-profile"]


@pytest.mark.thorough
def test_a_salt_taken_for_an_adapter_is_reported_under_both_laws_after_shrinking():
    tally = search(subject_of(adapter_for(SaltAliasesLoraPath)), effort="quick")
    assert set(tally.findings) >= {
        ("prefix.hit-is-sound", "differs in lora, salt"),
        ("prefix.salts-are-isolated", "differs in salt"),
    }


RIGHT_ADAPTERS = {cache.__name__: adapter_for(cache) for cache in RIGHT} | {
    "ours with tensors": load_adapters("reference_torch", ["prefix"])[0],
    "ours": Adapter(
        "prefix", partial(ReferencePrefix, publish="commit"), traits=PublishesAtCommit.traits
    ),
    "our hybrid": Adapter(
        "prefix",
        partial(ReferenceHybrid, publish="commit"),
        traits=replace(
            HYBRID_TRAITS,
            prompt_visible_at="commit",
            decoded_visible_at="commit",
            caller_ensures_written=False,
        ),
    ),
    "HybridToy": hybrid_prefix.adapter_for(HybridToy),
    "StateToy": hybrid_prefix.adapter_for(state_prefix.StateToy),
    "Keeper": hybrid_prefix.adapter_for(keeping_prefix.Keeper),
    "AnnouncesEachKeyOnce": hybrid_prefix.adapter_for(AnnouncesEachKeyOnce),
}


@pytest.mark.parametrize(
    "name", [quick_if(name in ("LikeSglang", "HybridToy"), name) for name in RIGHT_ADAPTERS]
)
@pytest.mark.parametrize("effort", ["quick", pytest.param("standard", marks=pytest.mark.long)])
def test_a_right_cache_is_not_flagged(name, effort):
    tally = search(subject_of(RIGHT_ADAPTERS[name]), effort=effort)
    assert tally.exercised["prefix.hit-is-sound"]
    assert tally.findings == {}


@pytest.mark.parametrize(
    ("trait", "law"),
    [
        ({"merges_duplicates": False}, "prefix.tables-are-stable"),
        ({"decoded_visible_at": "commit"}, "prefix.hit-is-longest"),
        ({"prompt_visible_at": "allocation"}, "prefix.hit-is-longest"),
        ({"spare_blocks": 0}, "prefix.hit-is-longest"),
        ({"refusal_evicts": False}, "prefix.hit-is-longest"),
    ],
    ids=str,
)
def test_a_difference_that_is_not_declared_is_caught(trait, law):
    adapter = replace(adapter_for(LikeSglang), traits=replace(LikeSglang.traits, **trait))
    finding, _ = hunt(adapter, law)
    assert finding
