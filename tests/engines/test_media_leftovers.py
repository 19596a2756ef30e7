"""What the media adapters start is gone when their worker is killed."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from cachelaw.adapters.blame import raised_by_engine
from cachelaw.engines.vllm_bridge.processes import Remote
from cachelaw_impl.media import Sender
from support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it looks into /dev/shm")

WORKER = """
import runpy, sys
from multiprocessing.shared_memory import SharedMemory
from cachelaw.engines.vllm_bridge.processes import Remote

segment = SharedMemory(runpy.run_path(sys.argv[1])["segment_name"](), create=True, size=1)
remote = Remote(dict)
remote.call("clear")
print(segment.name, flush=True)
sys.stdin.read()
"""


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["alone", "with its group"])
def test_a_killed_worker_leaves_no_segment_and_no_process(kill):
    segments = ROOT / "conformance" / "cachelaw" / "engines" / "vllm" / "media_segments.py"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-c", WORKER, segments]
    with subprocess.Popen(command, start_new_session=True, text=True, **pipes) as worker:
        segment = Path("/dev/shm", worker.stdout.readline().strip())
        children = psutil.Process(worker.pid).children(recursive=True)
        assert segment.is_file()
        assert len(children) >= 2
        kill(worker.pid, signal.SIGKILL)
    deadline = time.monotonic() + 60
    while any(map(is_running, children)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not any(map(is_running, children))
    assert not segment.exists()


def test_a_remote_fault_keeps_its_blame():
    remote = Remote(lambda: type("End", (), {"open": staticmethod(Sender)})())
    try:
        with pytest.raises(Exception, match="capacity must be at least 1") as engines:
            remote.call("open", 0)
        with pytest.raises(RuntimeError, match="AttributeError") as adapters:
            remote.call("absent")
    finally:
        os.kill(remote.pid, signal.SIGKILL)
    with pytest.raises(Exception, match="ended during open") as death:
        remote.call("open", 1)
    os.waitpid(remote.pid, 0)
    caught = [each.value.with_traceback(None) for each in (engines, adapters, death)]
    assert [(type(error).__name__, raised_by_engine(error, None)) for error in caught] == [
        ("ValueError", True),
        ("RuntimeError", False),
        ("ProcessDied", True),
    ]
