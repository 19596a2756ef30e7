"""How to bring a step loop to its limits, for the generators of `scheduler` and `engine`."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from hypothesis.strategies import DrawFn

from cachelaw_oracle.search.generator import one_in, pick
from cachelaw_spec.kv import Media


class Limits(NamedTuple):
    block_size: int
    chunk: int
    blocks: int
    budget: int
    shared: bool
    """The step's budget cuts prompts into chunks, and no request has a limit of its own."""


class Settings(Protocol):
    @property
    def block_size(self) -> int: ...
    @property
    def max_length(self) -> int: ...
    @property
    def token_budget(self) -> int: ...
    @property
    def max_chunk(self) -> int: ...
    @property
    def max_drafts(self) -> int: ...


def limits(draw: DrawFn, block_sizes: Sequence[int]) -> Limits:
    """A chunk spans a few blocks and the pool a few chunks, so that one step can tip the pool."""
    size = pick(draw, (*block_sizes, *[min(block_sizes)] * 2))
    chunk = size * pick(draw, (1, 2, 2, 3, 3)) + pick(draw, (0, 0, 0, 1))
    blocks = chunk // size * pick(draw, (2, 4, 4, 5)) + pick(draw, (1, 2, 3))
    shared = one_in(draw, 5)
    spare = (0, 1, 2) if shared else (size + 1, chunk, chunk, 2 * chunk)
    return Limits(size, chunk, blocks, max(2, chunk + pick(draw, spare)), shared)


def tipping_lengths(config: Settings, room: int, behind: Sequence[int]) -> tuple[int, ...]:
    """Prompts that take just the blocks that the running requests leave in the next few steps.

    `room` is the free blocks. `behind` has the tokens that each running request lacks blocks for.
    """
    size, chunk = config.block_size, config.max_chunk or config.token_budget
    left = (room - sum(min(n, steps * chunk) // size for n in behind) for steps in (2, 3))
    return tuple(size * blocks for blocks in left if behind and 0 < size * blocks <= chunk + 1)


def prompt_length(draw: DrawFn, config: Settings, tipping: tuple[int, ...], crowds: bool) -> int:
    """One that tips the pool, or takes several steps, or if it `crowds` others, competes."""
    size, longest, lengths = config.block_size, config.max_length - 1, tipping
    chunk = config.max_chunk or config.token_budget
    if not lengths or one_in(draw, 4):
        if crowds or (config.max_drafts and one_in(draw, 2)):  # Drafts need room for an answer.
            lengths = (1, size, size, 2 * size, chunk, chunk + 1, 2 * chunk, longest // 2)
        else:
            lengths = (chunk + 1, longest - chunk, longest - 2, longest - 1, longest, longest)
    return max(1, min(pick(draw, lengths), longest))


def near_boundary(draw: DrawFn, block_sizes: Sequence[int], longest: int) -> int:
    """A length just before, at or after the end of a block."""
    size = pick(draw, block_sizes)
    boundary = size * (1 + pick(draw, range(max(1, longest // size))))
    return max(1, min(boundary + pick(draw, (1, 1, 1, 0, 0, -1, 2)), longest))


def media_items(draw: DrawFn, largest: int, length: int) -> tuple[Media, ...]:
    """Few identifiers, so that items repeat within a prompt and across requests.

    Some prompts have items to their end, so that the step which tips the pool also encodes one.
    """
    items, end = list[Media](), 0
    sizes = {"a": largest, "b": largest, "c": max(1, largest - 1), "d": max(1, largest // 2)}
    throughout = largest > 0 and one_in(draw, 3)
    while largest and end < length and (throughout or (len(items) < 3 and not one_in(draw, 6))):
        name = "abcd"[len(items) % 4] if throughout else pick(draw, "aabcd")
        items.append(Media(name, end + pick(draw, (0, 0, 1, 2)), sizes[name]))
        end = items[-1].offset + sizes[name]
    return tuple(items)


def urgency(draw: DrawFn, number: int) -> int:
    """The priority of a history's `number`th request: mostly ahead of those that run."""
    return max(0, 12 - number + pick(draw, (0, 0, 0, 1, 3)))
