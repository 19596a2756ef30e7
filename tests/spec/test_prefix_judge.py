"""The judge of `prefix` on answers written by hand, where one line of it decides."""

import pytest

from cachelaw_oracle.core.checker import Checker
from cachelaw_spec.prefix import (
    CONTRACT,
    Admit,
    Commit,
    Config,
    Lora,
    Outcome,
    Prompt,
    Traits,
    stamp,
)


def judged(traits, *steps):
    checker = Checker(CONTRACT, traits, None, Config(block_size=1, num_blocks=4))
    for operation, outcome in steps:
        checker.observe(operation, outcome)
    return set(checker.findings)


@pytest.mark.parametrize(
    ("tables", "length", "laws"),
    [
        ({}, 4, {"prefix.pool-is-recovered"}),
        ({"a": (1,)}, 2, {"prefix.what-fits-is-admitted"}),
        ({"a": (1,)}, 3, set()),
    ],
)
def test_a_watermark_excuses_a_refusal_only_while_others_run(tables, length, laws):
    others = [(Admit(name, Prompt((9,))), Outcome(tables=tables)) for name in tables]
    refusal = Admit("b", Prompt((0,) * length)), Outcome(refused=True, tables=tables)
    assert {law for law, _ in judged(Traits(watermark=0.25), *others, refusal)} == laws


@pytest.mark.parametrize("error", [0, 1])
def test_the_bytes_of_a_request_in_the_forward_pass_are_compared(error):
    prompt, tables = Prompt((7,)), {"a": (1,)}
    commit = Outcome(tables=tables, read_back={"a": (stamp(prompt) + error,)})
    steps = (Admit("a", prompt), Outcome(tables=tables)), (Commit(), commit)
    found = judged(Traits(reads_back=True), *steps)
    assert found == ({("prefix.hit-is-sound", "stored bytes differ")} if error else set())


SALTS = ("prefix.salts-are-isolated", "differs in salt")
ADAPTER = Lora("a", 1, "a")


@pytest.mark.parametrize(
    ("writer", "found"),
    [
        (Prompt((7,)), {SALTS}),
        (Prompt((7,), lora=ADAPTER), {SALTS, ("prefix.hit-is-sound", "differs in lora, salt")}),
        (Prompt((7,), "a", ADAPTER), {("prefix.hit-is-sound", "differs in lora")}),
    ],
)
def test_isolation_is_charged_whenever_the_salts_differ(writer, found):
    write = Admit("w", writer), Outcome(tables={"w": (1,)})
    tables = {"w": (1,), "r": (1, 2)}
    hit = Admit("r", Prompt((7, 8), salt="a")), Outcome(hit_tokens=1, tables=tables)
    assert judged(Traits(salt=True, lora=True), write, hit) == found
