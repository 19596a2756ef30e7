"""The edges of the vLLM bridge. `test_media_engines` runs this beside vLLM, which has no pytest."""

# ruff: noqa: PT027

import runpy
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import cachelaw.engines.vllm  # noqa: F401 - it chooses vLLM's platform

# isort: split
import torch
from vllm.multimodal.cache import MultiModalCacheMissError
from vllm.multimodal.inputs import (
    MultiModalBatchedField,
    MultiModalFeatureSpec,
    MultiModalFieldConfig,
    MultiModalFieldElem,
    MultiModalKwargsItem,
    MultiModalKwargsItems,
    PlaceholderRange,
)
from vllm.multimodal.processing.processor import (
    PromptIndex,
    PromptIndexTargets,
    PromptInsertion,
    PromptUpdateDetails,
)
from vllm.multimodal.utils import strip_covered_mm_data

from cachelaw_impl.media.vllm import SharedReceiverCache, SharedSenderCache
from cachelaw_impl.media.vllm.server.front_end import FrontEndCache
from cachelaw_impl.media.vllm.server.relay import RelayCache
from cachelaw_impl.shared import Settings, SharedCache

ROOM = 2**16


def item(value=0, field=None, **more):
    """It fills the cache."""
    data = torch.full((ROOM - 2000,), value, dtype=torch.uint8)
    element = MultiModalFieldElem(data, field or MultiModalBatchedField(), **more)
    return MultiModalKwargsItem({"pixels": element})


def update(target=(1,), content=(7, 8)):
    target, content = (list(x) if isinstance(x, tuple) else x for x in (target, content))
    return PromptInsertion("image", target, content).resolve(0)


def feature(data, key="a"):
    return MultiModalFeatureSpec(data, "image", f"lora:{key}", PlaceholderRange(0, 1), mm_hash=key)


