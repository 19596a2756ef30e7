"""On a host with a GPU, nothing fails for its driver, and nothing takes the GPU unasked."""

import subprocess
import sys

import pytest

from scoreboard.catalogue import CURRENT
from support import ROOT, program

SCRIPTS = [*ROOT.glob("examples/findings/*.py"), ROOT / "examples" / "vllm_bridge.py"]
WITH_TORCH = [name for name in CURRENT if name != "mlx_lm"]
TOOK_THE_GPU = 9
BESIDE_A_GPU = f"""
import os, sys, torch
from cachelaw.wire.client import connect
from cachelaw_oracle import search

def is_visible():
    return os.environ.get("CUDA_VISIBLE_DEVICES") != ""

torch.cuda.is_available = torch.cuda.device_count = is_visible
torch.cuda._lazy_init = lambda: os._exit({TOOK_THE_GPU})
with connect(sys.argv[1], in_process=True) as subjects:
    for each in {{each.subject.contract.name: each for each in subjects}}.values():
        search(each.subject, watch=lambda tally: tally.steps > 0, shrinks=False)
"""
"""Runs a history of each of an engine's contracts, while torch pretends to have a GPU."""


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.engine
def test_vllm_left_alone_believes_the_mock_driver():
    done = run(*program("vllm", CURRENT["vllm"], "python"), "-c", "import vllm.v1.request")
    assert "No module named 'vllm._C" in done.stderr


@pytest.mark.engine
@pytest.mark.parametrize(
    "engine",
    [pytest.param(name, marks=[pytest.mark.long] * (name == "sglang")) for name in WITH_TORCH],
)
def test_an_engine_stays_off_the_gpu(engine):
    done = run(*program(engine, CURRENT[engine], "python"), "-c", BESIDE_A_GPU, engine)
    assert done.returncode == 0, done.stderr


@pytest.mark.thorough
@pytest.mark.parametrize(("device", "status"), [("", 0), ("cuda", TOOK_THE_GPU)])
def test_our_tensors_take_the_gpu_only_when_asked(monkeypatch, device, status):
    monkeypatch.setenv("CACHELAW_DEVICE", device)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    done = run(sys.executable, "-c", BESIDE_A_GPU, "reference_torch")
    assert done.returncode == status, done.stderr


@pytest.mark.engine
def test_the_library_leaves_a_server_its_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.delenv("LD_LIBRARY_PATH")
    code = "import os, cachelaw_impl.media.vllm; print(os.environ['CUDA_VISIBLE_DEVICES'])"
    assert run(*program("vllm", CURRENT["vllm"], "python"), "-c", code).stdout.endswith("3\n")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_script_hides_the_gpus_unless_it_loads_no_more_than_an_evictor(script):
    ways = ['["CUDA_VISIBLE_DEVICES"] = ', "default_device(mx.cpu)"]
    ways += [f"from {name} import" for name in ("vllm_scheduler", "vllm_core_loop", "sglang_loop")]
    assert any(way in script.read_text() for way in ways) != (script.name == "vllm_evictors.py")
