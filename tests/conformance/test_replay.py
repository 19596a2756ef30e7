"""History files, and `cachelaw replay`."""

import json

import pytest

from cachelaw.errors import InputError
from cachelaw.formats.histories import encode_history, load_history
from cachelaw_oracle import History, Step
from cachelaw_spec import prefix
from cachelaw_spec.universal import Crashed, Hung, Raised
from inline import cachelaw
from support import ROOT, unruly

SAVED = ROOT / "tests" / "data" / "format-1" / "lora.json"
ADMIT = {"op": "admit", "request": "a", "prompt": {"tokens": [1, 2, 3]}}


def write(folder, *operations, **changes):
    config = {"block_size": 2, "num_blocks": 4}
    steps = [{"operation": operation} for operation in operations]
    data = {"format": 1, "contract": "prefix", "config": config, "steps": steps} | changes
    (folder / "history.json").write_text(json.dumps(data))
    return folder / "history.json"


@pytest.mark.parametrize(
    "observation",
    [None, Hung(), Crashed("how"), Raised("KeyError", "k"), prefix.Outcome(tables={"é": (1, 2)})],
)
def test_a_history_survives_its_file(tmp_path, observation):
    prompt = prefix.Prompt((0, 1), "s", prefix.Lora("n", 1, "p"), (prefix.Media("m", 0, 1),))
    history = History(
        "prefix", prefix.Config(2, 4), (Step(prefix.Admit("é", prompt), observation),)
    )
    (tmp_path / "h.json").write_text(json.dumps(encode_history(history, "subject")))
    assert load_history(tmp_path / "h.json") == (history, "subject")


def test_a_fixed_engine_passes_and_the_difference_is_shown(tmp_path):
    assert cachelaw("replay", SAVED, unruly("lora_fault"), cwd=tmp_path).returncode == 1
    done = cachelaw("replay", SAVED, cwd=tmp_path)
    assert done.returncode == 0
    assert "recorded hit_tokens=1" in done.stdout


def test_a_history_can_be_written_by_hand(tmp_path):
    path = write(tmp_path, ADMIT, {"op": "commit"}, ADMIT | {"request": "b"})
    done = cachelaw("replay", path, cwd=tmp_path)
    assert done.returncode == 0
    assert "-> hit_tokens=2 tables={a: [1 2], b: [1 3]} free_blocks=1" in done.stdout


def test_an_invalid_step_is_not_a_pass(tmp_path):
    done = cachelaw(
        "replay", write(tmp_path, ADMIT, {"op": "release", "request": "b"}), cwd=tmp_path
    )
    assert done.returncode == 2
    assert "step 2 is not valid: there is no request 'b'" in done.stderr


@pytest.mark.parametrize(
    ("operations", "changes", "words"),
    [
        ([{"op": "admitt"}], {}, "step 1: `op` is 'admitt'"),
        ([ADMIT, ADMIT | {"prompt": {"tokens": [1], "slat": "x"}}], {}, "step 2: .* field `slat`"),
        ([ADMIT | {"prompt": {"tokens": ["1"]}}], {}, r"Expected `int`.*prompt.tokens\[0\]"),
        ([ADMIT], {"config": {"block_size": 16, "num_blocks": 10**9}}, "config: a pool holds"),
        ([ADMIT], {"contract": "prefx"}, "no contract 'prefx'"),
        ([ADMIT], {"format": 2}, "has format 2"),
        ([ADMIT], {"results": []}, "is a report"),
        ([], {}, "from 1 to 10000 steps"),
        ([{"op": "commit"}] * 10_001, {}, "from 1 to 10000 steps"),
    ],
)
def test_a_bad_history_is_refused_with_the_cause(tmp_path, operations, changes, words):
    with pytest.raises(InputError, match=words):
        load_history(write(tmp_path, *operations, **changes))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"[1, 2]", "is not a history"),
        (b'{"format": 1,\n"a": }', "line 2"),
        (b'{"format": 1, "format": 1}', "stands twice"),
        (b'\n{"\xe9": 1}', "line 2: the text is not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * (16 * 2**20 + 1), "limit of 16 MiB"),
    ],
    ids=lambda value: repr(value[:16]),
)
def test_a_file_that_is_no_history_is_refused_with_the_cause(tmp_path, content, words):
    (tmp_path / "h.json").write_bytes(content)
    with pytest.raises(InputError, match=words):
        load_history(tmp_path / "h.json")
