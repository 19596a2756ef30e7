"""Our content keys."""

import json
from importlib.metadata import version
from importlib.util import find_spec

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.media_items import KeyFunction, as_media
from cachelaw_impl.keys import CallerId, media_key
from cachelaw_spec.keys import Item, Traits


class ArrayKeys(KeyFunction):
    tensors = False

    def key_of(self, item: Item) -> str:
        return media_key(
            as_media(item, tensor=self.tensors) if item.id is None else CallerId(item.id),
            model=item.model,
            modality=item.modality,
            sample_rate=item.sample_rate,
            frames=item.frames,
            options=json.loads(item.options),
            decoding=json.loads(item.decoding),
        )


_NEEDS_PILLOW = () if find_spec("PIL") else ("mode", "transparent")
TRAITS = Traits(takes=tuple(part for part in Traits().takes if part not in _NEEDS_PILLOW))
ADAPTERS = [
    Adapter("keys", ArrayKeys, traits=TRAITS, subject="arrays", version=version("cachelaw"))
]
