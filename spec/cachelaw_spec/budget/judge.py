"""The judge. `cachelaw verify` runs this very code on symbolic integers."""

from typing import NamedTuple

from cachelaw_spec.budget import allowances, model, refusals, reset
from cachelaw_spec.budget.operations import Build, Built, Config, Emptied, ResetCache, Traits
from cachelaw_spec.contract import Evidence, Judgement, Violation, judgement


class State(NamedTuple):
    config: Config
    traits: Traits
    has_budget: bool = False
    """Whether the latest `build` gave one."""


def judge(state: State, operation: Build | ResetCache, observation: Built | Emptied) -> Judgement:
    if isinstance(operation, Build) and isinstance(observation, Built):
        evidence = _check_build(state.traits, operation, observation)
        return judgement(state._replace(has_budget=observation.budget is not None), evidence)
    return judgement(state, [reset.check_reset(observation)])


def _check_build(traits: Traits, build: Build, built: Built) -> Evidence:
    """First whether there should be a budget, then its sizes, and then each modality's counts."""
    settings, budget = build.settings, built.budget
    counted = model.needing_room(build, traits)
    largest = max((tokens for _, tokens in counted), default=0)
    fault = refusals.why_impossible(settings, largest)
    yield from refusals.check_refusal(fault, built)
    if fault or not budget:
        return
    yield (table := model.check_table(counted, budget))
    if isinstance(table, Violation):
        return  # All else follows from the counts, and would be the same fault told again.
    yield from model.check_sizes(settings, counted, largest, budget)
    limits = {modality.name: modality.limit for modality in build.modalities}
    for row in sorted(budget.allowances, key=lambda row: row.modality):
        limit = limits[row.modality]
        yield from allowances.check_allowance(settings, budget.encoder_budget, limit, row)
    yield allowances.check_largest(budget)
