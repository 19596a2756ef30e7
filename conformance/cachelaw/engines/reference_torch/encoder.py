"""The `encoder` contract on our caches, with a worker that keeps tensors in `EncoderOutputs`."""

import zlib
from dataclasses import replace

import torch

from cachelaw.adapters.devices import asked_device
from cachelaw.engines.reference.encoder import ReferenceEncoder, adapters
from cachelaw_impl.encoder import EncoderCache, EncoderOutputs
from cachelaw_spec import encoder as spec


def _encode(item: spec.Item) -> torch.Tensor:
    """A stand-in for the encoder, in which every row tells its key and its place."""
    return torch.tensor([(zlib.crc32(item.key.encode()), row) for row in range(item.size)])


class ReferenceTensors(ReferenceEncoder):
    def __init__(self, kind: type[EncoderCache], config: spec.Config) -> None:
        super().__init__(kind, config)
        self.outputs = EncoderOutputs(config.capacity_embeds, asked_device())
        self.computed: dict[str, spec.Item] = {}

    def end_step(self, operation: spec.EndStep) -> spec.Freed:
        items = [self.requests[name][p] for name, places in self.allocated.items() for p in places]
        freed = super().end_step(operation)
        batch = torch.cat([*map(_encode, items), torch.empty(0, 2, dtype=torch.int64)])
        slices = batch.split([item.size for item in items])
        self.outputs.step(freed.keys, {item.key: slices[i] for i, item in enumerate(items)})
        batch.zero_()  # The encoder's buffer is used again.
        self.computed |= {item.key: item for item in items}
        intact = frozenset(
            key
            for key, item in self.computed.items()
            if key in self.outputs and torch.equal(self.outputs[key].cpu(), _encode(item))
        )
        return replace(freed, outputs=intact)

    def reset(self, operation: spec.Reset) -> spec.Space:
        self.outputs.reset()
        return super().reset(operation)


ADAPTERS = adapters(ReferenceTensors)
