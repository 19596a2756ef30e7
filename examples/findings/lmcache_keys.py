"""Two images that LMCache 0.5.4 gives the same tokens, and so the same KV. Needs no cachelaw."""

import os
from types import SimpleNamespace

os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""  # No GPU is needed.

import torch
from lmcache.integration.vllm.utils import apply_mm_hashes_to_token_ids

placeholder = SimpleNamespace(offset=0, length=4)
first, second = (
    apply_mm_hashes_to_token_ids(torch.zeros(4, dtype=torch.long), [digest], [placeholder])
    for digest in ("a" * 60 + "1234", "b" * 60 + "1234")
)
print("WRONG" if torch.equal(first, second) else "ok", "digests that agree in four hex digits")
