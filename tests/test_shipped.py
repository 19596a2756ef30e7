"""The shipped vectors, schemas and reference pages are those of the present spec."""

import json

import pytest

import write_portable
from cachelaw import codec
from cachelaw.vectors import describe_case
from cachelaw_spec import contracts
from inline import cachelaw
from support import ROOT
from vector_runs import VECTORS, cases_in

MEND = "run python scripts/write_portable.py"


@pytest.mark.parametrize("name", contracts())
def test_each_profile_has_vectors_with_the_specs_answers(name):
    contract, mend = contracts()[name], f"{MEND} {name}"
    assert contract.profiles
    assert {path.stem for path in (VECTORS / name).iterdir()} == set(contract.profiles), mend
    for profile_name, profile in contract.profiles.items():
        path = VECTORS / name / f"{profile_name}.json"
        head = json.loads(path.read_text())
        assert head["cases"]
        assert head["traits"] == json.loads(json.dumps(codec.encode(profile.traits))), mend
        assert head["summary"] == profile.summary, mend
        for case, history in cases_in(path):
            fresh = {"name": case["name"], **describe_case(contract, profile, history)}
            assert case == json.loads(json.dumps(fresh)), mend


def test_the_schemas_and_reference_pages_are_current():
    files = write_portable.references().items()
    stale = [path for path, text in files if not path.exists() or path.read_text() != text]
    assert stale == [], MEND


@pytest.mark.long
def test_the_same_cases_are_chosen_again(tmp_path):
    done = cachelaw("vectors", VECTORS, "--check", cwd=tmp_path)
    assert done.returncode == 0, done.output


@pytest.mark.long
def test_the_documented_share_of_wrong_caches_is_caught():
    assert write_portable.catch_table() in (ROOT / "docs" / "vectors.md").read_text(), MEND
