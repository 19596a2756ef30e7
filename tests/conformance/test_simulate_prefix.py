"""`cachelaw simulate prefix`."""

import json
import sys
from itertools import takewhile
from random import Random

import numpy as np
import pytest

import inline
from cachelaw.simulation.pools import POLICIES, Pools
from cachelaw.simulation.prompts import Prompt
from cachelaw.simulation.workload import empty_workload
from support import ROOT, cachelaw

CONVERSATION = ROOT.parent / "shared" / "data" / "mooncake-conversation.jsonl"
REQUESTS = [(700, [1, 2]), (600, [1, 2]), (1024, [7, 8]), (1100, [1, 2, 3]), (5000, range(20, 30))]


def simulate(folder, trace, *flags):
    done = inline.cachelaw("simulate", "prefix", trace, "--json", "runs.json", *flags, cwd=folder)
    if done.returncode == 0:
        done.report = json.loads((folder / "runs.json").read_text())
        done.runs = done.report["runs"]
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


def random_prompts(random):
    """Most carry on from a part of an earlier one."""
    prompts = [[0]]
    for _ in range(40):
        start = random.choice(prompts)[: random.randrange(20)]
        prompts.append(start + random.choices(range(3), k=random.randrange(1, 6)))
    return prompts


def belady_by_blocks(prompts, blocks, size):
    """One request at a time, with each block by its whole prefix. Returns the hit tokens."""
    prompts = [prompt for prompt in prompts if len(prompt) <= blocks * size]
    written = [[tuple(p[:end]) for end in range(size, len(p) + 1, size)] for p in prompts]
    cached, hits = set(), 0
    for now, prompt in enumerate(prompts):
        own = written[now]
        hits += size * len(list(takewhile(cached.__contains__, own[: (len(prompt) - 1) // size])))
        next_use = {b: at for at in range(len(prompts) - 1, now, -1) for b in written[at]}
        # A block that ends its next prompt is computed again.
        useful = [b for b in cached - {*own} if b in next_use and b != tuple(prompts[next_use[b]])]
        useful.sort(key=lambda b: (next_use[b], len(b)))
        cached = {*own, *useful[: blocks - -(-len(prompt) // size)]}
    return hits


@pytest.mark.parametrize("seed", range(12))
def test_belady_is_the_best_order_and_an_endless_pool_is_the_ceiling(seed):
    prompts, size = random_prompts(Random(seed)), 1 + seed % 3
    with empty_workload(size) as workload:
        for prompt in prompts:
            workload.add(Prompt(np.array(prompt, np.int32), 1, len(prompt)))
        for blocks in (4, 9, 20, 40):
            best = Pools(workload, 1, 0).run("belady", blocks)
            assert best.hit_tokens == belady_by_blocks(prompts, blocks, size)
        for blocks, in_flight, host in ((9, 1, 0), (20, 1, 10), (40, 3, 0), (1000, 16, 0)):
            pools = Pools(workload, in_flight, host)
            hits = {policy: pools.run(policy, blocks).hit_tokens for policy in POLICIES}
            assert max(hits.values()) == hits["belady"]
        assert set(hits.values()) == {workload.ceiling}


def test_hits_are_counted_for_each_tier(tmp_path):
    """The third request finds its first 2 blocks on the device, and the next 8 on the host."""
    trace = write(tmp_path, [(1000, [1, 2]), (1000, [3, 4]), (1001, [1, 2])])
    flags = ("--block-size", 100, "--blocks", 12, "--policy", "lru", "--policy", "belady")
    done = simulate(tmp_path, trace, *flags, "--host-blocks", "1k")
    assert [(run["policy"], run["hit_tokens"], run["host_hit_tokens"]) for run in done.runs] == [
        ("lru", 1000, 800),
        ("belady", 1000, 800),
    ]
    assert ["lru", "12", "1,000", "33.32%", "6.66%", "26.66%"] in map(
        str.split, done.stdout.splitlines()
    )


def test_a_sweep_finds_the_smallest_pools(tmp_path):
    """Twenty prompts of a block and a token, in turn. LRU hits none until it holds nearly all."""
    trace = write(tmp_path, [(513, [n, 99]) for n in range(20)] * 2)
    flags = ("--block-size", 512, "--in-flight", 1, "--policy", "lru", "--policy", "belady")
    done = simulate(tmp_path, trace, *flags)
    assert [run["blocks"] for run in done.runs] == [2, 4, 8, 16, 32] * 2
    assert [tuple(each.values()) for each in done.report["smallest"]] == [
        ("lru", 0.9, 21),
        ("lru", 0.99, 21),
        ("belady", 0.9, 19),
        ("belady", 0.99, 21),
    ]
    assert "lru reaches 99% of the ceiling with 21 blocks." in done.stdout


def test_a_sweep_says_when_nothing_is_shared(tmp_path):
    done = simulate(tmp_path, write(tmp_path, [(100, [1]), (100, [2])]))
    assert (done.report["smallest"], "no pool would hit" in done.stdout) == ([], True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--memory", "40GiB"], "40GiB is in bytes; give --model"),
        (["--blocks", "40GiB"], "40GiB is in bytes; give --model"),
        (["--blocks", "1G"], "the limit is 67,108,864"),
        (["--blocks", "1.5"], "not a whole number"),
        (["--block-size", "1KiB"], "not a count"),
        (["--kv-dtype", "fp8"], "--kv-dtype needs --model"),
        (["--model", "runs.json"], "--json would overwrite the config"),
        (["--tokenizer", "runs.json"], "--json would overwrite the tokenizer"),
    ],
)
def test_a_bad_option_is_named(tmp_path, flags, words):
    done = simulate(tmp_path, write(tmp_path, REQUESTS), *flags)
    assert (done.returncode, words in done.stderr) == (2, True), done.output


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
