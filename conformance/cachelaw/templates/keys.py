"""An adapter for `keys`. Put your key function in place of `media_key`."""

import json

from cachelaw import Adapter
from cachelaw.adapters.media_items import KeyFunction, as_media
from cachelaw_impl.keys import media_key
from cachelaw_spec.keys import Item, Traits


class MyKeys(KeyFunction):
    def key_of(self, item: Item) -> str:
        """`as_media` gives a numpy array, or a tensor if asked, or with `mode` a PIL image."""
        options = json.loads(item.options)
        return media_key(as_media(item), model=item.model, modality=item.modality, options=options)


# The parts of an item that your function is given. The contract's page lists the others.
traits = Traits(takes=("content", "options", "model"))
adapter = Adapter("keys", MyKeys, traits=traits, engine="mine")
