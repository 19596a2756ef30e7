"""The exact model in torch, for an engine's author to put where the real model was.

It moves KV to and from the engine's own tensors, on whatever device they are, and hashes on the
host. So it runs eagerly, and not in a CUDA graph.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import torch

from cachelaw_spec.engine import Read
from cachelaw_spec.kv import exact
from cachelaw_spec.kv.exact import Layer

__all__ = ["ExactModel", "Layer", "Row", "StateRow"]

Integers: TypeAlias = torch.Tensor | Sequence[int]
Cache: TypeAlias = torch.Tensor | Sequence[torch.Tensor]
"""One tensor, or several such as keys and values. Every element of a slot gets the same number."""


@dataclass(frozen=True)
class Row:
    """One request of a batch: it computes `count` positions from `start`."""

    start: int
    count: int
    table: Integers
    """Its blocks, from that of position 0. Those out of a layer's reach may be anything."""


@dataclass(frozen=True)
class StateRow:
    """The same, for a recurrent layer. States are numbered by the first axis of their tensor."""

    start: int
    count: int
    source: int | None
    """The state to go on from. None, or one that has been zeroed, is the empty state."""
    target: int
    """Where the state after the last position goes."""
    checkpoints: Mapping[int, int] = field(default_factory=dict)
    """Where the state after so many of these `count` positions goes as well."""


class ExactModel(torch.nn.Module):  # type: ignore[misc]
    """`embed`, then `attend` or `recur` for each layer, then `logits`.

    A hidden state is one float32 for each token, and the rows of a batch lie one after another.
    """

    def __init__(self, layers: Sequence[Layer] = (Layer(),)) -> None:
        super().__init__()
        self.layers = tuple(layers)
        self.weights = 0
        """The version of the weights."""
        self._reads: list[Read] = []

    def embed(
        self, symbols: Integers, positions: Integers, adapters: Integers | int = 0
    ) -> torch.Tensor:
        """Symbols are tokens, with `exact.encode` in place of a media item's placeholders.
        `adapters` has each token's `exact.adapter_number`, or one for all."""
        numbers = [adapters] * len(symbols) if isinstance(adapters, int) else _integers(adapters)
        inputs = zip(_integers(symbols), _integers(positions), numbers, strict=True)
        device = symbols.device if isinstance(symbols, torch.Tensor) else None
        hidden = [exact.embed(*each, self.weights) for each in inputs]
        return torch.tensor(hidden, dtype=torch.float32, device=device)

    def attend(
        self,
        layer: int,
        hidden: torch.Tensor,
        cache: Cache,
        rows: Sequence[Row],
        slots: Integers | None = None,
    ) -> torch.Tensor:
        """Write the batch's KV, and then read each row's through its table, as a kernel does.

        The cache is [block, offset, ...]. For lists of slots, give blocks of one: `cache[:, None]`.
        `slots` is the engine's slot mapping, `block * block_size + offset` for each token, where a
        negative one is not written. Without it, KV goes where the tables say.
        """
        kind, memory = self._layer(layer, recurrent=False), _Memory(cache, axes=2)
        inputs, targets = _integers(hidden), None if slots is None else _integers(slots)
        parts = list(_parts(rows, len(inputs)))
        reach = [memory.slots(row, kind.first_read(row.start)) for row in rows]
        # A row may hit what another computes in this very step, and that one starts earlier.
        for index in sorted(range(len(rows)), key=lambda index: rows[index].start):
            row, part, known = rows[index], parts[index], len(reach[index]) - rows[index].count
            kv = _extended(kind, row.start, memory.read(reach[index][:known]), inputs[part])
            memory.write(reach[index][known:] if targets is None else targets[part], kv[known:])
        reads = [
            Read(layer, row.start, tuple(inputs[part]), tuple(memory.read(places)))
            for row, part, places in zip(rows, parts, reach, strict=True)
        ]
        return self._report(kind, reads, hidden)

    def recur(
        self, layer: int, hidden: torch.Tensor, states: Cache, rows: Sequence[StateRow]
    ) -> torch.Tensor:
        """Advance each row's state. The states are [state, ...]."""
        kind, memory = self._layer(layer, recurrent=True), _Memory(states, axes=1)
        inputs, reads = _integers(hidden), []
        for row, part in zip(rows, _parts(rows, len(inputs)), strict=True):
            before = [exact.EMPTY_STATE] if row.source is None else memory.read([row.source])
            after = list(before)
            for each in inputs[part]:
                after.append(exact.write(kind, each, after[-1:]))
            for count, target in (*row.checkpoints.items(), (row.count, row.target)):
                memory.write([target], [after[count]])
            reads.append(Read(layer, row.start, tuple(inputs[part]), tuple(after)))
        return self._report(kind, reads, hidden)

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        """[token, `exact.VOCABULARY`], so sharp that any sampler picks the one right token."""
        tokens = [exact.sample(each) for each in _integers(hidden)]
        logits = hidden.new_full((len(tokens), exact.VOCABULARY), -1e4, dtype=torch.float32)
        logits[range(len(tokens)), tokens] = 0
        return logits

    def take_reads(self) -> tuple[Read, ...]:
        """What the layers have seen since the last call, for `Outcome.reads`."""
        reads, self._reads = tuple(self._reads), []
        return reads

    def _layer(self, layer: int, recurrent: bool) -> Layer:
        if (self.layers[layer].kind == "state") != recurrent:
            raise ValueError(f"layer {layer} is for `{'attend' if recurrent else 'recur'}`")
        return self.layers[layer]

    def _report(self, kind: Layer, reads: list[Read], hidden: torch.Tensor) -> torch.Tensor:
        """Note the reads, and return their outputs. Padding after the last row gets zeros."""
        self._reads += reads
        outputs = [read.output(kind, at) for read in reads for at in range(read.start, read.end)]
        return hidden.new_tensor(outputs + [0] * (len(hidden) - len(outputs)))


