"""The prefix cache for several KV groups, a KV connector or a draft model."""

from array import array
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cachelaw_impl.prefix.allocation import Allocation
from cachelaw_impl.prefix.base import NO_ALLOCATIONS, CacheBase, left_after
from cachelaw_impl.prefix.lanes import HybridRequest, common_hit
from cachelaw_impl.prefix.request import MediaItem, Tokens, checked, mark_blocks

MAX_GROUPS = 64
_GAP = array("i", [0])


class HybridCache(CacheBase[HybridRequest]):
    """A `PrefixCache` whose requests have a table for each of several groups, from one pool.

    `windows` has, for each group, the positions that its attention spans, or None for all. A block
    that falls behind a window goes back to the pool, still cached, and leaves a 0 in the table.
    That happens when the request next asks for slots, so it may ask only once a forward pass.

    With `lookahead`, a draft model's KV depends on that many tokens after each position. A block is
    then shared only if those are equal too, and each allocation has that many slots to spare.
    """

    def __init__(
        self,
        num_blocks: int,
        block_size: int = 16,
        windows: Iterable[int | None] = (None,),
        *,
        lookahead: int = 0,
        vocab_size: int = 2**31,
        publish: Literal["allocation", "commit"] = "allocation",
        whole_prompt_must_fit: bool = False,
        events: bool = False,
    ) -> None:
        self._windows = tuple(
            None if window is None else checked("a window", window, 2) for window in windows
        )
        checked("the number of windows", len(self._windows), 1, MAX_GROUPS)
        super().__init__(
            num_blocks, block_size, vocab_size, publish, whole_prompt_must_fit, events, lookahead
        )
        self._no_blocks = Allocation(0, ((),) * len(self._windows))

    def block_table(self, request: Hashable, group: int = 0) -> NDArray[np.int32]:
        """A copy of a running request's block ids in one group, with 0 behind the window."""
        lanes = self._find(request).lanes
        return np.frombuffer(lanes[checked("group", group, 0, len(lanes) - 1)].table[:], np.int32)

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
    ) -> Allocation | None:
        """`PrefixCache.admit`, where a connector has the KV of the first `external` tokens.

        Those beyond the hit get slots for it to fill, and the chunk follows them. If there are any
        and they are `delayed`, there is no chunk, and nothing can hit them until `finish_load`.
        """
        packed, size = self._pack_prompt(request, tokens), self._block_size
        marks = mark_blocks(len(packed), size, salt, lora, media, embeds, self._lookahead)
        state = HybridRequest(packed, marks, self._windows)
        return self._start(request, state, chunk, external, delayed)

    def resume(
        self,
        request: Hashable,
        chunk: int | None = None,
        *,
        external: int = 0,
        delayed: bool = False,
    ) -> Allocation | None:
        """Admit a preempted request again. It can hit its own blocks. If refused, it waits on."""
        return self._restart(
            request, lambda state: self._start(request, state, chunk, external, delayed)
        )

    def is_loading(self, request: Hashable) -> bool:
        """Whether a running request waits for `finish_load`."""
        return self._find(request).loading

    def finish_load(self, request: Hashable) -> None:
        """Say that a request's delayed tokens have arrived, so that it can `advance`."""
        if not (state := self._find(request)).loading:
            raise ValueError(f"request {request!r} is not waiting for a load")
        state.loading = False
        self._publish(state)

    def append(self, request: Hashable, token: int) -> Allocation | None:
        """`extend` by one token, several times faster."""
        state = self._running.get(request)
        if state is None or type(token) is not int or not 0 <= token < self._vocab_size:
            return self.extend(request, (token,))
        if len(state.tokens) < state.quiet:
            state.tokens.append(token)
            return self._no_blocks
        self._check_length(len(self._find_decoding(request).tokens) + 1)
        state.tokens.append(token)
        state.behind = 1
        return self._grow(request, state, 0, 0)

    def append_batch(
        self, requests: Sequence[Hashable], tokens: Tokens
    ) -> Mapping[Hashable, Allocation] | None:
        """`append` a token to each request, and return the allocations that have a new block.

        If there is no room for them all, it returns None and no token is appended.
        """
        packed, states = self._pack_step(requests, tokens), self._find_all_decoding(requests)
        busy = [state for state in states if len(state.tokens) >= state.quiet]
        self._check_length(max((len(state.tokens) for state in busy), default=0) + 1)
        for state in busy:
            self._slide(state, len(state.tokens))
        missing = sum(self._missing(state, len(state.tokens) + 1) for state in busy)
        if missing * len(self._windows) > self._pool.num_free:
            return None
        results = zip(requests, map(self.append, requests, packed), strict=True)
        return {name: new for name, new in results if new and new.blocks[0]} or NO_ALLOCATIONS

    def _start(
        self,
        request: Hashable,
        state: HybridRequest,
        chunk: int | None,
        external: int,
        delayed: bool,
    ) -> Allocation | None:
        size, length, lanes = self._block_size, len(state.tokens), state.lanes
        external = checked("external", external, 0, length - 1)
        limit = max(0, length - (self._lookahead or 1)) // size
        count, rows = common_hit(self._tree, lanes, limit, size)
        position, hit = max(count * size, external), array("i")
        behind, supplied = left_after(length - position, chunk), -(-position // size)
        state.loading = delayed and position > count * size
        behind = length - position if state.loading else behind
        wanted = supplied if state.loading else self._blocks_for(length - behind)
        for lane, row in zip(lanes, rows, strict=True):
            lane.released = lane.blocks_behind(position, size)
            hit += (held := row[lane.released : count])
            lane.table = _GAP * lane.released + held
        had = [len(lane.table) for lane in lanes]
        gate = max(wanted, -(-length // size)) if self._whole_prompt_must_fit else wanted
        needed = gate * len(lanes) - sum(had)
        if needed > self._pool.num_free or (hit and not self._pool.hold(hit, needed)):
            return None
        state.published = count
        self._running[request] = state
        if supplied > count:
            self._lengthen(state, supplied)
        self._lengthen(state, wanted)
        self._schedule(state, behind)
        new = (tuple(lane.table[first:].tolist()) for lane, first in zip(lanes, had, strict=True))
        return Allocation(count * size, tuple(new))

    def _grow(
        self, request: Hashable, state: HybridRequest, behind: int, drafts: int
    ) -> Allocation | None:
        if state.loading:
            raise ValueError(f"request {request!r} is waiting for a load: finish_load comes first")
        self._slide(state, len(state.tokens) - state.behind)
        allocation, lanes = self._no_blocks, state.lanes
        if missing := self._missing(state, len(state.tokens) - behind + drafts):
            if missing * len(lanes) > self._pool.num_free:
                state.quiet = 0
                return None
            self._lengthen(state, len(lanes[0].table) + missing)
            allocation = Allocation(0, tuple([tuple(lane.table[-missing:]) for lane in lanes]))
        self._schedule(state, behind)
        return allocation

    def _blocks_for(self, positions: int) -> int:
        return min(-(-(positions + self._lookahead) // self._block_size), self._num_blocks)

    def _missing(self, state: HybridRequest, positions: int) -> int:
        """In each group: the tables of a running request are equally long."""
        return max(0, self._blocks_for(positions) - len(state.lanes[0].table))

    def _lengthen(self, state: HybridRequest, length: int) -> None:
        for lane in state.lanes:
            if (count := length - len(lane.table)) == 1:
                lane.table.append(self._evict_for_one())
            elif count > 0:
                lane.table += self._evict_for(count)[0]

    def _slide(self, state: HybridRequest, position: int) -> None:
        for lane in state.lanes:
            first = lane.released
            if lane.reach and (end := (position - lane.reach) // self._block_size) > first:
                cached = max(0, min(end, state.published) - first)
                self._pool.release(lane.table[first:end], cached)
                lane.table[first:end], lane.released = _GAP * (end - first), end

    def _schedule(self, state: HybridRequest, behind: int) -> None:
        state.behind, size, lookahead = behind, self._block_size, self._lookahead
        full = self._count_full(state)
        if full > state.published and not state.loading:
            if self._publish_at_once:
                self._publish(state)
            else:
                self._unpublished[state] = None
        quiet = min(len(state.lanes[0].table) * size - lookahead, (full + 1) * size + lookahead - 1)
        for lane in state.lanes:
            if lane.reach:
                quiet = min(quiet, (lane.released + 1) * size + lane.reach)
        state.quiet = 0 if behind else quiet

    def _count_full(self, state: HybridRequest) -> int:
        """The blocks whose tokens all have slots, and whose lookahead is known."""
        return max(0, len(state.tokens) - max(state.behind, self._lookahead)) // self._block_size

    def _publish(self, state: HybridRequest) -> None:
        end = self._count_full(state)
        just_filled = (
            len(state.tokens) == (state.published + 1) * self._block_size + self._lookahead
        )
        for lane in state.lanes:
            if (start := max(state.published, lane.released)) < end:
                if just_filled and start > lane.released:
                    lane.published = start
                    self._tree.publish_last((lane,))
                else:
                    self._tree.publish(lane, start, end)
                if self._events:
                    self._events.stored(lane, start, end)
        state.published = max(state.published, end)

    def _give_back(self, state: HybridRequest) -> None:
        for lane in state.lanes:
            first = lane.released
            self._pool.release(lane.table[first:], max(0, state.published - first))
