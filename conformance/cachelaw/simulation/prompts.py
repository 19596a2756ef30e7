"""A Mooncake trace as prompts, and their replay through a prefix cache."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from cachelaw.simulation.lines import TraceFile
from cachelaw.simulation.mooncake import read_requests
from cachelaw_impl.prefix import PrefixCache

TOKENS_PER_ID = 512
MAX_PROMPT_TOKENS = 2**24
Prompt = NDArray[np.int32]


class _Request(msgspec.Struct):
    input_length: Annotated[int, msgspec.Meta(ge=1, le=MAX_PROMPT_TOKENS)]
    hash_ids: list[int | str]


def read_prompts(file: TraceFile) -> Iterator[Prompt]:
    """Each hash id stands for 512 times a token that no other id has."""
    token_of: dict[int | str, int] = {}
    for number, request in read_requests(file, file, _Request):
        length, needed = request.input_length, -(-request.input_length // TOKENS_PER_ID)
        if needed != len(request.hash_ids):
            raise file.error(
                number,
                f"an input_length of {length} takes {needed} hash_ids of {TOKENS_PER_ID} tokens, "
                f"and there are {len(request.hash_ids)}",
            )
        tokens = [token_of.setdefault(each, len(token_of)) for each in request.hash_ids]
        yield np.repeat(np.array(tokens, np.int32), TOKENS_PER_ID)[:length]


@dataclass
class Run:
    blocks: int
    requests: int = 0
    prompt_tokens: int = 0
    hit_tokens: int = 0
    too_long: int = 0
    """Prompts larger than the whole pool. They count as misses."""


class Replay:
    """One pool size. Held requests leave, the oldest first, to keep their number and make room."""

    def __init__(self, blocks: int, block_size: int, in_flight: int) -> None:
        self.run = Run(blocks)
        self._cache, self._pool_tokens = PrefixCache(blocks, block_size), blocks * block_size
        self._held: deque[int] = deque()
        self._in_flight = in_flight

    def feed(self, prompt: Prompt) -> None:
        run, held = self.run, self._held
        run.requests += 1
        run.prompt_tokens += len(prompt)
        if len(prompt) > self._pool_tokens:
            run.too_long += 1
            return
        if len(held) == self._in_flight:
            self._cache.release(held.popleft())
        while (allocation := self._cache.admit(run.requests, prompt)) is None:
            self._cache.release(held.popleft())
        held.append(run.requests)
        run.hit_tokens += allocation.hit_tokens


class Ceiling:
    """What a pool that never evicts would hit, worked out from the ids without storing tokens."""

    def __init__(self, block_size: int) -> None:
        self.hit_tokens, self._block_size = 0, block_size
        self._nodes: dict[tuple[int, int], int] = {}  # By parent and token.
        self._longest = [0]  # How far into each node's 512 tokens any prompt has gone.

    def feed(self, prompt: Prompt) -> None:
        node = known = 0
        for index, token in enumerate(prompt[::TOKENS_PER_ID].tolist()):
            node = self._nodes.setdefault((node, token), len(self._longest))
            if node == len(self._longest):
                self._longest.append(0)
            length = min(TOKENS_PER_ID, len(prompt) - index * TOKENS_PER_ID)
            known += min(length, self._longest[node])
            self._longest[node] = max(length, self._longest[node])
        self.hit_tokens += min(known, len(prompt) - 1) // self._block_size * self._block_size
