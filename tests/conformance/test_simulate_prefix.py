"""`cachelaw simulate prefix`."""

import json
import sys

import pytest

from support import ROOT, cachelaw

CONVERSATION = ROOT.parent / "shared" / "data" / "mooncake-conversation.jsonl"
REQUESTS = [(700, [1, 2]), (600, [1, 2]), (1024, [7, 8]), (1100, [1, 2, 3]), (5000, range(20, 30))]


def simulate(folder, trace, *flags):
    done = cachelaw("simulate", "prefix", trace, "--json", "runs.json", *flags, cwd=folder)
    if done.returncode == 0:
        done.runs = json.loads((folder / "runs.json").read_text())["runs"]
    return done


def write(folder, requests):
    lines = (json.dumps({"input_length": n, "hash_ids": list(ids)}) for n, ids in requests)
    (folder / "trace.jsonl").write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    return "trace.jsonl"


@pytest.mark.skipif(not CONVERSATION.exists(), reason="the Mooncake trace is not beside the clone")
@pytest.mark.thorough
def test_hits_on_the_conversation_trace_are_vllms(tmp_path):
    sizes = ("--blocks", 65_535, "--blocks", 262_143, "--blocks", 1_048_575)
    done = simulate(tmp_path, CONVERSATION, "--requests", 3000, *sizes)
    assert [run["hit_tokens"] for run in done.runs] == [2_050_624, 7_446_656, 12_660_704]


def test_a_small_trace_by_hand(tmp_path):
    flags = ("--block-size", 100, "--blocks", 1000, "--blocks", 12, "--plot", "hits.svg")
    done = simulate(tmp_path, write(tmp_path, REQUESTS), *flags)
    # The second request hits 500 and the fourth 700, or 100 once the third has taken 11 of 12.
    assert [(run["blocks"], run["hit_tokens"], run["too_long"]) for run in done.runs] == [
        (12, 600, 1),
        (1000, 1200, 0),
    ]
    assert {run["prompt_tokens"] for run in done.runs} == {8424}
    assert done.stdout.count("1,200") == 2  # The ceiling, worked out on its own, agrees.
    assert "<svg" in (tmp_path / "hits.svg").read_text()


@pytest.mark.parametrize(
    ("requests", "words"),
    [
        ([(10, [1]), (600, [1])], "line 3: an input_length of 600 takes 2 hash_ids"),
        ([(0, [])], "line 1: not a Mooncake request"),
        ([], "is empty"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(tmp_path, requests, words):
    done = simulate(tmp_path, write(tmp_path, requests), "--blocks", 10)
    assert (done.returncode, words in done.stderr) == (2, True)


PEAK = """
import sys
from cachelaw.cli import main
main(sys.argv[1:], standalone_mode=False)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.thorough
def test_memory_does_not_grow_with_the_trace(tmp_path):
    def peak_kib(count):
        """No id recurs. Half are small numbers and half are text."""
        ids = (
            [*range(20 * n, 20 * n + 20), *(f"{n}.{k}" for k in range(20))] for n in range(count)
        )
        trace = write(tmp_path, ((40 * 512, each) for each in ids))
        arguments = ("simulate", "prefix", trace, "--blocks", 4096, "--block-size", 128)
        done = cachelaw(*arguments, cwd=tmp_path, program=(sys.executable, "-c", PEAK))
        return int(done.stdout.split()[-1])

    assert peak_kib(10_000) < peak_kib(1_000) + 8 * 1024
