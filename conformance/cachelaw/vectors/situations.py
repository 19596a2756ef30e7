"""What tells one step from another when vectors are chosen, in terms that fit any contract."""

from collections.abc import Iterator, Sized
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import Any, NamedTuple

from cachelaw_oracle import History, Step
from cachelaw_oracle.core.checker import Checker
from cachelaw_spec import Contract, Profile

Values = dict[str, tuple[Any, ...]]
"""A value's leaves that are not at their default, by path."""


class Situation(NamedTuple):
    worth: int
    signs: tuple[Any, ...]


def situations_of(contract: Contract, profile: Profile, history: History) -> list[set[Situation]]:
    """Those of each step of the profile's history, up to the first that is not valid."""
    state, model = contract.start(history.config, profile.traits), profile.start(history.config)
    used, result = frozenset(_leaves(history.config)), []
    earlier: list[tuple[Step, Values]] = []
    for step in history.steps:
        if contract.why_invalid(state, step.operation):
            break
        values, kind = _leaves(step.operation), type(step.operation)
        answer = _shape(step.observation, earlier[-1][0].observation if earlier else None)
        found = {Situation(1, (kind, path, answer)) for path in (*values, *used)}
        found |= {Situation(1, (kind, answer, *signs)) for signs in _echoes(values, earlier)}
        for variant, difference in _variants(step, values, earlier):
            if not contract.why_invalid(state, variant):
                decided = _differences(profile.step(model, variant)[1], step.observation)
                found.add(
                    Situation(16 // len(difference) if decided else 1, (kind, difference, decided))
                )
        state, _, laws = contract.judge(state, step.operation, step.observation)
        model, _ = profile.step(model, step.operation)
        found |= {Situation(40, (law.name,)) for law in laws}
        found |= {Situation(3, (law.name, kind, answer)) for law in laws}
        result.append(found)
        earlier.append((step, values))
    return result


def add_rivals(contract: Contract, history: History, situations: list[set[Situation]]) -> None:
    """Mark the step at which each other profile first answers otherwise."""
    for name, rival in contract.profiles.items():
        checker = Checker(contract, rival.traits, rival, history.config)
        for step, found in zip(history.steps, situations, strict=False):
            if checker.why_invalid(step.operation):
                break
            if checker.observe(step.operation, step.observation):
                found.add(Situation(40, ("unlike", name)))
                break


def _echoes(values: Values, earlier: list[tuple[Step, Values]]) -> Iterator[tuple[Any, ...]]:
    """What was last done at all, and last done to the same key, request or actor."""
    yield tuple(type(other.operation) for other, _ in earlier[-1:])
    for path, value in values.items():
        if isinstance(value[0], str):
            same = [type(other.operation) for other, theirs in earlier if theirs.get(path) == value]
            yield path, *same[-2:]


def _variants(
    step: Step, values: Values, earlier: list[tuple[Step, Values]]
) -> Iterator[tuple[Any, frozenset[tuple[Any, ...]]]]:
    """Earlier operations that are nearly this one, under its name, and how they differ from it."""
    ours = step.operation
    name = {each.name: getattr(ours, each.name) for each in fields(ours)[:1]}
    name = {key: value for key, value in name.items() if isinstance(value, str)}
    for other, theirs in earlier:
        if type(other.operation) is type(ours):
            paths = {p for p in {*values, *theirs} if values.get(p) != theirs.get(p)}
            paths -= {f".{key}" for key in name}
            if 1 <= len(paths) <= 2:
                signs = frozenset((p, *_likeness(values.get(p), theirs.get(p))) for p in paths)
                yield replace(other.operation, **name), signs


def _differences(one: Any, other: Any) -> frozenset[str]:
    ours, theirs = _leaves(one), _leaves(other)
    return frozenset(path for path in {*ours, *theirs} if ours.get(path) != theirs.get(path))


def _likeness(one: tuple[Any, ...] | None, other: tuple[Any, ...] | None) -> tuple[bool, ...]:
    """Whether two texts or lists are as long, begin alike and end alike."""
    match one, other:
        case [str() | tuple() as first], [str() | tuple() as second]:
            return len(first) == len(second), first[:1] == second[:1], first[-1:] == second[-1:]
    return (None in (one, other),)


def _leaves(value: Any, path: str = "") -> Values:
    leaves: Values = {}
    if is_dataclass(value):
        for field in fields(value):
            item = getattr(value, field.name)
            if field.default is MISSING or item != field.default:
                leaves |= _leaves(item, f"{path}.{field.name}")
    elif isinstance(value, tuple) and value and is_dataclass(value[0]):
        for item in value:
            for name, leaf in _leaves(item, path).items():
                leaves[name] = leaves.get(name, ()) + leaf
    else:
        leaves[path] = (value,)
    return leaves


def _shape(observation: Any, before: Any) -> frozenset[tuple[str, int]]:
    """Which parts of an answer are set, and whether its collections grew, shrank or changed."""
    signs = {(path, 0) for path, leaf in _leaves(observation).items() if any(leaf)}
    for field in fields(observation):
        now, then = getattr(observation, field.name), getattr(before, field.name, None)
        if isinstance(now, frozenset | dict) and isinstance(then, Sized) and now != then:
            signs.add((field.name, max(-2, min(1, len(now) - len(then)))))
    return frozenset(signs)
