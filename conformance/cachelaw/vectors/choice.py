"""Choosing a profile's cases.

Generated histories are the candidates. The beginning that shows the most new situations for its
length is taken, again and again, until the file is full.
"""

from collections.abc import Iterator
from dataclasses import MISSING, fields, replace
from typing import Any

from cachelaw.vectors.situations import Situation, add_rivals, situations_of
from cachelaw_oracle import History, Step, Subject, search
from cachelaw_spec import Contract, Profile

MAX_STEPS = 30


def choose(contract: Contract, name: str, room: int) -> list[History]:
    """Histories of `room` steps in all. Few features come first, so that any cache has cases."""
    profile = contract.profiles[name]
    rounds = list(_rounds(profile.traits))
    pools = [
        _generate(contract, profile, traits, round(room * share / 3)) for traits, share in rounds
    ]
    pools = _without_unheeded_fields(contract, profile, pools)
    seen: set[Situation] = set()
    chosen: list[History] = []
    left = 0
    for pool, (_, share) in zip(pools, rounds, strict=True):
        left += round(room * share)
        candidates = [(each, situations_of(contract, profile, each)) for each in pool]
        for candidate in candidates if pool is pools[0] else ():
            add_rivals(contract, *candidate)
        while candidates:
            worth, length, index = max(
                (*_best_beginning(steps[:left], seen), index)
                for index, (_, steps) in enumerate(candidates)
            )
            if not worth:
                break
            history, steps = candidates.pop(index)
            chosen.append(replace(history, steps=history.steps[:length]))
            seen.update(*steps[:length])
            left -= length
    return chosen


def _is_optional(traits: Any, feature: str) -> bool:
    """Another trait may need it."""
    try:
        replace(traits, **{feature: False})
    except ValueError:
        return False
    return True


def _rounds(traits: Any) -> Iterator[tuple[Any, float]]:
    """No optional feature, then each alone, then all: each with its share of the steps."""
    features = [
        each.name
        for each in fields(traits)
        if each.default is False and getattr(traits, each.name) and not each.metadata.get("duty")
    ]
    features = [name for name in features if _is_optional(traits, name)]
    if features:
        plain = dict.fromkeys(features, False)
        yield replace(traits, **plain), 0.3
        for feature in features:
            yield replace(traits, **plain | {feature: True}), min(0.15, 0.55 / len(features))
    yield traits, 0.7 - min(0.15 * len(features), 0.55) if features else 1


def _best_beginning(steps: list[set[Situation]], seen: set[Situation]) -> tuple[float, int]:
    """The most worth per step, and its length. A case's head costs as much as a few steps."""
    best, worth = (0.0, 0), 0
    new: set[Situation] = set()
    for length, situations in enumerate(steps, 1):
        worth += sum(each.worth for each in situations - seen - new)
        new |= situations
        best = max(best, (worth / (length + 3), length))
    return best


class _Recorder:
    """Keeps the beginning of each history, for as long as the profile binds."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.histories: list[tuple[Any, list[Step]]] = []

    def open(self, config: Any) -> None:
        self.state, self.binds = self.profile.start(config), True
        self.histories.append((config, []))

    def step(self, operation: Any, *, hurried: bool = False) -> Any:
        self.state, observation = self.profile.step(self.state, operation)
        steps = self.histories[-1][1]
        self.binds = self.binds and len(steps) < MAX_STEPS and self.profile.binds(self.state)
        if self.binds:
            steps.append(Step(operation, observation))
        return observation

    def restart(self) -> None:
        pass


def _generate(contract: Contract, profile: Profile, traits: Any, count: int) -> list[History]:
    recorder = _Recorder(profile)
    subject = Subject(contract, traits, None, recorder)
    search(subject, 0, "deep", watch=lambda tally: tally.histories >= count, shrinks=False)
    return [History(contract.name, config, tuple(steps)) for config, steps in recorder.histories]


def _without_unheeded_fields(
    contract: Contract, profile: Profile, pools: list[list[History]]
) -> list[list[History]]:
    """A hint that changes no answer of this profile would only make the cases longer."""
    for kind in contract.operations:
        for field in (each for each in reversed(fields(kind)) if each.default is not MISSING):
            try:
                pools = [
                    [_with(profile, each, kind, {field.name: field.default}) for each in pool]
                    for pool in pools
                ]
            except ValueError:
                continue
    return pools


def _with(profile: Profile, history: History, kind: type[Any], change: dict[str, Any]) -> History:
    """Raises ValueError if the change to each operation of this kind changes an answer."""
    state, steps = profile.start(history.config), []
    for step in history.steps:
        operation = step.operation
        operation = replace(operation, **change) if type(operation) is kind else operation
        state, observation = profile.step(state, operation)
        if observation != step.observation:
            raise ValueError
        steps.append(Step(operation, observation))
    return replace(history, steps=tuple(steps))
