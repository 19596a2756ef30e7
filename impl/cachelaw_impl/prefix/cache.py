"""The prefix cache as a scheduler sees it: requests and their block tables."""

from array import array
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cachelaw_impl.policy import Policy
from cachelaw_impl.prefix.allocation import NO_BLOCKS, Allocation
from cachelaw_impl.prefix.base import NO_ALLOCATIONS, CacheBase, left_after
from cachelaw_impl.prefix.batch import DecodeBatch
from cachelaw_impl.prefix.host import HostTier, Transfer
from cachelaw_impl.prefix.request import MediaItem, Request, Tokens, mark_blocks

_new = tuple.__new__  # A third of the cost of calling Allocation.


class PrefixCache(CacheBase[Request]):
    """Gives requests blocks 1 to `num_blocks`, and shares those whose contents are the same.

    A call that finds no room returns None. Misuse raises, and changes nothing. The cache belongs
    to one thread.

    With `publish="allocation"`, hits and block ids are those of vLLM 0.35: a block can be hit as
    soon as it is given out, so the caller must run the forward pass of every allocation. With
    `publish="commit"`, it can be hit after the next `commit`, and a request may leave at any time.

    With `whole_prompt_must_fit`, a request is admitted only if there is room for all its chunks.

    `host` is a new eviction policy whose capacity is a number of blocks in host memory. Evicted
    blocks move there and come back on a hit, through the copies that `take_transfers` asks for.

    With `events`, the changes to the cached blocks wait for `take_events`.
    """

    def __init__(
        self,
        num_blocks: int,
        block_size: int = 16,
        *,
        vocab_size: int = 2**31,
        publish: Literal["allocation", "commit"] = "allocation",
        whole_prompt_must_fit: bool = False,
        host: Policy[bytes] | None = None,
        events: bool = False,
    ) -> None:
        super().__init__(num_blocks, block_size, vocab_size, publish, whole_prompt_must_fit, events)
        self._host = None if host is None else HostTier(host, self._block_size)

    def block_table(self, request: Hashable) -> NDArray[np.int32]:
        """A copy of a running request's block ids, in the order of its positions."""
        return np.frombuffer(self._find(request).table[:], np.int32)

    def admit(
        self,
        request: Hashable,
        tokens: Tokens,
        *,
        chunk: int | None = None,
        salt: str | None = None,
        lora: str | None = None,
        media: Iterable[MediaItem] = (),
        embeds: NDArray[Any] | None = None,
    ) -> Allocation | None:
        """Look a prompt up, and give slots to the hit and up to `chunk` tokens more (None: all).

        Only requests with equal `salt` and `lora` share, so `lora` must identify the weights and
        not just name them. `embeds` has a row for each token. A refused request is forgotten.
        """
        packed = self._pack_prompt(request, tokens)
        marks = mark_blocks(len(packed), self._block_size, salt, lora, media, embeds)
        return self._start(request, Request(packed, marks), chunk)

    def append(self, request: Hashable, token: int) -> Allocation | None:
        """`extend` by one token, several times faster."""
        try:
            tokens = self._decoding[request]
            if token < self._vocab_size:
                tokens.append(token)
                self._batch = None
                length = len(tokens)
                if length % self._block_size > 1:
                    return NO_BLOCKS
            else:
                length = 0
        except (KeyError, OverflowError, TypeError):
            length = 0
        if not length:
            return self.extend(request, (token,))  # It raises, with the reason.
        state, allocation = self._running[request], NO_BLOCKS
        if length > len(state.table) * self._block_size:
            if not self._pool.num_free:
                return self.extend(request, (tokens.pop(),))
            allocation = self._open_block(state)
        if not length % self._block_size:
            self._close_blocks((state,))
        return allocation

    def append_batch(
        self, requests: Sequence[Hashable], tokens: Tokens
    ) -> Mapping[Hashable, Allocation] | None:
        """`append` a token to each request, and return the allocations that have a new block.

        If there is no room for them all, it returns None and no token is appended.
        """
        packed, size = self._pack_step(requests, tokens), self._block_size
        batch = self._batch_of(list(requests))
        boundary = batch.at_boundary()
        # Draft tokens may have left a request a spare block.
        opening = [state for state in boundary if len(state.tokens) == len(state.table) * size]
        if len(opening) > self._pool.num_free:
            self._check_length(max(len(state.tokens) for state in opening) + 1)
            return None
        batch.append(packed)
        allocations = {}
        if opening:
            for state, block in zip(opening, self._take(len(opening), []), strict=True):
                state.table.append(block)
                allocations[boundary[state]] = _new(Allocation, (0, ((block,),)))
        self._close_blocks(batch.at_boundary())
        return allocations or NO_ALLOCATIONS

    def resume(self, request: Hashable, chunk: int | None = None) -> Allocation | None:
        """Admit a preempted request again. It can hit its own blocks. If refused, it waits on."""
        return self._restart(request, lambda state: self._start(request, state, chunk))

    def reset(self) -> bool:
        if (done := super().reset()) and self._host:
            self._host.clear()
        return done

    def take_transfers(self) -> list[Transfer]:
        """The copies that the host tier needs. Run them in order, before the next forward pass."""
        if self._host is None:
            return []
        transfers, self._host.transfers = self._host.transfers, []
        return transfers

    def _batch_of(self, requests: list[Hashable]) -> DecodeBatch:
        """Most steps decode the same requests as the last, so they are looked up only once."""
        if self._batch is None or self._batch.names != requests:
            self._batch = DecodeBatch(requests, self._find_all_decoding(requests), self._block_size)
        return self._batch

    def _start(self, request: Hashable, state: Request, chunk: int | None) -> Allocation | None:
        size, length = self._block_size, len(state.tokens)
        hit = self._tree.lookup(state, (length - 1) // size)
        on_host = self._host.match(state, hit, (length - 1) // size) if self._host else []
        hit_tokens = (len(hit) + len(on_host)) * size
        behind = left_after(length - hit_tokens, chunk)
        missing = -((behind - length) // size) - len(hit)
        needed = -(-length // size) - len(hit) if self._whole_prompt_must_fit else missing
        if needed > self._pool.num_free or (hit and not self._pool.hold(hit, needed)):
            return None
        state.table, state.published = hit, len(hit)
        self._running[request] = state
        taken = self._take(missing, on_host)
        hit += taken
        self._schedule(request, state, behind)
        return _new(Allocation, (hit_tokens, (tuple(taken.tolist()),)))

    def _grow(
        self, request: Hashable, state: Request, behind: int, drafts: int
    ) -> Allocation | None:
        missing = -((behind - drafts - len(state.tokens)) // self._block_size) - len(state.table)
        if missing > self._pool.num_free:
            self._decoding.pop(request, None)
            return None
        allocation = self._add_blocks(state, missing) if missing > 0 else NO_BLOCKS
        self._schedule(request, state, behind)
        return allocation

    def _add_blocks(self, state: Request, count: int) -> Allocation:
        state.table += (taken := self._take(count, []))
        return Allocation(0, (tuple(taken),))

    def _take(self, count: int, on_host: list[bytes]) -> "array[int]":
        taken, cached = self._evict_for(count)
        if self._host:
            self._host.exchange(taken[count - cached :], on_host, taken)
        return taken

    def _schedule(self, request: Hashable, state: Request, behind: int) -> None:
        state.behind = behind
        if not behind:
            self._decoding[request] = state.tokens
        if (len(state.tokens) - behind) // self._block_size > state.published:
            if self._publish_at_once:
                self._publish(state)
            else:
                self._unpublished[state] = None

    def _publish(self, state: Request) -> None:
        start, end = state.published, (len(state.tokens) - state.behind) // self._block_size
        state.published = end
        self._tree.publish(state, start, end)
        if self._host:
            self._host.name(state, start, end)
        if self._events:
            self._events.stored(state, start, end)

    def _give_back(self, state: Request) -> None:
        self._pool.release(state.table, state.published)

    # What `_take` and `_schedule` do, for the one block at which decoding crosses a boundary.

    def _open_block(self, state: Request) -> Allocation:
        if self._host:
            return self._add_blocks(state, 1)
        state.table.append(block := self._evict_for_one())
        return _new(Allocation, (0, ((block,),)))

    def _close_blocks(self, states: Iterable[Request]) -> None:
        if not self._publish_at_once:
            self._unpublished.update(dict.fromkeys(states))
        elif self._host or self._events:
            for state in states:
                self._publish(state)
        else:
            self._tree.publish_last(states)
