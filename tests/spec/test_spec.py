"""What holds for every contract."""

import ast
import gc
import sys
from itertools import pairwise

import pytest

from cachelaw.engines import load_adapters
from cachelaw_oracle import profile_subject, search
from cachelaw_spec import contracts
from cachelaw_spec.frozen import FrozenMap
from support import ROOT, quick_if, subject_of

PROFILES = [
    quick_if(not number, name, profile)
    for name in contracts()
    for number, profile in enumerate(contracts()[name].profiles)
    if not contracts()[name].profiles[profile].is_variant  # See test_prefix_eviction.
]
OURS = [
    quick_if(name != "policy" or not number, each, id=f"{name}-{each.subject}")
    for name in contracts()
    for number, each in enumerate(load_adapters("reference", [name]))
]


@pytest.mark.parametrize(("contract", "profile"), PROFILES)
def test_a_profile_satisfies_the_judge(contract, profile):
    tally = search(profile_subject(contracts()[contract], profile), effort="quick")
    assert tally.steps
    assert tally.findings == {}


@pytest.mark.parametrize("adapter", OURS)
def test_our_cache_passes_with_every_law_exercised(adapter):
    subject = subject_of(adapter)
    tally = search(subject, effort="quick")
    assert tally.findings == {}
    supported = filter(subject.supports, subject.contract.laws)
    assert [law.name for law in supported if not tally.exercised[law.name]] == []


def test_a_long_search_forgets_its_choices_and_does_not_repeat_them(monkeypatch):
    monkeypatch.setattr(sys.modules[search.__module__], "ROUND", 5)
    subject = profile_subject(contracts()["policy"], "lru")
    steps, held = [], []

    def watch(tally):
        steps.append(tally.steps)
        if tally.histories in (9, 39):
            gc.collect()
            held.append(sum(type(each).__name__ == "ChoiceNode" for each in gc.get_objects()))

    assert search(subject, effort="quick", watch=watch).histories == 40
    lengths = [after - before for before, after in pairwise([0, *steps])]
    assert len({tuple(lengths[start : start + 10]) for start in range(0, 40, 10)}) == 4
    assert 0 < held[1] < 2 * held[0]


def test_the_spec_imports_only_the_standard_library():
    imported = set()
    for path in (ROOT / "spec").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names == {"cachelaw_spec"}


def test_a_frozen_map_changes_only_by_copying():
    original = FrozenMap({"a": 1})
    assert original.updated({"b": 2}).without(["a"]) == {"b": 2}
    assert hash(original) == hash(FrozenMap({"a": 1}))
    with pytest.raises(TypeError):
        original["b"] = 2
    assert original == {"a": 1}
