"""What the contract does not reach in our policies: the interface, bad input, and cost."""

import math
import random

import pytest

from cachelaw_impl.policy import POLICIES, Belady, DeepestLru, Lru, Priority
from cachelaw_spec.policy import CONTRACT, Access, Config, Evict, Pin, Remove, Unpin
from caches.policy_helpers import OURS, Largest

each_policy = pytest.mark.parametrize("name", POLICIES)


def test_four_methods_make_a_policy_with_sizes_and_pins():
    policy = Largest(10)
    for key, size in {"a": 2, "b": 5, "c": 3}.items():
        policy.access(key, size)
    policy.pin("b")
    policy.access("d", 1)
    assert (sorted(policy), policy.used) == (["a", "b", "d"], 8)


def test_a_policy_that_picks_a_pinned_key_is_stopped():
    class Careless(Largest):
        def take_victim(self, pinned):
            return super().take_victim(())

    policy = Careless(3)
    policy.access("a", 2)
    policy.access("b", 1)
    policy.pin("a")
    with pytest.raises(RuntimeError, match="chose 'a', which is pinned"):
        policy.evict()
    assert "a" in policy


def test_a_subclass_of_lru_has_its_hooks_called():
    class Deaf(Lru):
        def on_hit(self, key):
            pass

    policy = Deaf(2)
    assert [policy.access(key) for key in "abaca"] == [False, False, True, False, False]


@each_policy
def test_a_long_history_with_many_pins_follows_the_model(name):
    """Longer than generated ones, so that heaps are rebuilt and keys are set aside repeatedly."""
    source, config, profile = random.Random(name), Config(24), CONTRACT.profiles[name]
    cache, model = OURS[name].open(config), profile.start(config)
    for turn in range(2500):
        key, kind = f"k{int(40 * source.random() ** 2)}", source.random()
        if kind < 0.7:
            hints = {"tokens": source.randrange(3), "next_use": source.randrange(50)}
            if kind < 0.2:
                hints |= {"priority": source.randint(-1, 2), "lasts": source.choice([None, 3, 9])}
            time = turn // 8 + source.randrange(3)
            operation = Access(key, size=source.choice([1, 1, 1, 2, 4]), time=time, **hints)
        elif key in model.contents.pinned:
            operation = Unpin(key)
        else:
            operation = Pin(key) if kind < 0.9 else Remove(key) if kind < 0.95 else Evict()
        model, expected = profile.step(model, operation)
        seen = getattr(cache, type(operation).__name__.lower())(operation)
        assert (seen.hit, seen.resident, seen.used) == (
            expected.hit,
            expected.resident,
            expected.used,
        )


@each_policy
def test_pins_are_counted_and_victims_are_reported(name):
    victims = []
    policy = POLICIES[name](1, on_evict=victims.append)
    policy.access(None)
    assert [policy.pin(None), policy.pin(None), policy.unpin(None)] == [True] * 3
    policy.access("refused")
    with pytest.raises(ValueError, match="None is pinned"):
        policy.remove(None)
    policy.unpin(None)
    with pytest.raises(ValueError, match="None is not pinned"):
        policy.unpin(None)
    policy.access("kept")
    assert (victims, list(policy)) == ([None], ["kept"])


class Counted(int):
    """A key that counts how often it is looked up."""

    lookups = 0

    def __hash__(self):
        Counted.lookups += 1
        return int(self)


@each_policy
def test_the_work_of_an_access_does_not_grow_with_the_keys_or_the_pins(name):
    def lookups(capacity):
        policy = POLICIES[name](capacity)
        for key in map(Counted, range(capacity)):
            policy.access(key)
            if key < capacity - 8:
                policy.pin(key)
        source = random.Random(0)
        trace = [Counted(capacity + source.randrange(24)) for _ in range(1000)]
        list(map(policy.access, trace))  # Each pinned key is passed over once.
        before = Counted.lookups
        list(map(policy.access, trace))
        return Counted.lookups - before

    assert lookups(4000) < 2 * lookups(40)


@each_policy
@pytest.mark.parametrize(
    ("number", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError), ("2", TypeError)]
)
def test_a_bad_capacity_or_size_is_refused_and_changes_nothing(name, number, error):
    with pytest.raises(error, match="capacity must be"):
        POLICIES[name](number)
    policy = POLICIES[name](2)
    policy.access("a", 2)
    with pytest.raises(error, match="size must be"):
        policy.access("b", number)
    assert (list(policy), policy.used) == (["a"], 2)


@pytest.mark.parametrize(
    ("kind", "hints"),
    [
        (DeepestLru, {"time": math.nan}),
        (DeepestLru, {"tokens": "many"}),
        (Belady, {"next_use": math.nan}),
        (Priority, {"priority": "high"}),
        (Priority, {"lasts": 5}),
        (Priority, {"lasts": 0, "priority": 1}),
    ],
)
def test_a_bad_hint_is_refused_and_changes_nothing(kind, hints):
    policy = kind(1)
    policy.access("a")
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(hints))} must be"):
        policy.access("b", **hints)
    assert policy.evict() == "a"


def test_a_priority_expires_between_calls():
    now = [0]
    policy = Priority(3, clock=lambda: now[0])
    policy.access("expires", priority=9, lasts=5)
    policy.access("stays", priority=1)
    now[0] = 5
    assert policy.evict() == "expires"
