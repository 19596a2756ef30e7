"""Two of vLLM's front ends and a worker share processed images through the shared cache.

It needs vLLM 0.35.0 or later. In a server, each of the three is a process of its own.
"""

# ruff: noqa: E402

import os
import sys

# Left alone, vLLM would find a GPU's driver and load its kernels. No GPU is needed or touched.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
sys.modules["vllm.third_party.pynvml"] = None
import vllm.platforms

del sys.modules["vllm.third_party.pynvml"]
vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()

import torch
from vllm.multimodal.inputs import (
    MultiModalBatchedField,
    MultiModalFeatureSpec,
    MultiModalFieldElem,
    MultiModalKwargsItem,
    PlaceholderRange,
)
from vllm.multimodal.processing import PromptReplacement, PromptUpdateDetails

from cachelaw_impl.media.vllm import SharedReceiverCache, SharedSenderCache
from cachelaw_impl.shared import Settings, SharedCache

pixels = MultiModalFieldElem(torch.rand(3, 224, 224), MultiModalBatchedField())
tokens = PromptUpdateDetails.select_token_id([5, 9, 9, 6], embed_token_id=9)
processed = (
    MultiModalKwargsItem({"pixel_values": pixels}),
    [PromptReplacement("image", target=[9], replacement=tokens).resolve(0)],
)

with SharedCache.temporary(Settings(capacity_bytes=8 * 2**20), evictor=False) as cache:
    first, second = (SharedSenderCache(SharedCache(cache.directory)) for _ in range(2))
    worker = SharedReceiverCache(SharedCache(cache.directory, evictor=False), in_worker=True)

    for request, sender in (("request-1", first), ("request-2", second)):
        with sender.leasing(request):  # vLLM's processor makes the two calls in here.
            [hit] = sender.is_cached(["cat"])
            sent, [update] = sender.get_and_update_item(None if hit else processed, "cat")
        feature = MultiModalFeatureSpec(sent, "image", "cat", PlaceholderRange(0, 4))
        worker.get_and_update_features([feature])
        sender.release(request)
        print(
            f"{request}: hit={hit} carried={'pixel_values' in sent}",
            f"same={torch.equal(feature.data['pixel_values'].data, pixels.data)}",
            f"is_embed={update.content.is_embed(update.content.full).int().tolist()}",
        )

    for end in (first, second, worker):
        end.close()
