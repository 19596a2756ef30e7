"""The shipped vectors, schemas and reference pages are those of the present spec."""

import pytest

import write_portable
from cachelaw.vectors import CASES, chosen_anew, shipped, vector_file
from cachelaw_spec import contracts
from inline import cachelaw
from support import ROOT

MEND = "run python scripts/write_portable.py"


@pytest.mark.parametrize("name", contracts())
def test_each_profile_has_vectors_with_the_specs_answers(name, tmp_path):
    contract = contracts()[name]
    assert contract.profiles
    assert all(shipped(contract, profile) for profile in contract.profiles)
    done = cachelaw("vectors", CASES, "--contract", name, "--check", cwd=tmp_path)
    assert done.returncode == 0, f"{done.output}{MEND} {name}"


def test_the_schemas_and_reference_pages_are_current():
    files = write_portable.references().items()
    stale = [path for path, text in files if not path.exists() or path.read_text() != text]
    assert stale == [], MEND


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=pytest.mark.thorough if n == "keys" else pytest.mark.long)
        for n in contracts()
    ],
)
def test_the_same_cases_are_chosen_again(name):
    contract = contracts()[name]
    for profile in contract.profiles:
        text = vector_file(contract, profile, chosen_anew(contract, profile))
        assert text == (CASES / name / f"{profile}.json").read_text(), f"{MEND} {name}"


@pytest.mark.thorough
def test_the_documented_share_of_wrong_caches_is_caught():
    assert write_portable.catch_table() in (ROOT / "docs/guides/vectors.md").read_text(), MEND
