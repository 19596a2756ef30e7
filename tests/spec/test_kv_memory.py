from dataclasses import replace

import pytest

from cachelaw_spec.kv import Fault, Group, Memory, Prompt, attention_groups, diagnose

TEXT = Prompt((7, 8, 9, 1, 2))
FULL, SLIDING = attention_groups((None, 3), block_size=2)


def computed(group, table, end):
    return {at: group.slot(TEXT, p) for p, at in group.addresses(table, 0, end).items()}


def test_a_window_leaves_blocks_behind():
    assert [SLIDING.first_read(position) for position in range(6)] == [0, 0, 0, 1, 2, 3]
    assert (FULL.blocks_behind(6), SLIDING.blocks_behind(6)) == (0, 2)
    assert SLIDING.addresses((None, 5), 1, 9) == {2: (5, 0), 3: (5, 1)}


def test_a_block_goes_to_the_host_and_back_whole_and_a_reset_reaches_it_there():
    memory = Memory().write(computed(FULL, (1, 2), 3))
    memory = memory.put("host", 0, memory.block("device", 2)).zero([2]).reset()
    assert memory.block("device", 2) == {}
    memory = memory.put("device", 1, memory.block("host", 0))
    assert memory.device == {(1, 0): FULL.slot(TEXT, 2)._replace(before_reset=True)}


@pytest.mark.parametrize(("size", "groups_left"), [(2, [1, 0]), (4, [1])])
def test_a_write_ruins_the_block_for_a_group_with_another_block_size(size, groups_left):
    memory = Memory(slots_per_block=(2, size)).write(computed(FULL, (1, 2), 4))
    memory = memory.write(computed(Group(number=1, block_size=size), (1,), 1))
    assert [slot.group for _, slot in sorted(memory.block("device", 1).items())] == groups_left
    assert len(memory.block("device", 2)) == 2


def test_a_wrong_read_is_given_its_gravest_reason():
    wanted = FULL.slot(TEXT, 1)
    salted = SLIDING.slot(replace(TEXT, salt="s"), 1)._replace(before_reset=True)
    assert diagnose(FULL.slot(Prompt((7, 8)), 1, "other"), wanted, FULL) is None
    assert diagnose(None, wanted, FULL) == Fault("unwritten")
    assert diagnose(salted, wanted, FULL) == Fault("other prefix", {"salt", "group"})
    assert diagnose(wanted._replace(draft=True), wanted, FULL) == Fault("draft")
    assert diagnose(wanted._replace(before_reset=True), wanted, FULL) == Fault("before reset")


def test_a_draft_model_makes_a_slot_depend_on_what_follows():
    group, fault = replace(FULL, lookahead=1), Fault("other continuation")
    wanted, undecided = group.slot(TEXT, 1), group.slot(Prompt((7, 8)), 1)
    assert diagnose(group.slot(Prompt((7, 8, 9)), 1), wanted, group) is None
    assert diagnose(group.slot(Prompt((7, 8, 5)), 1), wanted, group) == fault
    assert diagnose(undecided, undecided, group) == fault
    assert [len(prefix.tokens) for prefix in group.block_prefixes(TEXT, 5)] == [3, 5]
