"""The guide to checking a whole engine, and its example."""

import re
import runpy

import pytest
import torch

import inline
from support import ROOT, check

GUIDE = (ROOT / "docs/guides/whole-engine.md").read_text()
EXAMPLE = ROOT / "examples/small_engine"
ADAPTERS = (f"{EXAMPLE / 'whole.py'}:adapter", f"{EXAMPLE / 'plans.py'}:adapter")


def test_the_guide_shows_its_files_whole_and_each_has_under_sixty_lines():
    shown = re.findall(r"<!-- file: (\S+) -->\n```python\n(.*?)```", GUIDE, re.DOTALL)
    assert [(ROOT / path).read_text() for path, _ in shown] == [text for _, text in shown]
    assert [len(text.splitlines()) < 60 for _, text in shown] == [True, True]


def test_the_smallest_engine_passes(tmp_path):
    source = f"{ROOT / 'examples/smallest_engine.py'}:adapter"
    done = inline.check(source, "--in-process", cwd=tmp_path, histories=5)
    assert (done.returncode, done.results["engine.answer-is-exact"]["verdict"]) == (0, "pass")


@pytest.mark.thorough
def test_the_guides_fault_gives_the_guides_finding(tmp_path):
    right, wrong = re.search("replace `(.*?)` by `(.*?)`", GUIDE).groups()
    source = (ROOT / "examples/smallest_engine.py").read_text()
    (tmp_path / "engine_adapter.py").write_text(source.replace(right, wrong))
    done = check("engine_adapter.py:adapter", cwd=tmp_path)
    lines = re.search(r"```text\n(.*?)```", GUIDE, re.DOTALL)[1].splitlines()
    assert (done.returncode, lines[0] in done.stdout) == (1, True)
    assert re.search(r"at position \d+, layer 0 read the KV of r\d+'s position", done.stdout)


@pytest.mark.parametrize(
    "effort",
    [
        pytest.param("quick", marks=pytest.mark.thorough),
        pytest.param("standard", marks=pytest.mark.long),
    ],
)
def test_an_engine_with_no_reset_or_abort_exits_0_from_both_contracts(tmp_path, effort):
    done = check(*ADAPTERS, "--effort", effort, cwd=tmp_path)
    assert done.returncode == 0, done.output
    for law in ("engine.hit-is-earned", "engine.answer-is-exact", "scheduler.hit-is-computed"):
        assert done.results[law]["verdict"] == "pass"


def test_the_small_engine_answers_alike_with_its_own_model_alone_and_in_a_crowd():
    small = runpy.run_path(str(EXAMPLE / "small_engine.py"))
    torch.manual_seed(0)
    model, prompts = small["Transformer"]().eval(), [[*range(10, 19), n] for n in range(4)]
    alone = [small["Engine"](model).generate([prompt], 8)[0] for prompt in prompts]
    assert small["Engine"](model, num_blocks=7).generate(prompts, 8) == alone
    assert len(set(map(tuple, alone))) > 1
