"""The prefix cache as a scheduler sees it: requests and their block tables."""

from array import array
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cachelaw_impl.policy import Policy
from cachelaw_impl.prefix.allocation import NO_BLOCKS, Allocation, new
from cachelaw_impl.prefix.allocator import Allocator, left_after
from cachelaw_impl.prefix.batch import DecodeBatch
from cachelaw_impl.prefix.events import EventLog, KVEvent
from cachelaw_impl.prefix.eviction import EvictionOrder, order_for
from cachelaw_impl.prefix.groups import Layers, make_groups
from cachelaw_impl.prefix.host import HostTier, Transfer
from cachelaw_impl.prefix.indices import INT32
from cachelaw_impl.prefix.pins import pin_of
from cachelaw_impl.prefix.request import (
    PLAIN,
    MediaItem,
    Request,
    Tokens,
    checked,
    new_request,
    pack_tokens,
)

MAX_BLOCKS = 2**30
NO_ALLOCATIONS: Mapping[Hashable, Allocation] = MappingProxyType({})


class UnknownRequestError(LookupError):
    """The request was never admitted, or has been released."""


class PrefixCache(Allocator):
    """Gives requests blocks 1 to `num_blocks`, and shares those whose contents are the same.

    A call that finds no room returns None. Misuse raises, and changes nothing. The cache belongs
    to one thread. The options below may be combined freely.

    `windows` has, for each KV group, the positions that its attention spans, or None for all. A
    block that falls behind a window goes back to the pool, still cached, and leaves a 0 in the
    table. That happens when the request next asks for slots, so it may ask once a forward pass.
    `Layers` in place of a window gives a group another kind or a larger block. With a group of
    recurrent state, blocks are always published at `commit`.

    With `lookahead`, a draft model's KV depends on that many tokens after each position. A block is
    then shared only if those are equal too, and each allocation has that many slots to spare.

    With `publish="allocation"`, hits and block ids are those of vLLM 0.35: a block can be hit as
    soon as it is given out, so the caller must run the forward pass of every allocation. With
    `publish="commit"`, it can be hit after the next `commit`, and a request may leave at any time.

    With `whole_prompt_must_fit`, a request is admitted only if there is room for all its chunks.

    `host` is a new eviction policy whose capacity is a number of blocks in host memory. Evicted
    blocks move there and come back on a hit, through the copies that `take_transfers` asks for.

    With `events`, the changes to the cached blocks wait for `take_events`.

    `policy` says which cached block is evicted next: one of `POLICY_NAMES`, or an `EvictionOrder`
    that serves no other cache.
    """

    def __init__(
        self,
        num_blocks: int,
        block_size: int = 16,
        windows: Iterable[int | Layers | None] = (None,),
        *,
        lookahead: int = 0,
        vocab_size: int = 2**31,
        publish: Literal["allocation", "commit"] = "allocation",
        whole_prompt_must_fit: bool = False,
        host: Policy[bytes] | None = None,
        events: bool = False,
        policy: str | EvictionOrder = "lru",
    ) -> None:
        if publish not in ("allocation", "commit"):
            raise ValueError(f"publish must be 'allocation' or 'commit', not {publish!r}")
        self._vocab_size = checked("vocab_size", vocab_size, 1)
        size = checked("block_size", block_size, 1)
        shape = (
            checked("num_blocks", num_blocks, 1, MAX_BLOCKS),
            size,
            checked("lookahead", lookahead, 0),
        )
        groups = make_groups(windows, size)
        if lookahead and any(group.is_state for group in groups):
            raise ValueError("a group of recurrent state does not go with a lookahead")
        order = order_for(policy)
        super().__init__(
            *shape,
            groups,
            publish == "allocation",
            whole_prompt_must_fit,
            None if host is None else HostTier(host, shape[2]),
            EventLog(shape[0], shape[2]) if events else None,
            order,
        )
        if order is not None:
            order.start(*shape)
        self._pool_tokens = shape[0] * size
        self._pins: dict[Hashable, Request] = {}
        self._preempted: dict[Hashable, Request] = {}
        self._batch: DecodeBatch | None = None

    @property
    def num_free_blocks(self) -> int:
        """The blocks that no request holds, cached ones included."""
        return self._pool.num_free

    def free_blocks(self) -> NDArray[np.intp]:
        """Their ids, in no particular order. It takes time in proportion to the pool."""
        return self._pool.free_blocks()

    def block_table(self, request: Hashable, group: int = 0) -> NDArray[np.int32]:
        """A copy of a running request's block ids in one group, with 0 behind the window."""
        tables = (self._running.get(request) or self._find(request)).tables
        if group or type(group) is not int:
            group = checked("group", group, 0, len(tables) - 1)
        return np.frombuffer(tables[group][:], INT32)

    def admit(
        self,
        request: Hashable,
        tokens: Tokens,
        *,
        chunk: int | None = None,
        external: int = 0,
        delayed: bool = False,
        salt: str | None = None,
        lora: str | None = None,
        media: Iterable[MediaItem] = (),
        embeds: NDArray[Any] | None = None,
        priority: int = 0,
    ) -> Allocation | None:
        """Look a prompt up, and give slots to the hit and up to `chunk` tokens more (None: all).

        Only requests with equal `salt` and `lora` share, so `lora` must identify the weights and
        not just name them. `embeds` has a row for each token. A refused request is forgotten.
        A higher `priority` keeps its blocks longer, under a policy that heeds it.

        A connector may have the KV of the first `external` tokens. Those beyond the hit get slots
        for it to fill, and the chunk follows them. If there are any and they are `delayed`, there
        is no chunk, and nothing can hit them until `finish_load`.
        """
        if request in self._running or request in self._preempted:
            raise ValueError(f"request {request!r} has already been admitted")
        packed, size = pack_tokens(tokens, self._vocab_size), self._block_size
        if not 0 < len(packed) <= self._pool_tokens:
            self._check_length(len(packed))
        if salt is None and lora is None and embeds is None and not (media or self._scales):
            state = Request(packed, PLAIN, size)
        else:
            extras = (salt, lora, media, embeds, self._lookahead)
            state = new_request(packed, size, self._scales, *extras)
        if priority != 0:
            state.priority = checked("priority", priority, -(2**31), 2**31 - 1)
        return self._start(request, state, chunk, external, delayed)

    def advance(self, request: Hashable, chunk: int | None = None) -> Allocation | None:
        """Give slots to up to `chunk` more of the request's tokens (None: all)."""
        if not (state := self._find(request)).waiting:
            raise ValueError(f"every token of request {request!r} already has a slot")
        waiting = left_after(state.waiting, chunk)
        if state.loading:
            raise ValueError(f"request {request!r} is waiting for a load: finish_load comes first")
        return self._grow(state, waiting, 0)

    def extend(self, request: Hashable, tokens: Tokens, *, drafts: int = 0) -> Allocation | None:
        """Append decoded tokens, and give slots to them and to `drafts` draft tokens.

        The tokens stay even if there is no room, and `advance` asks for their slots again.
        """
        state, packed = self._find_decoding(request), pack_tokens(tokens, self._vocab_size)
        if not packed:
            raise ValueError("extend needs at least one token")
        if drafts and self._has_state:
            raise ValueError("a recurrent state cannot be rolled back, so it takes no drafts")
        self._end_batch()
        self._check_length(len(state.tokens) + len(packed) + checked("drafts", drafts, 0))
        state.tokens += packed
        state.waiting = len(packed)
        return self._grow(state, 0, drafts)

    def append(self, request: Hashable, token: int) -> Allocation | None:
        """`extend` by one token, several times faster."""
        try:
            state = self._running[request]
            if state.quiet and token < self._vocab_size:
                state.tokens.append(token)
                state.quiet -= 1
                return self._no_blocks
            ordinary = type(token) is int and 0 <= token < self._vocab_size and not state.waiting
        except (KeyError, OverflowError, TypeError):
            ordinary = False
        if not ordinary:
            return self.extend(request, (token,))  # It converts, or raises with the reason.
        if self._batch:
            self._end_batch()
        tokens, size = state.tokens, self._block_size
        if not (self._plain and (pool := self._pool).num_free):
            self._check_length(len(tokens) + 1)
            tokens.append(token)
            state.waiting = 1
            return self._grow(state, 0, 0)
        length = len(tokens)
        tokens.append(token)
        allocation = NO_BLOCKS
        if length == len(table := state.tables[0]) * size:
            table.append(block := self._take(1)[0] if self._watched else pool.take_one())
            allocation = new(Allocation, (0, ((block,),)))
        if filled := (length + 1) % size:
            state.quiet = size - 1 - filled
        elif self._publish_at_once and not self._watched:
            self._tree.publish_last((state,), 0)
        else:
            self._close_blocks((state,))
        return allocation

    def append_batch(
        self, requests: Sequence[Hashable], tokens: Tokens
    ) -> Mapping[Hashable, Allocation] | None:
        """`append` a token to each request, and return the allocations that have a new block.

        If there is no room for them all, it returns None and no token is appended.
        """
        packed, size, names = pack_tokens(tokens, self._vocab_size), self._block_size, [*requests]
        if len(packed) != len(names):
            raise ValueError(f"{len(packed)} tokens are not one for each of {len(names)} requests")
        if (batch := self._batch) is None or batch.names != names:
            if len(set(names)) < len(names):
                raise ValueError("a batch has each request once")
            states = list(map(self._find_decoding, names))
            self._end_batch()
            # Draft tokens may have left a request a spare block.
            if not self._plain or any(
                len(state.tables[0]) * size - len(state.tokens) >= size for state in states
            ):
                return self._append_each(names, states, packed)
            batch = self._batch = DecodeBatch(names, states, size)
        allocations = NO_ALLOCATIONS
        if opening := batch.full:
            if len(opening.names) > self._pool.num_free:
                self._check_length(max(len(state.tokens) for state in opening.requests) + 1)
                return None
            allocations = opening.give(self._take(len(opening.names)))
        batch.append(packed)
        if batch.full:
            self._close_blocks(batch.full.requests)
        return allocations

    def commit(self) -> None:
        """Say that the forward pass has written every slot given out so far."""
        for state in self._unpublished:
            self._publish(state)
        self._unpublished.clear()

    def is_loading(self, request: Hashable) -> bool:
        """Whether a running request waits for `finish_load`."""
        return self._find(request).loading

    def finish_load(self, request: Hashable) -> None:
        """Say that a request's delayed tokens have arrived, so that it can `advance`."""
        if not (state := self._find(request)).loading:
            raise ValueError(f"request {request!r} is not waiting for a load")
        state.loading = False
        self._publish(state)

    def preempt(self, request: Hashable) -> None:
        """Take a running request's blocks back, and keep its tokens for `resume`."""
        state = self._find(request)
        self.release(request)
        self._preempted[request] = state

    def resume(
        self,
        request: Hashable,
        chunk: int | None = None,
        *,
        external: int = 0,
        delayed: bool = False,
    ) -> Allocation | None:
        """Admit a preempted request again. It can hit its own blocks. If refused, it waits on."""
        if request not in self._preempted:
            self._find(request)
            raise ValueError(f"request {request!r} is running, not preempted")
        if allocation := self._start(request, self._preempted[request], chunk, external, delayed):
            del self._preempted[request]
        return allocation

    def release(self, request: Hashable) -> None:
        """End a request, running or preempted. Its full blocks stay cached until evicted."""
        if state := self._running.pop(request, None):
            if self._batch:
                self._end_batch()
            if self._unpublished:
                self._unpublished.pop(state, None)
            if self._lru:
                self._lru.release(state.tables[0], state.published)
            else:
                self._let_go(state)
        elif not self._preempted.pop(request, None):
            self._find(request)

    def pin(self, request: Hashable, tokens: int | None = None) -> int:
        """Keep a running request's first `tokens` (None: all) cached, also after its release,
        until `unpin` or `reset`. Returns how many that is: those in blocks that can be hit now."""
        state = self._find(request)
        if request in self._pins:
            raise ValueError(f"request {request!r} already has a pin")
        most = len(state.tokens) if tokens is None else checked("tokens", tokens, 0)
        pin, blocks = pin_of(state, self._groups, most // self._block_size)
        self._pool.hold(blocks, 0)
        self._pins[request] = pin
        return pin.window_at

    def unpin(self, request: Hashable) -> None:
        """Let a pinned prefix be evicted again."""
        if request not in self._pins:
            raise UnknownRequestError(f"there is no pin of a request {request!r}")
        self._let_go(self._pins.pop(request))

    def reset(self) -> bool:
        """Forget everything cached, and the pins. False, and no change, while a request runs."""
        if self._running:
            return False
        for request in list(self._pins):
            self.unpin(request)
        self._pool.forget_contents()
        self._tree.clear()
        if self._host:
            self._host.clear()
        if self._events:
            self._events.pending.append(KVEvent("cleared"))
        return True

    def take_events(self) -> list[KVEvent]:
        """What has happened to the cached blocks since the last call, if `events` is on."""
        if self._events is None:
            return []
        events, self._events.pending = self._events.pending, []
        return events

    def take_transfers(self) -> list[Transfer]:
        """The copies that the host tier needs. Run them in order, before the next forward pass."""
        if self._host is None:
            return []
        transfers, self._host.transfers = self._host.transfers, []
        return transfers

    def _end_batch(self) -> None:
        if self._batch:
            self._batch.end()
            self._batch = None

    def _append_each(
        self, names: list[Hashable], states: list[Request], tokens: "array[int]"
    ) -> Mapping[Hashable, Allocation] | None:
        busy, missing = [state for state in states if not state.quiet], 0
        self._check_length(max((len(state.tokens) for state in busy), default=0) + 1)
        for state in busy:
            self._slide(state)
            missing += self._blocks_in(
                self._missing(state, len(state.tokens) + 1 + self._lookahead)
            )
        if missing > self._pool.num_free:
            return None
        results = zip(names, map(self.append, names, tokens), strict=True)
        return {name: got for name, got in results if got and any(got.blocks)} or NO_ALLOCATIONS

    def _find(self, request: Hashable) -> Request:
        if state := self._running.get(request):
            return state
        if request in self._preempted:
            raise ValueError(f"request {request!r} is preempted: resume it first")
        raise UnknownRequestError(f"there is no request {request!r}")

    def _find_decoding(self, request: Hashable) -> Request:
        if (state := self._find(request)).waiting:
            raise ValueError(f"request {request!r} has tokens without slots: advance it first")
        return state

    def _check_length(self, length: int) -> None:
        if not length:
            raise ValueError("a prompt needs at least one token")
        if length > self._pool_tokens:
            raise ValueError(
                f"{length} tokens can never fit {self._num_blocks} blocks of {self._block_size}"
            )
