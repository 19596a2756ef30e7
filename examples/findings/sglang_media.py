"""Faults of SGLang's media keys and embedding cache, without cachelaw.

Release 0.5.8 has the first five, and 1.0.1 only the tensors that cannot be keyed.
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

# One channel, moved to the end: torch calls it contiguous, though its last stride is not 1.
grey = torch.zeros(1, 4, 4).permute(1, 2, 0)
calls = {"a feature of one element": lambda: key(grey[0, 0])}
if find_spec("sglang.srt.multimodal.cache"):
    from sglang.srt.multimodal.cache import snapshot_media

    calls["a grey image with its channel last"] = lambda: snapshot_media(grey)
for what, call in calls.items():
    try:
        call()
        print(f"ok {what} is keyed")
    except RuntimeError as error:
        print(f"FAULT {what} cannot be keyed: {error}")
