"""The prefix cache as a scheduler sees it: requests and their block tables."""

from array import array
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from operator import index
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cachelaw_impl.prefix.pool import BlockPool, Blocks
from cachelaw_impl.prefix.text import MediaItem, Text, Tokens, mark_blocks, pack_tokens
from cachelaw_impl.prefix.tree import Cursor, PrefixTree

MAX_BLOCKS = 2**30


class UnknownRequestError(LookupError):
    """The request was never admitted, or has been released."""


@dataclass(frozen=True, slots=True, eq=False)
class Allocation:
    """A granted call."""

    hit_tokens: int
    """How many leading tokens are already computed. Only an admission or a resumption hits."""
    blocks: tuple[Blocks, ...]
    """The newly taken blocks of each KV group, read-only. They end the request's table."""


def _read_only(blocks: Blocks) -> Blocks:
    blocks.flags.writeable = False
    return blocks


_NO_BLOCKS = Allocation(0, (_read_only(np.empty(0, np.int32)),))


class _Request:
    __slots__ = ("cursor", "published", "scheduled", "table", "text")

    def __init__(self, text: Text, hit: "array[int]", cursor: Cursor, block_size: int) -> None:
        self.text = text
        self.table = hit
        self.scheduled = len(hit) * block_size  # Tokens with slots, drafts aside.
        self.published = len(hit)  # Blocks in the tree.
        self.cursor = cursor


