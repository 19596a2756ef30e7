import pytest

from cachelaw_spec.kv import Layers, Memory, Prompt, common_block_size, groups_of, tokens_ahead

TEXT = Prompt((7, 8, 9, 1, 2, 3, 4))
GROUPS = FULL, CHUNKED, STATE = groups_of(
    (Layers(scale=3), Layers("chunked-local", 4), Layers("state", scale=2)), block_size=2
)


def run(memory, group, table, start, end):
    return memory.write(
        {at: group.slot(TEXT, p) for p, at in group.addresses(table, start, end).items()}
    )


def test_a_chunk_reads_nothing_of_the_one_before():
    assert [CHUNKED.first_read(position) for position in (0, 3, 4, 7, 8)] == [0, 0, 4, 4, 8]
    assert [CHUNKED.blocks_behind(position) for position in (3, 4, 7)] == [0, 2, 2]


def test_a_pass_leaves_one_state_and_the_next_replaces_it():
    memory = run(Memory(), STATE, (None, 5), 0, 6)
    assert memory.device == {(5, 0): STATE.slot(TEXT, 5)}
    assert STATE.addresses((None, 5), STATE.first_read(6), 6) == {5: (5, 0)}
    assert STATE.addresses((None, 5), STATE.first_read(0), 0) == {}
    assert run(memory, STATE, (None, 5), 6, 7).device == {(5, 0): STATE.slot(TEXT, 6)}


def test_a_state_is_needed_until_the_position_after_it_is_computed():
    assert [STATE.blocks_behind(position) for position in (4, 5, 8, 9)] == [0, 1, 1, 2]


def test_a_state_of_the_right_text_can_be_early_or_late():
    wanted = STATE.slot(TEXT, 3)
    assert [tokens_ahead(STATE.slot(TEXT, p), wanted) for p in (1, 3, 4)] == [-2, 0, 1]
    assert tokens_ahead(STATE.slot(Prompt((5, 5)), 1), wanted) == 0
    assert tokens_ahead(FULL.slot(TEXT, 1), wanted) == 0


def test_a_state_ruins_the_kv_that_was_in_its_block():
    memory = Memory(slots_per_block=tuple(group.slots_per_block for group in GROUPS))
    memory = run(run(memory, FULL, (1,), 0, 6), STATE, (1,), 0, 4)
    assert memory.device == {(1, 0): STATE.slot(TEXT, 3)}
    assert common_block_size(GROUPS) == 12


def test_a_batch_of_copies_reads_before_it_writes():
    memory = run(Memory(), CHUNKED, (1, 2), 0, 3)
    copied = memory.copy([(1, 2), (2, 3)])
    assert copied.block("device", 2) == memory.block("device", 1)
    assert copied.block("device", 3) == memory.block("device", 2)


@pytest.mark.parametrize(
    "fields", [("state", 2), ("sliding", 1), ("chunked-local",), ("full", 0, 0)]
)
def test_layers_that_no_model_has_are_refused(fields):
    with pytest.raises(ValueError, match=r"span|scale"):
        Layers(*fields)
