"""Faults of SGLang's media keys and embedding cache, without cachelaw. Run it with release 0.5.8.

Release 1.0.1 has none of them.
"""

# ruff: noqa: E402 - SGLang can be imported only once the stand-ins are there.

import os
import sys
from importlib.util import find_spec
from unittest.mock import MagicMock

os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""  # No GPU is needed.

import torch
import transformers.image_processing_utils  # noqa: F401 - so that it sees torchvision missing

# These have no part in the cache, and a CPU environment lacks them.
for package, modules in {
    "torchvision": ("", ".io", ".transforms", ".transforms.functional", ".transforms.v2"),
    "IPython": ("", ".display"),
    "sgl_kernel": ("", ".kvcacheio"),
}.items():
    for module in () if find_spec(package) else modules:
        sys.modules[package + module] = MagicMock(__spec__=MagicMock())

from sglang.srt.managers.mm_utils import Modality, MultimodalDataItem
from sglang.srt.mem_cache.multimodal_cache import EmbeddingResult, MultiModalStaticCache


def key(feature, modality=Modality.IMAGE):
    item = MultimodalDataItem(modality=modality, feature=feature)
    item.set_pad_value()
    return item.hash


six = torch.arange(6.0)
for what, one, other in (
    ("shapes 2x3 and 3x2", key(six.view(2, 3)), key(six.view(3, 2))),
    ("the same bits as float32 and int32", key(six), key(six.view(torch.int32))),
    ("lists cut 2+4 and 3+3", key([six[:2], six[2:]]), key([six[:3], six[3:]])),
    ("an image and a video", key(six), key(six, Modality.VIDEO)),
):
    print(f"FAULT {what} share a key" if one == other else f"ok {what} have their own keys")

cache = MultiModalStaticCache(max_size=16)
cache.set(1, EmbeddingResult(embedding=torch.zeros(1, 4)))
assert not cache.set(2, EmbeddingResult(embedding=torch.zeros(2, 4)))
print(
    "ok" if cache.has(1) else "FAULT", f"an item too large to keep leaves {len(cache)} of 1 entry"
)