class _Memory:
    """An engine's tensors, as one number for each slot."""

    def __init__(self, cache: Cache, axes: int) -> None:
        tensors = [cache] if isinstance(cache, torch.Tensor) else list(cache)
        for tensor in tensors:
            if tensor.dtype not in (torch.float32, torch.float64, torch.int32, torch.int64):
                raise TypeError(f"the exact model needs a cache of float32, not {tensor.dtype}")
        self._tensors = [each if axes == 2 else each[:, None] for each in tensors]
        self._block_size = self._tensors[0].shape[1]

    def slots(self, row: Row, first: int) -> list[int]:
        size, end = self._block_size, row.start + row.count
        table = _integers(row.table[: -(-end // size)])
        if len(table) * size < end:
            raise IndexError(f"a table of {len(table)} blocks of {size} lacks position {end - 1}")
        return [table[at // size] * size + at % size for at in range(first, end)]

    def read(self, slots: Sequence[int]) -> list[int]:
        """A slot whose elements differ has been copied in part, and reads as a hash of them."""
        if not slots:
            return []
        index = self._index(slots)
        rows = torch.cat([each[index].reshape(len(slots), -1) for each in self._tensors], 1)
        # `aminmax` would wake torch's threads, however few the rows.
        least, most = _integers(rows.amin(1)), _integers(rows.amax(1))
        return [a if a == b else exact.mix(a, b) for a, b in zip(least, most, strict=True)]

    def write(self, slots: Sequence[int], numbers: Sequence[int]) -> None:
        written = {slot: number for slot, number in zip(slots, numbers, strict=True) if slot >= 0}
        index = self._index(list(written))
        for tensor in self._tensors:
            shape = (len(written), *[1] * (tensor.dim() - 2))
            tensor[index] = tensor.new_tensor(list(written.values())).view(shape)

    def _index(self, slots: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
        pairs = torch.tensor([divmod(slot, self._block_size) for slot in slots], dtype=torch.int64)
        blocks, offsets = pairs.view(-1, 2).to(self._tensors[0].device).unbind(1)
        return blocks, offsets


def _extended(layer: Layer, start: int, kv: list[int], inputs: Sequence[int]) -> list[int]:
    first = start - len(kv)
    for position, hidden in enumerate(inputs, start):
        kv.append(exact.write(layer, hidden, kv[layer.first_read(position) - first :]))
    return kv


def _parts(rows: Sequence[Row | StateRow], tokens: int) -> Iterator[slice]:
    if (total := sum(row.count for row in rows)) > tokens:
        raise ValueError(f"the rows compute {total} positions, but the batch has {tokens} tokens")
    end = 0
    for row in rows:
        end += row.count
        yield slice(end - row.count, end)


def _integers(values: Integers) -> list[int]:
    """Memory that was never written may hold anything, NaN included."""
    numbers = values.tolist() if hasattr(values, "tolist") else values
    return [int(each) if abs(each) < 2**62 else -1 for each in numbers]
