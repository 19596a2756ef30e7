"""`cachelaw budget`, the proofs of `cachelaw verify`, and what the manual says of them."""

import json
import re
import sys

import pytest
from click.testing import CliRunner

from cachelaw.cli import main
from cachelaw_oracle.contracts.budget.theorems import BUILD_LAWS
from cachelaw_spec import Violation
from cachelaw_spec.budget import Build, Modality, Settings
from cachelaw_spec.budget.false_claims import FALSE_OF_ONE, FALSE_OF_TWO, check_claim
from cachelaw_spec.budget.profiles import answer
from support import ROOT

PAGE = (ROOT / "docs/contracts/budget.md").read_text()
PLAIN = "budget --max-model-len 100 --max-num-seqs 4 --max-num-batched-tokens 200"


def run(command, *more):
    return CliRunner().invoke(main, [*command.split(), *map(str, more)], catch_exceptions=False)


def test_the_documented_table_is_what_is_printed():
    command, *lines = re.search(r"```console\n\$ cachelaw (.*?)```", PAGE, re.S)[1].splitlines()
    assert [line.rstrip() for line in run(command).output.splitlines()] == lines


def test_the_json_has_the_table_and_what_binds(tmp_path):
    modalities = "--modality image 9 60 --modality video 0 300 --modality audio 1 0"
    flags = "--accepts-embeddings video --no-chunked-prefill --json"
    assert run(f"{PLAIN} {modalities} {flags}", tmp_path / "b.json").exit_code == 0
    report = json.loads((tmp_path / "b.json").read_text())
    assert (report["format"], report["encoder_budget"]) == (1, 300)
    assert list(report["modalities"]) == ["audio", "image"]
    assert report["modalities"]["image"] == {
        "tokens_per_item": 60,
        "items_per_prompt": 1,
        "items_per_batch": 3,
        "prompt_bound_by": ["max_model_len"],
        "batch_bound_by": ["max_num_batched_tokens"],
    }


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        ("--modality image 0 5", 0, "nothing is encoded"),
        ("--modality [red]x 1 101", 0, "largest [red]x item exceeds max_model_len"),
        ("--max-num-seqs 0", 2, "max_num_seqs must be at least 1"),
        ("--max-model-len many", 2, "--max-model-len"),
        ("--max-model-len 201 --no-chunked-prefill", 2, "at least max_model_len (201)"),
        ("--modality image 1 201 --no-chunked-mm-input", 2, "tokens per item of image (201)"),
        ("--modality image 0 -5", 2, "tokens per item of image"),
        ("--modality image 1 1 --modality image 2 2", 2, "'image' is given twice"),
        ("--accepts-embeddings video", 2, "'video'"),
        ("--json /", 2, "error"),
    ],
)
def test_an_odd_configuration_is_explained(flags, status, said):
    done = run(f"{PLAIN} {flags}")
    assert done.exit_code == status
    assert said in " ".join(done.output.split())


@pytest.mark.parametrize("claim", FALSE_OF_ONE + FALSE_OF_TWO, ids=lambda claim: claim.name)
def test_a_documented_counterexample_is_one(claim):
    *limits, chunked, tokens, prompt, batch = re.search(rf"\| `{claim.name}`.*", PAGE)[0].split(
        " | "
    )[1:8]
    modalities = (Modality(f"m{i}", 9, int(t)) for i, t in enumerate(tokens.split(",")))
    build = Build(Settings(*map(int, limits), chunked == "yes"), tuple(modalities))
    budget = answer(build).budget
    assert ", ".join(str(row.items_per_prompt) for row in budget.allowances) == prompt
    assert ", ".join(str(row.items_per_batch) for row in budget.allowances) == batch
    assert any(isinstance(item, Violation) for item in check_claim(claim, build.settings, budget))


def statuses(path):
    theorems = json.loads(path.read_text())["theorems"]
    return {t["theorem"]: {name: c["status"] for name, c in t["claims"].items()} for t in theorems}


@pytest.mark.thorough
def test_verify_proves_the_laws_and_refutes_the_false_claims(tmp_path):
    done = run(
        "verify --scope one-modality --scope myths-of-one --scope myths-of-two --json",
        tmp_path / "v.json",
    )
    assert done.exit_code == 0
    proved = {law.name: "proved" for law in BUILD_LAWS}
    assert statuses(tmp_path / "v.json") == {
        "one-modality": proved,
        "myths-of-one": {claim.name: "refuted" for claim in FALSE_OF_ONE},
        "myths-of-two": {claim.name: "refuted" for claim in FALSE_OF_TWO},
    }
    assert done.output.count("FALSE, as expected") == 5
    assert f"the {len(proved)} laws" in PAGE


def test_without_the_solver_nothing_is_proved(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    done = run("verify --scope one-modality --json", tmp_path / "v.json")
    assert done.exit_code == 3
    assert "pip install 'cachelaw[prove]'" in done.output
    assert set(statuses(tmp_path / "v.json")["one-modality"].values()) == {"unproved"}
