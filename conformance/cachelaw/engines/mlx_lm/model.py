"""The exact model as mlx-lm takes a model: it keeps its KV in mlx-lm's own cache classes.

Attention sees whatever `update_and_fetch` returns and the cache's mask lets through. A key is its
position, as under RoPE, so the order of a ring buffer does not matter. A value is the slot's KV.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np
from mlx import nn
from mlx_lm.models import base
from mlx_lm.models import cache as caches
from numpy.typing import NDArray

from cachelaw_spec.engine import Read
from cachelaw_spec.kv import exact

Rows = list[list[int]]
"""A number for each position of each request in the batch."""


class ExactModel(nn.Module):  # type: ignore[misc]
    """It calls `pause` before each forward pass, and adds what it reads to `reads`."""

    def __init__(
        self,
        layers: Sequence[exact.Layer],
        adapter: int,
        pause: Callable[[], None],
        reads: list[Read],
    ) -> None:
        super().__init__()
        # A module would take a list or a tuple for parameters.
        self.__dict__.update(layers=layers, adapter=adapter, pause=pause, reads=reads)

    def make_cache(self) -> list[Any]:
        makers = {
            "full": lambda _span: caches.KVCache(),
            "sliding": caches.RotatingKVCache,
            "chunked-local": _chunked_cache,
            "state": lambda _span: caches.ArraysCache(1),
        }
        return [makers[layer.kind](layer.span) for layer in self.layers]

    def __call__(self, inputs: Any, cache: list[Any]) -> Any:
        self.pause()
        if not inputs.size:
            raise ValueError("the model is given no token")
        # A recurrent layer has no position of its own.
        starts = _starts(next(each for each in reversed(cache) if hasattr(each, "offset")), inputs)
        hidden = [
            [exact.embed(token, at, self.adapter, 0) for at, token in enumerate(row, start)]
            for row, start in zip(inputs.tolist(), starts, strict=True)
        ]
        for number, (layer, kept) in enumerate(zip(self.layers, cache, strict=True)):
            if layer.kind == "state":
                outputs, slots = _recur(layer, kept, hidden, inputs)
            else:
                outputs, slots = _attend(layer, kept, hidden, inputs, starts)
            for start, entered, seen in zip(starts, hidden, slots, strict=True):
                self.reads.append(Read(number, start, tuple(entered), tuple(seen)))
            hidden = outputs
        tokens = [list(map(self.sample, row)) for row in hidden]
        return mx.array(np.eye(exact.VOCABULARY, dtype=np.float32)[tokens])

    def sample(self, hidden: int) -> int:
        return exact.sample(hidden)


class DraftModel(ExactModel):
    """One guess in three is wrong."""

    def sample(self, hidden: int) -> int:
        return exact.sample(hidden + (hidden % 3 == 0))


def _chunked_cache(span: int) -> Any:
    cache = caches.ChunkedKVCache(span)
    cache.step = span // 2  # Its buffer grows by less than a chunk, as it does at full size.
    return cache


def _starts(cache: Any, inputs: Any) -> list[int]:
    return list(np.broadcast_to(np.array(cache.offset).astype(int), len(inputs)).tolist())


def _recur(layer: exact.Layer, cache: Any, hidden: Rows, inputs: Any) -> tuple[Rows, Rows]:
    """The outputs, and each request's states. Padding leaves a state as it is."""
    mask = base.create_ssm_mask(inputs, cache)
    counts = np.ones(inputs.shape, bool) if mask is None else np.array(mask)
    rows = [[exact.EMPTY_STATE] for _ in hidden] if cache[0] is None else cache[0].tolist()
    for states, entered, real in zip(rows, hidden, counts, strict=True):
        for number, is_real in zip(entered, real, strict=True):
            states.append(exact.write(layer, number, states[-1:]) if is_real else states[-1])
    cache[0] = mx.array([states[-1:] for states in rows])
    cache.advance(inputs.shape[1])
    return [states[1:] for states in rows], rows


def _attend(
    layer: exact.Layer, cache: Any, hidden: Rows, inputs: Any, starts: list[int]
) -> tuple[Rows, Rows]:
    """The outputs, and the slots that each request read.

    A position's KV depends on the slots before it, so a copy of the cache is asked for those first.
    """
    mask = _mask(layer, cache, inputs)
    positions = np.add.outer(_starts(cache, inputs), np.arange(inputs.shape[1]))
    written = np.zeros_like(positions)
    own = -1 - np.indices(positions.shape)[1]  # Stands for the KV that a position is about to get.
    for row, reaches in enumerate(_reaches(copy.deepcopy(cache), positions, own, mask)):
        for at, reach in enumerate(reaches):
            earlier = [x if x >= 0 else int(written[row, -1 - x]) for x in reach if x != -1 - at]
            written[row, at] = exact.write(layer, hidden[row][at], earlier)
    rows = [
        [_filled(layer, position, reach) for position, reach in enumerate(row, start)]
        for start, row in zip(starts, _reaches(cache, positions, written, mask), strict=True)
    ]
    outputs = [[exact.attend(layer, reach) for reach in row] for row in rows]
    return outputs, [row[0] + [x for reach in row[1:] for x in reach[-1:]] for row in rows]


def _filled(layer: exact.Layer, position: int, reach: list[int]) -> list[int]:
    """A slot that the cache lacks is read as 0, so that a finding can say which it was."""
    return [0] * (position + 1 - layer.first_read(position) - len(reach)) + reach


def _mask(layer: exact.Layer, cache: Any, inputs: Any) -> NDArray[np.bool_] | None:
    """A chunked model trims its cache and makes its mask itself, as mlx-lm's Llama 4 does."""
    if layer.kind != "chunked-local":
        mask = base.create_attention_mask(inputs, cache, layer.span or None, return_array=True)
        return None if mask is None else np.array(mask)
    cache.maybe_trim_front()
    slots = np.arange(cache.start_position, cache.offset + inputs.shape[1])
    queries = slots[-inputs.shape[1] :, None]
    return np.asarray((queries - queries % layer.span <= slots) & (slots <= queries))


def _reaches(
    cache: Any, positions: NDArray[Any], kv: NDArray[Any], mask: NDArray[np.bool_] | None
) -> list[Rows]:
    """Write to the cache. For each request and query, the slots that it sees, by position."""
    new = (mx.array(each.astype(np.int32)[:, None, :, None]) for each in (positions, kv))
    keys, values = (np.array(each)[:, 0, :, 0] for each in cache.update_and_fetch(*new))
    shape = (len(keys), 1, positions.shape[1], keys.shape[1])
    visible = np.broadcast_to(True if mask is None else mask, shape)[:, 0]
    return [
        [values[row, order][sees[order]].tolist() for sees in visible[row]]
        for row, order in enumerate(keys.argsort(kind="stable"))
    ]