class PrefixCache:
    """Gives requests blocks 1 to `num_blocks`, and shares those whose contents are the same.

    A call that finds no room returns None. Misuse raises, and changes nothing. The cache belongs
    to one thread.

    With `publish="allocation"`, hits and block ids are those of vLLM 0.35: a block can be hit as
    soon as it is given out, so the caller must run the forward pass of every allocation. With
    `publish="commit"`, it can be hit after the next `commit`, and a request may leave at any time.
    """

    def __init__(
        self,
        num_blocks: int,
        block_size: int = 16,
        *,
        vocab_size: int = 2**31,
        publish: Literal["allocation", "commit"] = "allocation",
    ) -> None:
        self._num_blocks = _checked("num_blocks", num_blocks, 1, MAX_BLOCKS)
        self._block_size = _checked("block_size", block_size, 1)
        self._vocab_size = _checked("vocab_size", vocab_size, 1)
        if publish not in ("allocation", "commit"):
            raise ValueError(f"publish must be 'allocation' or 'commit', not {publish!r}")
        self._publish_at_once = publish == "allocation"
        self._pool = BlockPool(self._num_blocks)
        self._tree = PrefixTree(self._num_blocks, self._block_size)
        self._running: dict[Hashable, _Request] = {}
        self._preempted: dict[Hashable, Text] = {}
        self._unpublished: dict[_Request, None] = {}

    @property
    def num_free_blocks(self) -> int:
        """The blocks that no request holds, cached ones included."""
        return self._pool.num_free

    def block_table(self, request: Hashable) -> Blocks:
        """A copy of a running request's block ids, in the order of its positions."""
        return np.array(self._find(request).table, np.int32)

    def admit(
        self,
        request: Hashable,
        tokens: Tokens,
        *,
        chunk: int | None = None,
        salt: Hashable = None,
        lora: Hashable = None,
        media: Iterable[MediaItem] = (),
        embeds: NDArray[Any] | None = None,
    ) -> Allocation | None:
        """Look a prompt up, and give slots to the hit and up to `chunk` tokens more (None: all).

        Only requests with equal `salt` and `lora` share, so `lora` must identify the weights and
        not just name them. `embeds` has a row for each token. A refused request is forgotten.
        """
        if request in self._running or request in self._preempted:
            raise ValueError(f"request {request!r} has already been admitted")
        packed = pack_tokens(tokens, self._vocab_size)
        self._check_length(len(packed))
        marks = mark_blocks(len(packed), self._block_size, (salt, lora), media, embeds)
        return self._start(request, Text(packed, marks), chunk)

    def advance(self, request: Hashable, chunk: int | None = None) -> Allocation | None:
        """Give slots to up to `chunk` more of the request's tokens (None: all)."""
        state = self._find(request)
        if state.scheduled == len(state.text.tokens):
            raise ValueError(f"every token of request {request!r} already has a slot")
        return self._grow(state, _chunk_end(state, chunk), 0)

    def extend(self, request: Hashable, tokens: Tokens, *, drafts: int = 0) -> Allocation | None:
        """Append decoded tokens, and give slots to them and to `drafts` draft tokens.

        The tokens stay even if there is no room, and `advance` asks for their slots again.
        """
        state = self._find(request)
        packed, known = pack_tokens(tokens, self._vocab_size), state.text.tokens
        if state.scheduled < len(known):
            raise ValueError(f"request {request!r} has tokens without slots: advance it first")
        if not packed:
            raise ValueError("extend needs at least one token")
        self._check_length(len(known) + len(packed) + _checked("drafts", drafts, 0))
        known += packed
        return self._grow(state, len(known), drafts)

    def commit(self) -> None:
        """Say that the forward pass has written every slot given out so far."""
        for state in self._unpublished:
            self._publish(state)
        self._unpublished.clear()

    def preempt(self, request: Hashable) -> None:
        """Take a running request's blocks back, and keep its tokens for `resume`."""
        text = self._find(request).text
        self.release(request)
        self._preempted[request] = text

    def resume(self, request: Hashable, chunk: int | None = None) -> Allocation | None:
        """Admit a preempted request again. It can hit its own blocks. If refused, it waits on."""
        if request not in self._preempted:
            self._find(request)
            raise ValueError(f"request {request!r} is running, not preempted")
        allocation = self._start(request, self._preempted[request], chunk)
        if allocation:
            del self._preempted[request]
        return allocation

    def release(self, request: Hashable) -> None:
        """End a request, running or preempted. Its full blocks stay cached until evicted."""
        if self._preempted.pop(request, None):
            return
        state = self._find(request)
        del self._running[request]
        self._unpublished.pop(state, None)
        freed = self._pool.drop(np.frombuffer(state.table, np.int32)[::-1])
        cached = self._tree.is_cached(freed)
        self._pool.give_back(first=freed[~cached], last=freed[cached])

    def reset(self) -> bool:
        """Forget everything cached. False, and no change, while a request is running."""
        if not self._running:
            self._tree.clear()
        return not self._running

    def _find(self, request: Hashable) -> _Request:
        if state := self._running.get(request):
            return state
        if request in self._preempted:
            raise ValueError(f"request {request!r} is preempted: resume it first")
        raise UnknownRequestError(f"there is no request {request!r}")

    def _check_length(self, length: int) -> None:
        if not length:
            raise ValueError("a prompt needs at least one token")
        if length > self._num_blocks * self._block_size:
            raise ValueError(
                f"{length} tokens can never fit {self._num_blocks} blocks of {self._block_size}"
            )

    def _start(self, request: Hashable, text: Text, chunk: int | None) -> Allocation | None:
        size = self._block_size
        hit, cursor = self._tree.lookup(text, (len(text.tokens) - 1) // size)
        state = _Request(text, hit, cursor, size)
        hit_tokens, end = state.scheduled, _chunk_end(state, chunk)
        shared = np.array(hit, np.int32)
        idle = self._pool.idle(shared)
        missing = -(-end // size) - len(hit)
        if missing + len(idle) > self._pool.num_free:
            return None
        self._pool.hold(shared, idle)
        self._running[request] = state
        taken = self._take(state, missing)
        self._schedule(state, end)
        return Allocation(hit_tokens, (taken,))

    def _grow(self, state: _Request, end: int, drafts: int) -> Allocation | None:
        missing = -(-(end + drafts) // self._block_size) - len(state.table)
        if missing > self._pool.num_free:
            return None
        allocation = Allocation(0, (self._take(state, missing),)) if missing > 0 else _NO_BLOCKS
        self._schedule(state, end)
        return allocation

    def _take(self, state: _Request, count: int) -> Blocks:
        taken, evicted = self._pool.take(count)
        if len(evicted):
            self._tree.evict(evicted)
        state.table.frombytes(taken.tobytes())
        return _read_only(taken)

    def _schedule(self, state: _Request, end: int) -> None:
        state.scheduled = end
        if end // self._block_size > state.published:
            if self._publish_at_once:
                self._publish(state)
            else:
                self._unpublished[state] = None

    def _publish(self, state: _Request) -> None:
        start, state.published = state.published, state.scheduled // self._block_size
        state.cursor = self._tree.publish(
            state.cursor, state.text, state.table, start, state.published
        )


def _chunk_end(state: _Request, chunk: int | None) -> int:
    length = len(state.text.tokens)
    return length if chunk is None else min(length, state.scheduled + _checked("chunk", chunk, 1))


def _checked(name: str, value: int, least: int, most: int = 2**31) -> int:
    try:
        number = index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {number}")
    return number
