"""The profiles of a radix tree, and what the contract has for SGLang and transformers."""

from dataclasses import replace

import numpy
import pytest
import torch

from cachelaw.adapters.objects import stranded_bytes
from cachelaw_oracle import profile_subject, search
from cachelaw_spec.prefix import CONTRACT, Admit, Commit, Config, Extend, Prompt, Release, Traits
from caches.sliced_prefix import ForgetsWhatItPreempts, KeepsCopies, KeepsSlices, measured
from caches.toy import adapter_for
from support import hunt, subject_of

PRIORITIES = {"A": 1, "B": 3, "C": 0, "D": 2}


def run(policy, config, operations):
    profile = CONTRACT.profiles[f"sglang-{policy}"]
    state = profile.start(config)
    for operation in operations:
        state, outcome = profile.step(state, operation)
    return outcome


def visit(tokens, priority=0):
    return [Admit("r", Prompt(tokens), priority=priority), Commit(), Release("r")]


@pytest.mark.parametrize(
    ("policy", "victims"), [("lru", "DBA"), ("lfu", "DCA"), ("fifo", "ABC"), ("priority", "CAD")]
)
def test_a_profile_evicts_in_the_order_seen_on_sglang(policy, victims):
    texts = {name: (ord(name),) * 5 for name in PRIORITIES}
    history = [op for name in "ABCDBBBAAC" for op in visit(texts[name], PRIORITIES[name])]
    for count in (1, 2, 3):
        crowd = visit((0,) * 4 * (2 + count))
        probes = {name: [Admit("probe", Prompt(text))] for name, text in texts.items()}
        hits = {
            name: run(policy, Config(4, 7), history + crowd + probe).hit_tokens
            for name, probe in probes.items()
        }
        assert {name for name in hits if not hits[name]} == set(victims[:count])


def test_an_answer_is_evicted_before_its_prompt():
    history = [Admit("r", Prompt((1, 2))), Commit(), Extend("r", (3, 4)), Commit(), Release("r")]
    probe = Admit("probe", Prompt((1, 2, 3, 4, 5)))
    assert run("lru", Config(1, 5), [*history, probe]).hit_tokens == 4
    assert run("lru", Config(1, 5), [*history, *visit((9, 9)), probe]).hit_tokens == 2


@pytest.mark.parametrize(
    ("real", "claimed"), [("lru", "lfu"), ("lru", "fifo"), ("lru", "priority"), ("lfu", "priority")]
)
def test_generated_histories_tell_the_policies_apart(real, claimed):
    subject = profile_subject(CONTRACT, f"sglang-{real}")
    subject = replace(subject, profile=CONTRACT.profiles[f"sglang-{claimed}"])
    tally = search(subject, effort="quick", watch=lambda tally: bool(tally.findings), shrinks=False)
    assert list(tally.findings) == [("prefix.follows-profile", "another choice")]


@pytest.mark.thorough
def test_a_slice_that_keeps_evicted_entries_alive_is_caught():
    assert hunt(measured(KeepsSlices), "prefix.bookkeeping-is-bounded", "outlives eviction")[0]
    assert search(subject_of(measured(KeepsCopies)), effort="quick").findings == {}


@pytest.mark.parametrize("library", [numpy, torch])
def test_stranded_bytes_are_those_that_no_slice_covers(library):
    whole = library.arange(10, dtype=library.int64)
    assert stranded_bytes({"head": whole[:2]}) == 64
    assert stranded_bytes({"head": whole[:2], "tail": [whole[2:]]}) == 0
    assert stranded_bytes([whole[:2], whole]) == 0


@pytest.mark.thorough
def test_evicting_at_a_preemption_must_be_declared():
    declared = adapter_for(ForgetsWhatItPreempts)
    assert search(subject_of(declared), effort="quick").findings == {}
    undeclared = replace(declared, traits=replace(declared.traits, preemption_evicts=False))
    assert hunt(undeclared, "prefix.hit-is-longest")[0]


@pytest.mark.parametrize(
    ("admit", "traits", "reason"),
    [
        (Admit("r", Prompt((1,)), priority=1), Traits(), "does not support priorities"),
        (Admit("r", Prompt((1,)), priority=2**31), Traits(priorities=True), "32 bits"),
        (Admit("r", Prompt((1000,))), Traits(max_token=999), "from 0 to 999"),
    ],
)
def test_a_caller_keeps_within_the_traits(admit, traits, reason):
    assert reason in CONTRACT.why_invalid(CONTRACT.start(Config(1, 1), traits), admit)