class Bridge(unittest.TestCase):
    def setUp(self):
        settings = Settings(capacity_bytes=ROOM, min_age_seconds=0)
        self.cache = SharedCache.temporary(settings, tempfile.gettempdir(), evictor=False)
        self.sender = SharedSenderCache(self.cache)
        self.other = SharedSenderCache(SharedCache(self.cache.directory, evictor=False))
        self.receiver = SharedReceiverCache(self.cache)
        self.addCleanup(self.sender.close)
        self.addCleanup(self.other.close)
        for name in ("dumps", "loads"):
            self.enterContext(patch(f"pickle.{name}", side_effect=AssertionError("pickle")))

    def store(self, key, data, *updates):
        sent, _ = self.other.get_and_update_item((data, updates), key)
        self.other.release_sender_touches()
        return sent

    def hit(self, key):
        assert self.sender.is_cached([key]) == [True]
        sent, updates = self.sender.get_and_update_item(None, key)
        self.sender.release_sender_touches()
        return self.receiver.get_and_update_item(sent, key), updates

    def test_every_kind_of_field_comes_back(self):
        config, sizes = MultiModalFieldConfig, torch.tensor([2, 4])
        fields = {
            "flat": (torch.rand(6, 5).bfloat16(), config.flat_from_sizes("image", sizes)),
            "across": (torch.rand(3, 6), config.flat_from_sizes("image", sizes, dim=1)),
            "grid": (torch.tensor([[1, 2], [3, 4]]), config.batched("image", keep_on_cpu=True)),
            "nested": ([[torch.ones(1), torch.ones(2)]] * 2, config.batched("image")),
            "shared": (torch.tensor(7), config.shared("image", 2)),
        }
        values, configs = ({name: pair[at] for name, pair in fields.items()} for at in (0, 1))
        original = MultiModalKwargsItems.from_hf_inputs(values, configs)["image"][1]
        self.store("a", original)
        restored, _ = self.hit("a")
        assert restored == original
        assert [each.field for each in restored.values()] == [e.field for e in original.values()]

    def test_every_kind_of_target_finds_the_same_place(self):
        kinds = PromptIndexTargets
        originals = [*map(update, [(2, 3), kinds.start(), kinds.end(), kinds.prefix([1, 2])])]
        self.store("a", item(), *originals)
        for restored, original in zip(self.hit("a")[1], originals, strict=True):
            assert (restored.mode, restored.content) == (original.mode, original.content)
            for prompt in ([1, 2, 3], [2, 3, 1, 2]):
                matches = [list(each.iter_token_matches(prompt)) for each in (restored, original)]
                assert matches[0] == matches[1]

    def test_is_embed_is_kept_as_its_mask(self):
        contents = (
            PromptUpdateDetails.select_token_id([7, 8], 8),
            PromptUpdateDetails.select_token_ids([7, 8], [8, 9]),
            PromptUpdateDetails([7, 8], lambda tokens: torch.arange(len(tokens)) > 0),
        )
        self.store("a", item(), *(update(content=content) for content in contents))
        one, several, own = (each.content.is_embed for each in self.hit("a")[1])
        assert [each([7, 8]).tolist() for each in (one, several, own)] == [[False, True]] * 3
        assert one([9, 7, 8]).tolist() == [False, False, True]
        assert several([9, 7, 8]).tolist() == [True, False, True]
        with self.assertRaisesRegex(ValueError, "own tokens"):
            own([9, 7, 8])

    def test_what_cannot_be_stored_travels_inline(self):
        @dataclass(frozen=True, kw_only=True)
        class OwnField(MultiModalBatchedField):
            pass

        own_target = PromptIndex(lambda prompt, start=0: 1, lambda tokenizer, prompt, start=0: 1)
        too_large = MultiModalKwargsItem({**item(), "more": item()["pixels"]})
        for offered in (
            (item(), [update(own_target)]),
            (item(field=OwnField()), []),
            (item(skip_mm_cache=True), []),
            (too_large, []),
        ):
            sent, updates = self.sender.get_and_update_item(offered, "a")
            assert sent is offered[0]
            assert updates is offered[1]
            assert self.receiver.get_and_update_item(sent, "a") is sent
            assert not self.sender.is_cached_item("a")

    def test_a_hit_survives_what_another_sender_does_while_the_processor_runs(self):
        self.store("a", item(1), update())
        with self.sender.leasing("request"):
            assert self.sender.is_cached(["a"]) == [True]
            assert "pixels" in self.store("b", item(2))
            self.other.clear_cache()
            sent, updates = self.sender.get_and_update_item(None, "a")
        assert (self.receiver.get_and_update_item(sent, "a"), updates) == (item(1), [update()])
        assert "pixels" not in self.store("b", item(2))

    def test_the_loser_of_a_race_gets_the_updates_of_the_stored_item(self):
        assert self.sender.is_cached(["a"]) == [False]
        self.store("a", item(1), update(content=(1,)))
        sent, [kept] = self.sender.get_and_update_item((item(2), [update(content=(2, 2))]), "a")
        assert (self.receiver.get_and_update_item(sent, "a"), kept.content.full) == (item(1), [1])

    def test_without_a_lease_a_miss_is_retryable(self):
        features = [feature(self.store(key, item()), key) for key in "abc"]
        with self.assertRaises(MultiModalCacheMissError) as caught:
            self.receiver.get_and_update_features(features)
        assert caught.exception.mm_hashes == ["a", "b"]

    def test_a_request_that_fails_releases_its_lease(self):
        with self.assertRaises(KeyError), self.sender.leasing("request"):
            self.sender.get_and_update_item((item(), []), "a")
            self.sender.get_and_update_item(None, "never stored")
        assert "pixels" not in self.store("b", item())

    def test_the_scheduler_strips_payloads_and_no_references(self):
        features = strip_covered_mm_data(
            [feature(self.store("a", item(1))), feature(item(), "b")], 5
        )
        worker = SharedReceiverCache(self.cache, in_worker=True)
        assert [each.data for each in worker.get_and_update_features(features)] == [item(1), None]
        with self.assertRaises(MultiModalCacheMissError):
            self.receiver.get_and_update_features(features)

    def test_a_client_cannot_supply_a_reference(self):
        self.sender.validate_input_item(item(), "a")
        with self.assertRaisesRegex(ValueError, "from a client"):
            self.sender.validate_input_item(self.store("a", item()), "a")

    def test_hits_are_counted(self):
        self.sender.get_and_update_item((item(), []), "a")
        assert tuple(self.sender.make_stats(delta=True)) == (0, 1)
        self.hit("a")
        assert tuple(self.sender.make_stats(delta=True)) == (1, 1)
        assert tuple(self.sender.make_stats()) == (1, 2)

    def test_an_injected_item_leaves_no_lease(self):
        self.sender.get_and_update_item((item(), []), "a")
        assert self.cache.statistics().leases == 0


