import json
from dataclasses import replace

import pytest

from cachelaw.engines.reference.budget import describe
from cachelaw_impl.budget import Budget, SchedulerLimits
from cachelaw_oracle import search
from cachelaw_spec.budget import CONTRACT, Build, Modality, Settings, budget_of
from caches.wrong_budget import WRONG, BreaksTiesTheOtherWay, adapter_for
from support import ROOT, hunt, subject_of

CASES = ROOT.parent / "shared" / "data" / "budget-cases.jsonl"


@pytest.mark.parametrize("budget", WRONG)
def test_a_wrong_budget_is_caught_by_its_law(budget):
    finding, _ = hunt(adapter_for(budget), *WRONG[budget])
    assert finding


def test_every_law_has_a_wrong_budget():
    caught = {law for law, _ in WRONG.values()} | {"budget.calls-end"}  # See test_supervision.
    assert caught == {law.name for law in CONTRACT.laws}


def test_another_way_to_break_ties_is_not_flagged():
    adapter = replace(adapter_for(BreaksTiesTheOtherWay), profile=None)
    tally = search(subject_of(adapter), effort="quick")
    assert tally.exercised["budget.largest-is-largest"]
    assert tally.findings == {}


def by_the_spec(limits, tokens_per_item, **settings):
    modalities = (
        Modality(name, limit, tokens_per_item.get(name)) for name, limit in limits.items()
    )
    return budget_of(Build(Settings(**settings), tuple(modalities)))


def by_our_library(limits, tokens_per_item, **settings):
    scheduler = SchedulerLimits(**settings, strict=False)
    try:
        return describe(Budget(scheduler, limits, tokens_per_item))
    except ValueError:
        return None


def as_recorded(budget):
    if budget is None:
        return {"error": "item_exceeds_batch"}
    totals = ("compute_budget", "cache_size", "encoder_budget", "largest_modality")
    tables = ("tokens_per_item", "items_per_prompt", "items_per_batch")
    return {name: getattr(budget, name) for name in totals} | {
        name: {row.modality: getattr(row, name) for row in budget.allowances} for name in tables
    }


@pytest.mark.skipif(not CASES.exists(), reason=f"there is no {CASES}")
@pytest.mark.parametrize("work_out", [by_the_spec, by_our_library])
def test_the_recorded_answers_of_vllm_agree(work_out):
    cases = [json.loads(line) for line in CASES.read_text().splitlines()]
    assert len(cases) == 400
    assert [c["id"] for c in cases if as_recorded(work_out(**c["input"])) != c["output"]] == []
