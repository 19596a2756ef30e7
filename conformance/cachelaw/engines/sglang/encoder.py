"""SGLang's embedding cache, through the function by which a model gets a batch's embeddings.

Only the encoder is a stand-in. Each embedding that it makes says which item and place it is for.
"""

from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import torch

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.sglang import IS_LEGACY, VERSION
from cachelaw_spec import encoder

types = import_module(f"sglang.srt.managers.{'schedule_batch' if IS_LEGACY else 'req_types'}")
engine = import_module(f"sglang.srt.managers.{'mm_utils' if IS_LEGACY else 'mm_schedule'}")
import_module("sglang.srt.managers.mm_utils")

EMBEDDING_BYTES = 3 * 8
Prompt = tuple[tuple[encoder.Item, ...], int, int]
"""Items that lie end to end, and where a chunk of them starts and ends."""


class Images:
    """The encoder gives one tensor for all the items that it is asked for."""

    def __init__(self, config: encoder.Config) -> None:
        engine.init_mm_embedding_cache(config.capacity_embeds * EMBEDDING_BYTES)
        self.cache = engine.embedding_cache
        self.requests: dict[str, tuple[encoder.Item, ...]] = {}
        self.keys: list[str] = []
        self.encoded: set[str] = set()

    def arrive(self, operation: encoder.Arrive) -> encoder.Space:
        self.requests[operation.request] = operation.items
        self.keys = [*dict.fromkeys([*self.keys, *(item.key for item in operation.items)])]
        return encoder.Space(free_embeds=self.free_embeds())

    def reset(self, _operation: encoder.Reset) -> encoder.Space:
        engine.clear_mm_embedding_cache()
        return encoder.Space(free_embeds=self.free_embeds())

    def embed(self, operation: encoder.Embed) -> encoder.Embedded:
        prompts = [each for chunk in operation.chunks for each in self.prompts(chunk)]
        batch = [self.data_items(items) for items, _, _ in prompts]
        lengths = [end - start for _, start, end in prompts]
        self.encoded.clear()
        rows, *_ = engine.get_embedding_and_mask(
            data_embedding_func=self.encode,
            embedding_items=[item for items in batch for item in items],
            placeholder_tensor=torch.zeros(1, dtype=torch.long),
            input_ids=torch.zeros(sum(lengths), dtype=torch.long),
            items_size=[0, *accumulate(map(len, batch))],
            prefix_length=[start for _, start, _ in prompts],
            extend_length=lengths,
            items_offset_list=[[span for x in items for span in x.offsets] for items in batch],
        )
        cached = (entry.embedding for entry in self.cache.mm_cache.values())
        return encoder.Embedded(
            rows=tuple(encoder.Row(self.keys[key], *rest) for key, *rest in rows.tolist()),
            encoded=frozenset(self.encoded),
            cached={self.keys[int(each[0, 0])]: len(each) for each in cached},
            free_embeds=self.free_embeds(),
        )

    def prompts(self, chunk: encoder.Chunk) -> list[Prompt]:
        return [(self.requests[chunk.request], chunk.start, chunk.end)]

    def data_items(self, items: tuple[encoder.Item, ...]) -> list[Any]:
        """An item's feature, and so SGLang's key for it, is the number of its key."""
        made = []
        for item, (start, end) in zip(items, _spans(items), strict=True):
            feature = torch.tensor([self.keys.index(item.key)])
            spans = self.offsets(start, end)
            made.append(
                types.MultimodalDataItem(
                    modality=types.Modality.IMAGE, feature=feature, offsets=spans
                )
            )
            made[-1].set_pad_value()
        return made

    def offsets(self, start: int, end: int) -> list[tuple[int, int]]:
        return [(start, end - 1)]

    def encode(self, items: list[Any]) -> Any:
        return torch.cat([self.encode_one(item) for item in items])

    def encode_one(self, item: Any) -> Any:
        key, size = int(item.feature), sum(last - first + 1 for first, last in item.offsets)
        self.encoded.add(self.keys[key])
        return torch.tensor([(key, size, index) for index in range(size)])

    def free_embeds(self) -> int:
        return int(self.cache.max_size - self.cache.current_size) // EMBEDDING_BYTES


class ImageLists(Images):
    """The encoder gives a tensor for each item."""

    def encode(self, items: list[Any]) -> Any:
        return [self.encode_one(item) for item in items]


class WholeRequests(Images):
    """An item in several runs, as a video is, is cached with all the others of its request. Before
    1.0 every item is. So that an entry is one item, each comes in a request of its own."""

    def prompts(self, chunk: encoder.Chunk) -> list[Prompt]:
        items = self.requests[chunk.request]
        return [
            ((item,), max(chunk.start, start) - start, min(chunk.end, end) - start)
            for item, (start, end) in zip(items, _spans(items), strict=True)
            if start < chunk.end and chunk.start < end
        ]

    def offsets(self, start: int, end: int) -> list[tuple[int, int]]:
        """The last run is empty if there is one embedding, so that there are always two."""
        return [(start, start), (start + 1, end - 1)]


def _spans(items: tuple[encoder.Item, ...]) -> list[tuple[int, int]]:
    return list(pairwise([0, *accumulate(item.size for item in items)]))


_TRAITS = encoder.Traits(
    reserves=False, checks_sizes=not IS_LEGACY, resets=not IS_LEGACY, reports_space=True
)
_SUBJECTS = {"whole-requests": WholeRequests} | (
    {} if IS_LEGACY else {"images": Images, "image-lists": ImageLists}
)
ADAPTERS = [
    Adapter("encoder", kind, traits=_TRAITS, subject=name, version=VERSION)
    for name, kind in _SUBJECTS.items()
]
