"""The prefix cache as a scheduler sees it: requests and their block tables."""

from array import array
from collections.abc import Hashable, Iterable, Mapping, Sequence
from operator import index
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cachelaw_impl.policy import Policy
from cachelaw_impl.prefix.allocation import NO_BLOCKS, Allocation
from cachelaw_impl.prefix.batch import DecodeBatch
from cachelaw_impl.prefix.host import HostTier, Transfer
from cachelaw_impl.prefix.pool import BlockPool
from cachelaw_impl.prefix.request import MediaItem, Request, Tokens, mark_blocks, pack_tokens
from cachelaw_impl.prefix.tree import PrefixTree

MAX_BLOCKS = 2**30
_NO_ALLOCATIONS: Mapping[Hashable, Allocation] = MappingProxyType({})
_new = tuple.__new__  # A third of the cost of calling Allocation.


class UnknownRequestError(LookupError):
    """The request was never admitted, or has been released."""


class PrefixCache:
    """Gives requests blocks 1 to `num_blocks`, and shares those whose contents are the same.

    A call that finds no room returns None. Misuse raises, and changes nothing. The cache belongs
    to one thread.

    With `publish="allocation"`, hits and block ids are those of vLLM 0.35: a block can be hit as
    soon as it is given out, so the caller must run the forward pass of every allocation. With
    `publish="commit"`, it can be hit after the next `commit`, and a request may leave at any time.

    With `whole_prompt_must_fit`, a request is admitted only if there is room for all its chunks.

    `host` is a new eviction policy whose capacity is a number of blocks in host memory. Evicted
    blocks move there and come back on a hit, through the copies that `take_transfers` asks for.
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
    ) -> None:
        self._num_blocks = _checked("num_blocks", num_blocks, 1, MAX_BLOCKS)
        self._block_size = _checked("block_size", block_size, 1)
        self._vocab_size = _checked("vocab_size", vocab_size, 1)
        if publish not in ("allocation", "commit"):
            raise ValueError(f"publish must be 'allocation' or 'commit', not {publish!r}")
        self._publish_at_once = publish == "allocation"
        self._whole_prompt_must_fit = whole_prompt_must_fit
        self._host = None if host is None else HostTier(host, self._block_size)
        self._pool = BlockPool(self._num_blocks)
        self._tree = PrefixTree(self._num_blocks, self._block_size)
        self._running: dict[Hashable, Request] = {}
        self._preempted: dict[Hashable, Request] = {}
        self._unpublished: dict[Request, None] = {}
        # The tokens of the running requests that are not behind: all that decoding needs.
        self._decoding: dict[Hashable, array[int]] = {}
        self._batch: DecodeBatch | None = None

    @property
    def num_free_blocks(self) -> int:
        """The blocks that no request holds, cached ones included."""
        return self._pool.num_free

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
        if request in self._running or request in self._preempted:
            raise ValueError(f"request {request!r} has already been admitted")
        packed = pack_tokens(tokens, self._vocab_size)
        self._check_length(len(packed))
        marks = mark_blocks(len(packed), self._block_size, salt, lora, media, embeds)
        return self._start(request, Request(packed, marks), chunk)

    def advance(self, request: Hashable, chunk: int | None = None) -> Allocation | None:
        """Give slots to up to `chunk` more of the request's tokens (None: all)."""
        state = self._find(request)
        if not state.behind:
            raise ValueError(f"every token of request {request!r} already has a slot")
        return self._grow(request, state, _left_after(state.behind, chunk), 0)

    def extend(self, request: Hashable, tokens: Tokens, *, drafts: int = 0) -> Allocation | None:
        """Append decoded tokens, and give slots to them and to `drafts` draft tokens.

        The tokens stay even if there is no room, and `advance` asks for their slots again.
        """
        state, packed = self._find_decoding(request), pack_tokens(tokens, self._vocab_size)
        if not packed:
            raise ValueError("extend needs at least one token")
        self._check_length(len(state.tokens) + len(packed) + _checked("drafts", drafts, 0))
        self._batch = None
        state.tokens += packed
        state.behind = len(packed)
        return self._grow(request, state, 0, drafts)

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
        packed, size = pack_tokens(tokens, self._vocab_size), self._block_size
        if len(packed) != len(requests):
            raise ValueError(
                f"{len(packed)} tokens are not one for each of {len(requests)} requests"
            )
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
        return allocations or _NO_ALLOCATIONS

    def take_transfers(self) -> list[Transfer]:
        """The copies that the host tier needs. Run them in order, before the next forward pass."""
        if self._host is None:
            return []
        transfers, self._host.transfers = self._host.transfers, []
        return transfers

    def commit(self) -> None:
        """Say that the forward pass has written every slot given out so far."""
        for state in self._unpublished:
            self._publish(state)
        self._unpublished.clear()

    def preempt(self, request: Hashable) -> None:
        """Take a running request's blocks back, and keep its tokens for `resume`."""
        state = self._find(request)
        self.release(request)
        self._preempted[request] = state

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
        if state := self._running.pop(request, None):
            self._batch = None
            self._decoding.pop(request, None)
            self._unpublished.pop(state, None)
            self._pool.release(state.table, state.published)
        elif not self._preempted.pop(request, None):
            self._find(request)

    def reset(self) -> bool:
        """Forget everything cached. False, and no change, while a request is running."""
        if self._running:
            return False
        self._pool.forget_contents()
        self._tree = PrefixTree(self._num_blocks, self._block_size)
        if self._host:
            self._host.clear()
        return True

    def _find(self, request: Hashable) -> Request:
        if state := self._running.get(request):
            return state
        if request in self._preempted:
            raise ValueError(f"request {request!r} is preempted: resume it first")
        raise UnknownRequestError(f"there is no request {request!r}")

    def _find_decoding(self, request: Hashable) -> Request:
        if (state := self._find(request)).behind:
            raise ValueError(f"request {request!r} has tokens without slots: advance it first")
        return state

    def _batch_of(self, requests: list[Hashable]) -> DecodeBatch:
        """Most steps decode the same requests as the last, so they are looked up only once."""
        if self._batch is None or self._batch.names != requests:
            if len(set(requests)) < len(requests):
                raise ValueError("a batch has each request once")
            states = list(map(self._find_decoding, requests))
            self._batch = DecodeBatch(requests, states, self._block_size)
        return self._batch

    def _check_length(self, length: int) -> None:
        if not length:
            raise ValueError("a prompt needs at least one token")
        if length > self._num_blocks * self._block_size:
            raise ValueError(
                f"{length} tokens can never fit {self._num_blocks} blocks of {self._block_size}"
            )

    def _start(self, request: Hashable, state: Request, chunk: int | None) -> Allocation | None:
        size, length = self._block_size, len(state.tokens)
        hit = self._tree.lookup(state, (length - 1) // size)
        on_host = self._host.match(state, hit, (length - 1) // size) if self._host else []
        hit_tokens = (len(hit) + len(on_host)) * size
        behind = _left_after(length - hit_tokens, chunk)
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
        taken, cached = self._pool.take(count)
        if cached:
            self._tree.evict(taken[count - cached :])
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

    # What `_take` and `_schedule` do, for the one block at which decoding crosses a boundary.

    def _open_block(self, state: Request) -> Allocation:
        if self._host:
            return self._add_blocks(state, 1)
        if (block := self._pool.take_one()) < 0:
            block = -block
            self._tree.evict_one(block)
        state.table.append(block)
        return _new(Allocation, (0, ((block,),)))

    def _close_blocks(self, states: Iterable[Request]) -> None:
        if not self._publish_at_once:
            self._unpublished.update(dict.fromkeys(states))
        elif self._host:
            for state in states:
                self._publish(state)
        else:
            self._tree.publish_last(states)


def _left_after(behind: int, chunk: int | None) -> int:
    return 0 if chunk is None else max(0, behind - _checked("chunk", chunk, 1))


def _checked(name: str, value: int, least: int, most: int = 2**31) -> int:
    try:
        number = index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {number}")
    return number
