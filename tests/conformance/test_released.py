"""What a program written against the released version relies on. Its records never change."""

import json
from dataclasses import replace

import pytest

import surface
from cachelaw.formats import codec
from cachelaw.formats.histories import decode_history
from cachelaw_oracle import check_history
from cachelaw_spec import contracts
from support import ROOT

RECORDS = ROOT / "tests" / "data" / "released"
RELEASED = json.loads((RECORDS / "surface.json").read_text())
FINDINGS = [json.loads(line) for line in (RECORDS / "findings.jsonl").read_text().splitlines()]


def breaks_a_call(released, current):
    """Why a call that was valid is no longer, or means something else. None if all still fit."""
    for place, parameter in enumerate(released):
        name, kind, *default = parameter.split(" ", 2)
        same = [each for each in current if each.split(" ")[0] == name]
        if not same:
            return f"{name} is gone"
        _, current_kind, *current_default = same[0].split(" ", 2)
        if kind != "KEYWORD_ONLY" and (current.index(same[0]), current_kind) != (place, kind):
            return f"{name} has moved"
        if default and default != current_default:
            return f"{name} has another default"
    names = {each.split(" ")[0] for each in released}
    added = [each.split(" ", 2) for each in current if each.split(" ")[0] not in names]
    required = [name for name, kind, *default in added if not default and "VAR_" not in kind]
    return f"{required[0]} is new and required" if required else None


@pytest.mark.parametrize(
    "current",
    [
        ["b POSITIONAL_OR_KEYWORD 1"],
        ["b POSITIONAL_OR_KEYWORD 1", "a POSITIONAL_OR_KEYWORD"],
        ["a POSITIONAL_OR_KEYWORD", "b POSITIONAL_OR_KEYWORD 2"],
        ["a POSITIONAL_OR_KEYWORD", "b POSITIONAL_OR_KEYWORD 1", "c KEYWORD_ONLY"],
    ],
)
def test_a_changed_call_is_noticed(current):
    assert breaks_a_call(["a POSITIONAL_OR_KEYWORD", "b POSITIONAL_OR_KEYWORD 1"], current)


def test_each_name_takes_the_calls_that_it_took():
    broken = {}
    for path, members in RELEASED["names"].items():
        current = surface.describe(surface.lookup(path))
        for member, released in members.items():
            if member not in current:
                broken[path, member] = "it is gone"
            elif released is not None and (why := breaks_a_call(released, current[member])):
                broken[path, member] = why
    assert broken == {}


def test_a_renamed_field_answers_to_its_released_name():
    contract = replace(contracts()["keys"], objection=print)
    assert contract.objection is contract.why_invalid is print


def test_each_command_has_its_flags():
    current = surface.flags()
    for command, flags in RELEASED["flags"].items():
        assert set(flags) <= set(current[command]), command


def test_each_law_and_profile_has_its_name():
    levels = {law.name: law.level for contract in contracts().values() for law in contract.laws}
    assert RELEASED["laws"].items() <= levels.items()
    for name, profiles in RELEASED["profiles"].items():
        assert set(profiles) <= set(contracts()[name].profiles)


@pytest.mark.parametrize("record", FINDINGS, ids=lambda record: record["cache"])
def test_a_wrong_caches_history_has_the_laws_and_causes_that_it_had(record):
    history = decode_history(record["history"])
    contract = contracts()[history.contract]
    traits = codec.decode(record["traits"], contract.traits)
    findings = check_history(contract, traits, history, contract.profiles.get(record["profile"]))
    assert record["findings"]
    assert set(map(tuple, record["findings"])) <= {finding.identity for finding in findings}
