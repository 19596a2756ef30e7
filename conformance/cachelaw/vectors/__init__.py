"""Test vectors: short histories of a profile, with its answer beside each operation."""

import json
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from cachelaw.formats import codec
from cachelaw.formats.files import FORMAT, read_json
from cachelaw.formats.histories import decode_history
from cachelaw.vectors.choice import choose
from cachelaw_oracle import History, Step
from cachelaw_oracle.core.checker import Checker
from cachelaw_oracle.search.generator import generator_for
from cachelaw_spec import Contract, Profile
from cachelaw_spec.contract import operation_name
from cachelaw_spec.universal import universal_laws

CASES = Path(__file__).parent / "cases"
MIN_STEPS, MAX_STEPS = 150, 600
"""In one file. A contract that needs a longer search gets more, which its profiles share."""


def chosen_anew(contract: Contract, name: str) -> list[History]:
    """It takes some seconds, and another release of Hypothesis may choose others."""
    generator = generator_for(contract)
    steps_in_all = max(600, generator.standard_histories * generator.moves_per_history // 12)
    sharing = sum(not profile.is_variant for profile in contract.profiles.values())
    share = 0 if contract.profiles[name].is_variant else steps_in_all // max(2, sharing // 3)
    room = min(MAX_STEPS, max(MIN_STEPS, share))
    return sorted(choose(contract, name, room), key=lambda history: len(history.steps))


def shipped(contract: Contract, name: str) -> list[History]:
    """The operations that were chosen for this release, without their answers."""
    histories = []
    for case in read_json(CASES / contract.name / f"{name}.json")["cases"]:
        steps = [{"operation": step["operation"]} for step in case["steps"]]
        histories.append(decode_history({**case, "contract": contract.name, "steps": steps}))
    return histories


def vector_file(contract: Contract, name: str, chosen: list[History]) -> str:
    """These cases with the answers of one profile, a step to a line."""
    profile = contract.profiles[name]
    head = {
        "format": FORMAT,
        "contract": contract.name,
        "profile": name,
        "summary": profile.summary,
        "traits": codec.encode(profile.traits),
    }
    cases = []
    for number, history in enumerate(chosen, 1):
        case = _describe_case(contract, profile, history)
        steps = ",\n".join(f"  {_dump(step)}" for step in case.pop("steps"))
        cases.append(f'{_dump({"name": f"{name}-{number}", **case})[:-1]},"steps":[\n{steps}]}}')
    return f'{_dump(head)[:-1]},"cases":[\n' + ",\n".join(cases) + "]}\n"


def _describe_case(contract: Contract, profile: Profile, history: History) -> dict[str, Any]:
    """A case as the spec now has it, given only its configuration and operations."""
    checker = Checker(contract, profile.traits, None, history.config)
    state = profile.start(history.config)
    for operation in history.operations:
        if reason := checker.why_invalid(operation):
            raise ValueError(reason)
        state, observation = profile.step(state, operation)
        checker.observe(operation, observation)
    universal = {law.name for law in universal_laws(contract.name)}
    return {
        "needs": _needs(contract, profile.traits, checker.history),
        "laws": sorted(set(checker.exercised) - universal),
        "config": _without_defaults(history.config),
        "steps": [_encode_step(step) for step in checker.steps],
    }


def _needs(contract: Contract, traits: Any, history: History) -> list[str]:
    """The traits without which a caller could not make these calls."""
    needed = []
    for field in fields(traits):
        value = getattr(traits, field.name)
        if field.metadata.get("added") and value == field.default:
            continue  # A runner that does not know the trait would skip the case.
        if value is not False and value != (lesser := False if value is True else field.default):
            with suppress(ValueError):  # Other traits depend on this one.
                without = replace(traits, **{field.name: lesser})
                if not _is_valid(contract, without, history):
                    needed.append(field.name)
    return needed


def _is_valid(contract: Contract, traits: Any, history: History) -> bool:
    state = contract.start(history.config, traits)
    for step in history.steps:
        if contract.why_invalid(state, step.operation):
            return False
        state = contract.judge(state, step.operation, step.observation).state
    return True


def _encode_step(step: Step) -> dict[str, Any]:
    answer = codec.encode(step.observation)
    for field in fields(step.observation):
        if not field.compare or (field.metadata.get("optional") and answer[field.name] is None):
            del answer[field.name]
    operation = {"op": operation_name(type(step.operation)), **_without_defaults(step.operation)}
    return {"operation": operation, "observation": answer}


def _without_defaults(value: Any) -> Any:
    if is_dataclass(value):
        given = ((field, getattr(value, field.name)) for field in fields(value))
        return {
            f.name: _without_defaults(v) for f, v in given if f.default is MISSING or v != f.default
        }
    return list(map(_without_defaults, value)) if isinstance(value, tuple) else codec.encode(value)


def _dump(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
