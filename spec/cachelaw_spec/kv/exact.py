"""The exact model: a language model with no weights, whose every answer is known in advance.

It has the shape of a real one. Each position enters as one number and passes through the layers.
A layer writes that position's KV, and puts out a function of all the KV within its reach. The last
output picks the next token. But every function is a hash, so a slot's KV stands for its whole
prefix, and one wrong, stale or unwritten slot changes all that follows. Every number is below
2**24, which float32 holds exactly.

A salt is not among its inputs, since it reaches no real model either.
"""

import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from cachelaw_spec.kv.identity import Lora, Media, Prompt
from cachelaw_spec.kv.layers import Kind, Layers

MODULUS = 2**24 - 3
VOCABULARY = 256
TEXT = range(3, VOCABULARY)
"""The tokens of prompts and answers. 0 is the placeholder, and engines may reserve 1 and 2."""
EMPTY_STATE = 0


def mix(*numbers: int) -> int:
    """The CRC-32 of the numbers, each as 8 bytes with the lowest first."""
    return zlib.crc32(struct.pack(f"<{len(numbers)}q", *numbers)) % MODULUS


@dataclass(frozen=True)
class Layer:
    """Full, sliding-window or chunked-local attention, or a recurrent state such as Mamba's."""

    kind: Kind = "full"
    span: int = 0
    """The positions in a window, the query's own included, or in a chunk."""

    def __post_init__(self) -> None:
        Layers(self.kind, self.span)  # Refuses a span that does not suit the kind.

    @cached_property
    def first_read(self) -> Callable[[int], int]:
        """The earliest position whose KV, or state, is read in order to compute a position."""
        return Layers(self.kind, self.span).group(number=0, block_size=1).first_read


def adapter_number(lora: Lora | None) -> int:
    """All the weights of a LoRA adapter, which are those at its path. 0 is the base model."""
    return 1 + mix(*lora.path.encode()) if lora else 0


def media_number(item: Media) -> int:
    """All the pixels of an image."""
    return mix(*item.identifier.encode())


def encode(number: int, length: int, weights: int = 0) -> list[int]:
    """The vision tower: a symbol for each placeholder of the item with this number."""
    return [mix(number + weights, index) for index in range(length)]


def embed(symbol: int, position: int, adapter: int, weights: int) -> int:
    """What enters the first layer. A symbol is a token, or what the vision tower put there."""
    return mix(symbol, position, adapter, weights)


def symbols(text: Prompt, weights: int = 0) -> list[int]:
    result = list(text.tokens)
    for item in text.media:
        encoded = encode(media_number(item), item.length, weights)
        result[item.offset : item.offset + item.length] = encoded
    return result[: len(text.tokens)]


def write(layer: Layer, hidden: int, earlier: Sequence[int]) -> int:
    """A position's KV, or the state after it, from the slots in reach before its own."""
    return mix(hidden, *(earlier or [EMPTY_STATE] * (layer.kind == "state")))


def attend(layer: Layer, slots: Sequence[int]) -> int:
    """A position's output, from the slots in reach. Its own is the last."""
    return slots[-1] if layer.kind == "state" else mix(*slots)


def sample(hidden: int) -> int:
    return TEXT[hidden % len(TEXT)]


class Forward:
    """One text going through the model a position at a time, with no cache to get wrong."""

    def __init__(self, layers: Sequence[Layer], text: Prompt, weights: int = 0) -> None:
        self.layers, self.adapter, self.weights = layers, adapter_number(text.lora), weights
        self.inputs: list[list[int]] = [[] for _ in layers]
        self.kv: list[list[int]] = [[] for _ in layers]
        for symbol in symbols(text, weights):
            self.feed(symbol)

    def feed(self, symbol: int) -> None:
        position = len(self.kv[0])
        hidden = embed(symbol, position, self.adapter, self.weights)
        for layer, inputs, kv in zip(self.layers, self.inputs, self.kv, strict=True):
            first = layer.first_read(position)
            inputs.append(hidden)
            kv.append(write(layer, hidden, kv[first:]))
            hidden = attend(layer, kv[first:])
        self.next_token = sample(hidden)


def answer(
    layers: Sequence[Layer], prompt: Prompt, count: int, weights: int = 0
) -> tuple[int, ...]:
    """The first `count` tokens that a right engine gives."""
    forward, tokens = Forward(layers, prompt, weights), []
    for _ in range(count):
        tokens.append(forward.next_token)
        forward.feed(forward.next_token)
    return tuple(tokens)