class InAServer(unittest.TestCase):
    def setUp(self):
        settings = Settings(capacity_bytes=ROOM, min_age_seconds=0)
        self.cache = SharedCache.temporary(settings, tempfile.gettempdir(), evictor=False)
        self.addCleanup(self.cache.close)
        self.first, self.second = self.front_end(), self.front_end()
        self.core = RelayCache(self.cache)
        self.worker = SharedReceiverCache(self.cache, in_worker=True)

    def front_end(self, scope=1):
        cache = FrontEndCache(SharedCache(self.cache.directory, evictor=False), scope=scope)
        self.addCleanup(cache.close)
        return cache

    def process(self, front_end, key):
        """Whether it was a hit, and what is sent."""
        with front_end.preparing():
            [hit] = front_end.is_cached([key])
            return hit, front_end.get_and_update_item(None if hit else (item(1), [update()]), key)[
                0
            ]

    def test_the_core_keeps_an_item_that_the_front_end_has_given_up(self):
        _, sent = self.process(self.first, "a")
        held = self.core.get_and_update_item(MultiModalKwargsItem(sent.data), "a")
        del sent
        self.cache.reset()
        assert "pixels" not in held
        assert self.worker.get_and_update_item(held, "a") == item(1)
        del held
        assert self.cache.statistics().leases == 0

    def test_after_a_reset_the_core_reads_the_item_or_misses_it_itself(self):
        _, sent = self.process(self.first, "a")
        arrived = MultiModalKwargsItem(sent.data)
        self.cache.reset()
        assert self.core.get_and_update_item(arrived, "a") == item(1)
        del sent
        with self.assertRaises(MultiModalCacheMissError):
            self.core.get_and_update_item(arrived, "a")

    def test_a_front_end_waits_for_the_one_that_is_processing(self):
        with ThreadPoolExecutor(1) as pool, self.first.preparing():
            assert self.first.is_cached(["a"]) == [False]
            waiting = pool.submit(self.process, self.second, "a")
            assert not wait([waiting], timeout=0.2).done
            self.first.get_and_update_item((item(1), [update()]), "a")
            assert waiting.result()[0]

    def test_the_wait_is_bounded(self):
        with patch(f"{FrontEndCache.__module__}.MAX_WAIT_SECONDS", 0.05), self.first.preparing():
            assert self.first.is_cached(["a"]) == [False]
            assert not self.process(self.second, "a")[0]

    def test_a_processor_that_raises_leaves_no_claim_and_no_lease(self):
        self.process(self.first, "a")
        with self.assertRaises(OSError), self.first.preparing():
            assert self.first.is_cached(["a", "b"]) == [True, False]
            raise OSError("a broken image")
        assert self.cache.statistics().leases == 0
        with patch("time.sleep", side_effect=AssertionError("it waits")):
            self.process(self.second, "b")

    def test_servers_that_process_differently_share_nothing(self):
        self.process(self.first, "a")
        assert self.process(self.second, "a")[0]
        assert not self.process(self.front_end(scope=2), "a")[0]

    def test_an_injected_item_is_not_stored(self):
        offered = item()
        assert self.first.get_and_update_item((offered, []), "a")[0] is offered
        assert self.cache.statistics().items == 0


if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "vllm_bridge.py"))
    unittest.main()
