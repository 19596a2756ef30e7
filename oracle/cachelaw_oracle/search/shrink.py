"""Shrinking a finding's history, as plain data, while its law and cause stay the same.

Hypothesis shrinks the random choices behind a history, and each choice here depends on all before
it. Editing the operations themselves is faster, and also reaches histories that end in a probe.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import Any

from cachelaw_oracle.core.checker import begin, perform
from cachelaw_oracle.core.history import Finding
from cachelaw_oracle.core.subject import Subject
from cachelaw_oracle.search.generator import Operations, generator_for

Candidate = tuple[Any, Operations]


def shrink(
    subject: Subject, finding: Finding, known_to_hang: Collection[str] = (), steps: float = math.inf
) -> Finding:
    """The smallest history found, in about so many steps, that shows the same law and cause."""
    generator = generator_for(subject.contract)
    passes = (_without_steps, generator.simplify, _with_simpler_fields)
    tried: set[Candidate] = {(finding.history.config, finding.history.operations)}

    def improve(best: Finding, candidates: Iterator[Candidate]) -> Finding | None:
        nonlocal steps
        for candidate in _affordable(subject, best, candidates):
            if steps <= 0 or len(tried) >= generator.shrink_replays:
                break
            if candidate not in tried:
                tried.add(candidate)
                config, operations = candidate
                checker = perform(subject, begin(subject, config), operations, known_to_hang)
                steps -= len(checker.steps)
                better = checker.findings.get(best.identity)
                if better and better.history != best.history:
                    return better
        return None

    settled = False
    while not settled:
        settled = True
        for propose in passes:
            while better := improve(
                finding, iter(propose(finding.history.config, finding.history.operations))
            ):
                finding, settled = better, False
    return finding


def simpler_fault(subject: Subject, finding: Finding) -> Finding | None:
    """A finding with only some of this one's parts, if its history shows one when simplified.

    Two faults can meet in one step, and that is not a third. One fault that needs two parts, such
    as a field taken for another, vanishes when either is removed.
    """
    parts, history = finding.violation.parts, finding.history
    if len(parts) > 1:
        simplify = generator_for(subject.contract).simplify
        candidates = simplify(history.config, history.operations)
        for config, operations in _affordable(subject, finding, candidates):
            for other in perform(subject, begin(subject, config), operations).findings.values():
                last = len(other.history.steps) == len(operations)
                if last and other.violation.parts and other.violation.parts < parts:
                    return other
    return None


def _affordable(
    subject: Subject, finding: Finding, candidates: Iterable[Candidate]
) -> Iterator[Candidate]:
    generator = generator_for(subject.contract)
    is_cheap = generator.histories_per_config(subject.traits) == 1
    for config, operations in candidates:
        is_same = config == finding.history.config
        if is_same or (is_cheap and _can_start(subject, config, operations)):
            yield config, operations


def _can_start(subject: Subject, config: Any, operations: Iterable[Any]) -> bool:
    """Nothing is valid under settings that the traits rule out, and an engine may fail to open."""
    state = subject.contract.start(config, subject.traits)
    is_valid = any(subject.contract.why_invalid(state, each) is None for each in operations)
    return is_valid and generator_for(subject.contract).opens(subject.traits, config)


def _without_steps(config: Any, operations: Operations) -> Iterator[Candidate]:
    """Cut runs of steps, long ones first, and then any two of a short history.

    A wait at the end is left whole: the finding ends it as soon as it can.
    """
    count = len(operations)
    while count > 1 and operations[count - 2] == operations[-1]:
        count -= 1
    for run in sorted({count // 2, count // 4, count // 8, 3, 2, 1} - {0}, reverse=True):
        for start in range(0, count - run, run if run > 3 else 1):
            yield config, operations[:start] + operations[start + run :]
    for second in range(count - 1 if count <= 16 else 0):
        for first in range(second):
            yield config, tuple(o for i, o in enumerate(operations) if i not in (first, second))


def _with_simpler_fields(config: Any, operations: Operations) -> Iterator[Candidate]:
    for simpler in _simpler(config):
        yield simpler, operations
    for index, operation in enumerate(operations):
        for simpler in _simpler(operation):
            yield config, (*operations[:index], simpler, *operations[index + 1 :])


def _simpler(value: Any) -> Iterator[Any]:
    """Values of the same type, one small change nearer to the plainest."""
    if is_dataclass(value) and not isinstance(value, type):
        for field in fields(value):
            current = getattr(value, field.name)
            if current == field.default:
                continue
            defaults = () if field.default is MISSING else (field.default,)
            for simpler in (*defaults, *_simpler(current)):
                try:
                    yield replace(value, **{field.name: simpler})
                except ValueError:
                    continue
    elif isinstance(value, tuple):
        for index in reversed(range(len(value))):
            yield value[:index]
        for index, item in enumerate(value):
            yield value[:index] + value[index + 1 :]
            for simpler in _simpler(item):
                yield (*value[:index], simpler, *value[index + 1 :])
    elif isinstance(value, int) and not isinstance(value, bool):
        yield from (n for n in sorted({0, 1, 2, value // 2, value - 1}) if 0 <= n < value)
