import subprocess
import sys
import weakref

import numpy as np
import pytest

from cachelaw_impl.policy import POLICIES, Statistics, TensorCache
from caches.policy_helpers import Largest

torch = pytest.importorskip("torch")
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def of_bytes(count, device="cpu"):
    return torch.zeros(count, dtype=torch.uint8, device=device)


def charge(value):
    cache = TensorCache(10**6)
    assert cache.put("key", value)
    return cache.statistics.used_bytes


@pytest.mark.parametrize("device", ["cpu", "meta", pytest.param("cuda", marks=NO_GPU)])
def test_a_value_is_charged_for_the_storages_that_it_keeps_alive(device):
    whole, other = torch.zeros(10, 100, device=device), of_bytes(7, device)
    assert charge(whole[0, :1]) == 4000
    assert charge(other.expand(50, 7)) == 7
    assert charge({"kv": (whole[:5], whole[5:]), "more": [other]}) == 4007
    assert charge(whole[0].clone()) == 400


def test_an_array_is_charged_for_what_it_borrows_from():
    windows = np.lib.stride_tricks.sliding_window_view(np.zeros(100, np.uint8), 50)
    assert charge(windows) == 100
    assert charge(np.zeros(100)[::50][:1]) == 800
    assert charge(of_bytes(300)[:2].numpy()) == 300
    assert charge(np.frombuffer(memoryview(bytes(500))[:8], np.uint8)) == 500
    assert charge(torch.zeros(0)) == 1


@pytest.mark.parametrize("policy", [*POLICIES, Largest])
def test_any_policy_stays_within_the_bytes_and_lets_go_of_its_victims(policy):
    cache, alive = TensorCache(100, policy), weakref.WeakValueDictionary()
    for key in range(30):
        alive[key] = tensor = of_bytes(10 + key)
        assert cache.put(key, tensor)
        assert cache.get(key) is tensor
        assert set(alive) == set(cache)
        assert cache.statistics.used_bytes == sum(10 + key for key in cache) <= 100


def test_an_oversize_value_passes_through_and_evicts_nothing():
    cache, huge = TensorCache(100), of_bytes(101)
    cache.put("small", of_bytes(60))
    assert cache.fetch("huge", lambda: huge) is huge
    assert cache.fetch("small", pytest.fail).numel() == 60
    cache.put("next", of_bytes(50))
    expected = Statistics(hits=1, misses=1, evictions=1, refusals=1, entries=1, used_bytes=50)
    assert (cache.statistics, cache.statistics.hit_ratio) == (expected, 0.5)


def test_a_replaced_value_is_never_served_again():
    cache = TensorCache(100)
    cache.put("key", of_bytes(10))
    assert cache.put("key", of_bytes(100))
    assert not cache.put("key", of_bytes(101))
    assert (cache.get("key"), cache.statistics.used_bytes) == (None, 0)


def test_pins_and_the_minimum_age_protect_independently():
    now = [0.0]
    cache = TensorCache(10, min_age_seconds=5, clock=lambda: now[0])
    cache.put("a", of_bytes(10))
    with pytest.raises(ValueError, match="not pinned"):
        cache.unpin("a")
    now[0] = 4.9
    assert not cache.put("b", of_bytes(1))
    cache.pin("a")
    now[0] = 5
    assert not cache.put("b", of_bytes(1))
    with pytest.raises(ValueError, match="pinned"):
        cache.put("a", of_bytes(1))
    cache.unpin("a")
    assert cache.put("b", of_bytes(1))
    assert list(cache) == ["b"]


def test_hints_reach_the_policy():
    cache = TensorCache(2, "priority")
    cache.put("system prompt", of_bytes(1), priority=5)
    cache.get("system prompt")
    for key in "abc":
        cache.put(key, of_bytes(1))
    assert sorted(cache) == ["c", "system prompt"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "cannot measure a NoneType"),
        ([torch.zeros(1), "text"], "cannot measure a str"),
        (np.array([{}]), "Python objects"),
        (torch.zeros(2, requires_grad=True) * 2, "autograd graph"),
        (torch.eye(2).to_sparse(), "layout torch.sparse_coo"),
    ],
)
def test_what_cannot_be_measured_is_refused_and_nothing_is_lost(value, message):
    cache = TensorCache(100)
    cache.put("key", kept := of_bytes(1))
    with pytest.raises((TypeError, ValueError), match=message):
        cache.put("key", value)
    assert cache.get("key") is kept


def test_a_hint_that_the_policy_refuses_loses_nothing():
    cache = TensorCache(100)
    cache.put("key", kept := of_bytes(1))
    with pytest.raises(TypeError, match="priority"):
        cache.put("key", of_bytes(2), priority=1)
    assert cache.get("key") is kept


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="no policy 'lifo'; there are lru, fifo"):
        TensorCache(1, "lifo")
    with pytest.raises(TypeError, match="capacity_bytes must be an integer"):
        TensorCache(4e9)
    with pytest.raises(ValueError, match="min_age_seconds"):
        TensorCache(1, min_age_seconds=float("nan"))


def test_the_policies_do_not_import_torch():
    code = "import sys, cachelaw.engines.reference.policy; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
