"""What LMCache makes of an item's id: the tokens that stand for the item in its chunk keys."""

from importlib.metadata import version
from types import SimpleNamespace

import torch
from lmcache.integration.vllm.utils import apply_mm_hashes_to_token_ids

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.media_items import KeyFunction
from cachelaw_spec.keys import Item, Traits

PLACEHOLDER = SimpleNamespace(offset=0, length=4)


class PlaceholderTokens(KeyFunction):
    def key_of(self, item: Item) -> str:
        tokens = torch.zeros(PLACEHOLDER.length, dtype=torch.long)
        return str(apply_mm_hashes_to_token_ids(tokens, [item.id], [PLACEHOLDER]).tolist())


ADAPTERS = [
    Adapter(
        "keys",
        PlaceholderTokens,
        traits=Traits(takes=("id",)),
        subject="placeholder-tokens",
        version=version("lmcache"),
    )
]
