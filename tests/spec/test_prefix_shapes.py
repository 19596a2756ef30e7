"""What engines of other shapes may do, and where that ends, on answers written by hand."""

import pytest

from cachelaw_oracle import History, Step, check_history
from cachelaw_spec.prefix import (
    CONTRACT,
    Abort,
    Admit,
    Commit,
    Config,
    Copy,
    Layers,
    Media,
    Outcome,
    Preempt,
    Prompt,
    Release,
    Reset,
    Resume,
    Traits,
)

PLAIN, STATE = Config(2, 8), (Layers("state", scale=2),)


def causes(traits, config, *steps):
    history = History("prefix", config, tuple(Step(op, Outcome(**seen)) for op, seen in steps))
    return [finding.violation.cause for finding in check_history(CONTRACT, traits, history)]


def visit(name, prompt, table, **committed):
    running = {"tables": {name: table}}
    yield from [(Admit(name, prompt), running), (Commit(), running | committed)]
    yield Release(name), {"tables": {}}


@pytest.mark.parametrize(("length", "found"), [(3, []), (2, ["misses a prompt block"])])
def test_a_hit_is_owed_up_to_an_image_and_after_it_but_not_inside(length, found):
    prompt = Prompt((0, 0, 0, 1), media=(Media("image", 0, length),))
    again = Admit("b", prompt), {"tables": {"b": (3, 4)}}
    assert causes(Traits(media=True), PLAIN, *visit("a", prompt, (1, 2)), again) == found


@pytest.mark.parametrize(
    ("merges", "tokens", "found"),
    [
        (True, (7, 8), []),
        (True, (7, 9), ["held by another request"]),
        (False, (7, 8), ["held by another request"]),
    ],
)
def test_two_requests_may_write_one_block_only_alike(merges, tokens, found):
    steps = (
        (Admit("a", Prompt((7, 8))), {"tables": {"a": (1,)}}),
        (Admit("b", Prompt(tokens)), {"tables": {"a": (1,), "b": (1,)}}),
    )
    assert causes(Traits(merges_duplicates=merges), PLAIN, *steps) == found


def test_a_merged_block_is_written_even_if_its_first_writer_leaves():
    steps = (
        (Admit("a", Prompt((7, 8))), {"tables": {"a": (1,)}}),
        (Admit("b", Prompt((7, 8))), {"tables": {"a": (1,), "b": (1,)}}),
        (Abort("a"), {"tables": {"b": (1,)}}),
        (Commit(), {"tables": {"b": (1,)}}),
        (Admit("c", Prompt((7, 8, 9))), {"hit_tokens": 2, "tables": {"b": (1,), "c": (1, 2)}}),
    )
    assert causes(Traits(merges_duplicates=True), PLAIN, *steps) == []


@pytest.mark.parametrize(("length", "found"), [(4, []), (2, ["refused a new request"])])
def test_the_cached_twin_of_a_block_in_use_is_no_room(length, found):
    image, tables = Prompt((0, 0, 0), media=(Media("image", 0, 3),)), {"b": (2, 3)}
    steps = (
        *visit("a", image, (1, 2)),
        (Admit("b", image), {"tables": tables}),
        (Admit("c", Prompt((7,) * length)), {"refused": True, "tables": tables}),
    )
    assert causes(Traits(media=True, merges_duplicates=True), Config(2, 4), *steps) == found


@pytest.mark.parametrize(("kind", "found"), [("save", []), ("within", ["never written"])])
def test_only_a_save_takes_what_its_pass_has_written(kind, found):
    first = visit("a", Prompt((7, 8)), (1,), copies=(Copy(kind, 1, 2),))
    hit = {"hit_tokens": 2, "tables": {"b": (3,)}, "copies": (Copy("within", 2, 3),)}
    steps = *first, (Admit("b", Prompt((7, 8, 9))), hit)
    assert causes(Traits(models=(STATE,)), Config(2, 8, layers=STATE), *steps) == found


@pytest.mark.parametrize(
    ("config", "operation", "reason"),
    [
        (PLAIN, Reset(), "has no reset"),
        (PLAIN, Resume("a", tokens=(1,)), "does not support sessions"),
        (Config(2, 8, layers=STATE), Commit(), "does not support such layers"),
        (Config(2, 8, state_slots=2), Commit(), "does not support state_slots"),
    ],
)
def test_an_engine_is_not_asked_for_what_it_lacks(config, operation, reason):
    waiting = (Admit("a", Prompt((7,))), {"tables": {"a": (1,)}}), (Preempt("a"), {"tables": {}})
    with pytest.raises(ValueError, match=reason):
        causes(Traits(resets=False), config, *waiting, (operation, {"tables": {}}))


@pytest.mark.parametrize("other", [{"windows": (3,)}, {"events": True}])
def test_layers_exclude_windows_and_events(other):
    with pytest.raises(ValueError, match="neither windows nor events"):
        Config(2, 8, layers=STATE, **other)
