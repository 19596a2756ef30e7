"""How a request's tables are looked up, lengthened and published, across the pool and the tree."""

from array import array
from collections.abc import Hashable, Iterable
from itertools import groupby
from operator import add

from cachelaw_impl.prefix.allocation import NO_BLOCKS, Allocation, new
from cachelaw_impl.prefix.events import EventLog
from cachelaw_impl.prefix.eviction.order import EvictionOrder
from cachelaw_impl.prefix.eviction.ranked import RankedPool
from cachelaw_impl.prefix.groups import Group, common_hit
from cachelaw_impl.prefix.host import ON_HOST, HostTier
from cachelaw_impl.prefix.pool import BlockPool, LruPool
from cachelaw_impl.prefix.request import Request, checked
from cachelaw_impl.prefix.tree import PrefixTree

_GAP = array("i", [0])


class Allocator:
    """The workings of `PrefixCache`, which adds the calls and their checks."""

    def __init__(
        self,
        num_blocks: int,
        block_size: int,
        lookahead: int,
        groups: tuple[Group, ...],
        publish_at_once: bool,
        whole_prompt_must_fit: bool,
        host: HostTier | None,
        events: EventLog | None,
        order: EvictionOrder | None,
    ) -> None:
        self._num_blocks, self._block_size, self._lookahead = num_blocks, block_size, lookahead
        self._whole_prompt_must_fit = whole_prompt_must_fit
        self._groups, self._host, self._events = groups, host, events
        self._scales = {group.scale for group in groups} - {1}
        self._has_state = any(group.is_state for group in groups)
        self._sliding = tuple(group for group in groups if group.reach)
        # A forward pass reads all its states before it writes any.
        self._publish_at_once = publish_at_once and not self._has_state
        self._tree = tree = PrefixTree(num_blocks, lookahead, bool(self._sliding))
        self._ranked = None if order is None else RankedPool(num_blocks, tree, order)
        self._pool: BlockPool = self._ranked or LruPool(num_blocks, tree)
        self._running: dict[Hashable, Request] = {}
        self._unpublished: dict[Request, None] = {}
        self._no_blocks = NO_BLOCKS if len(groups) == 1 else Allocation(0, ((),) * len(groups))
        # One table that only grows, a block every `block_size` tokens, allows a few shortcuts.
        self._plain = len(groups) == 1 and not (self._sliding or self._scales or lookahead)
        # Whether anything but the tree must hear of each block that enters or leaves the cache.
        self._watched = bool(host or events or self._ranked)
        # The pool again, if a release needs no more than to hand it that one table.
        self._lru = self._pool if self._plain and isinstance(self._pool, LruPool) else None

    # Admission.

    def _start(
        self, request: Hashable, state: Request, chunk: int | None, external: int, delayed: bool
    ) -> Allocation | None:
        """The commonest case: all of the hit is in the pool, and in one table."""
        if not self._plain or self._host or external or type(external) is not int:
            return self._start_any(request, state, chunk, external, delayed)
        size, length, pool = self._block_size, len(state.tokens), self._pool
        table, miss = self._tree.lookup(state, 0, (length - 1) // size, False)
        count = len(table)
        waiting = 0 if chunk is None else left_after(length - count * size, chunk)
        missing = -((waiting - length) // size) - count
        needed = -(-length // size) - count if self._whole_prompt_must_fit else missing
        if needed > pool.num_free or (count and not pool.hold(table, needed)):
            return None
        self._running[request] = state
        state.tables, state.published, state.window_at, state.loading = [table], count, 0, False
        table += (taken := self._take(missing) if self._events else pool.take(missing))
        if miss and self._publish_at_once and not (waiting or state.marked or self._events):
            # All the rest is new, and goes where the lookup ended.
            state.published, state.waiting = length // size, 0
            state.quiet = size - 1 - length % size if length % size else 0
            self._tree.add(miss, state, count, table[count : state.published])
        else:
            self._schedule(state, waiting)
        if self._ranked:
            self._ranked.admit(state, count)
        return new(Allocation, (count * size, (tuple(taken.tolist()),)))

    def _start_any(
        self, request: Hashable, state: Request, chunk: int | None, external: int, delayed: bool
    ) -> Allocation | None:
        size, length = self._block_size, len(state.tokens)
        external = checked("external", external, 0, length - 1)
        chunk = chunk if chunk is None else checked("chunk", chunk, 1)
        count, rows = self._look_up(state)
        position = max(count * size, external)
        loading = delayed and position > count * size
        waiting = length - position if loading else left_after(length - position, chunk)
        # The positions that the hit and the connector fill, those that get slots, and all.
        slots = position if loading else length - waiting + self._lookahead
        gate = max(slots, length) if self._whole_prompt_must_fit else slots
        state.tables, hit, needed = [], array("i"), 0
        for group, row in zip(self._groups, rows, strict=True):
            first = group.first_needed(position)
            state.tables.append(_GAP * first + (found := row[first : count // group.scale]))
            hit += found
            if group.is_state:
                needed += len({group.blocks_for(end) for end in (position, slots) if end})
            else:
                needed += min(group.blocks_for(gate), self._num_blocks) - first
        if self._host:
            hit = array("i", [block for block in hit if block != ON_HOST])
        if not self._pool.hold(hit, needed - len(hit)):
            return None
        self._running[request] = state
        state.published, state.window_at, state.loading = count, position, loading
        if self._has_state:
            pairs = zip(self._groups, state.tables, strict=True)
            state.checkpoints = {row[-1] for group, row in pairs if group.is_state and row}
        for scale in self._scales:
            state.scaled[scale].tables = state.tables
        loads = self._host.reserve(state, self._groups) if self._host else []
        added = self._place_loads(state, loads) if loads else [() for _ in rows]
        for end in (position, slots) if position > count * size else (slots,):
            added = [*map(add, added, self._lengthen(state, self._missing(state, end)))]
        if self._host:
            self._host.load(state, loads)
        self._schedule(state, waiting)
        if self._ranked:
            self._ranked.admit(state, count)
        return new(Allocation, (count * size, tuple(added)))

    def _look_up(self, state: Request) -> tuple[int, list["array[int]"]]:
        """How many blocks hit, and each group's row of cached blocks, in either tier."""
        limit = max(0, len(state.tokens) - (self._lookahead or 1)) // self._block_size
        rows = []
        for group in self._groups:
            text, most = state.at_scale(group.scale), limit // group.scale
            row, _ = self._tree.lookup(text, group.index, most, group.reach > 0)
            rows.append(row)
            if self._host:
                self._host.complete(text, group, row, most)
            limit = len(row) * group.scale
        return common_hit(self._groups, rows, limit), rows

    def _place_loads(
        self, state: Request, loads: list[tuple[int, int, bytes]]
    ) -> list[tuple[int, ...]]:
        """Give blocks to what comes from the host, and publish them. Returns each group's."""
        added = []
        for group, table in zip(self._groups, state.tables, strict=True):
            indices = [index for number, index, _ in loads if number == group.index]
            added.append(blocks := tuple(self._take(len(indices))) if indices else ())
            for index, block in zip(indices, blocks, strict=True):
                table[index] = block
            for _, pairs in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]):
                stretch = [index for _, index in pairs]
                self._enter(state, group, stretch[0], stretch[-1] + 1)
        return added

    # Growth.

    def _grow(self, state: Request, waiting: int, drafts: int) -> Allocation | None:
        """Give slots to the drafts, and to all but `waiting` of the tokens."""
        self._slide(state)
        allocation = self._no_blocks
        missing = self._missing(state, len(state.tokens) - waiting + drafts + self._lookahead)
        if any(missing):
            if self._blocks_in(missing) > self._pool.num_free:
                state.quiet = 0
                return None
            allocation = new(Allocation, (0, self._lengthen(state, missing)))
        self._schedule(state, waiting)
        return allocation

    def _missing(self, state: Request, positions: int) -> list[int]:
        """By how many entries each table falls short of so many positions, or of the pool."""
        missing, most = [], self._num_blocks
        for group in self._groups:
            wanted = -(-positions // group.block_size)
            count = (wanted if wanted < most else most) - len(state.tables[group.index])
            missing.append(count if count > 0 else 0)
        return missing

    def _blocks_in(self, missing: list[int]) -> int:
        if not self._has_state:
            return sum(missing)
        pairs = zip(self._groups, missing, strict=True)
        return sum(min(count, 1) if group.is_state else count for group, count in pairs)

    def _lengthen(self, state: Request, missing: list[int]) -> tuple[tuple[int, ...], ...]:
        """Add so many entries to each table, and return them. A state has a block in the last."""
        added: list[tuple[int, ...]] = []
        for group in self._groups:
            table, count = state.tables[group.index], missing[group.index]
            if count == 1 and not self._watched:
                table.append(block := self._pool.take_one())
                added.append((block,))
            elif count:
                table += _GAP * (count - 1) + self._take(1) if group.is_state else self._take(count)
                added.append(tuple(table[-count:].tolist()))
            else:
                added.append(())
        return tuple(added)

    def _slide(self, state: Request) -> None:
        """Give back the blocks that lie behind the windows of the tokens without slots."""
        position = len(state.tokens) - state.waiting
        for group in self._sliding:
            if (end := group.first_needed(position)) and (
                first := group.first_needed(state.window_at)
            ) < end:
                self._give_back(state, group, first, end)
                state.tables[group.index][first:end] = _GAP * (end - first)
        state.window_at = position

    def _schedule(self, state: Request, waiting: int) -> None:
        """Publish what a request's new slots fill, and work out how long it can decode quietly."""
        size, lookahead, length = self._block_size, self._lookahead, len(state.tokens)
        state.waiting, state.quiet = waiting, 0
        full = (length - (waiting if waiting > lookahead else lookahead)) // size
        if full > state.published and not state.loading:
            if self._publish_at_once:
                self._publish(state)
            else:
                self._unpublished[state] = None
        if not waiting:
            # Each table covers the tokens, and a larger block ends where one of this size does.
            room = (lookahead - 1 - length) % size
            if (spare := -(length + lookahead) % size) < room:
                room = spare
            for group in self._sliding:
                if (spare := group.slides_at(state.window_at) - length) < room:
                    room = spare
            state.quiet = room if room > 0 else 0

    # Blocks entering and leaving the cache.

    def _publish(self, state: Request) -> None:
        """Enter the blocks whose tokens all have slots, and whose lookahead is known."""
        size, lookahead, waiting = self._block_size, self._lookahead, state.waiting
        end = (len(state.tokens) - (waiting if waiting > lookahead else lookahead)) // size
        if end <= (published := state.published):
            return
        just_filled = len(state.tokens) == (published + 1) * size + lookahead and not self._watched
        for group in self._groups:
            start, stop = published // group.scale, end // group.scale
            if group.is_state:
                start = stop - (len(state.tokens) - waiting == stop * group.block_size)
            elif group.reach:
                start = max(start, group.first_needed(state.window_at))
            if start < stop and just_filled and group.scale == 1 and not group.is_state:
                state.published = published
                self._tree.publish_last((state,), group.index)
            elif start < stop:
                self._enter(state, group, start, stop)
        state.published = end

    def _close_blocks(self, states: Iterable[Request]) -> None:
        """`_schedule` for plain requests whose last token has just filled a block."""
        if not self._publish_at_once:
            self._unpublished.update(dict.fromkeys(states))
        elif self._watched:
            for state in states:
                self._publish(state)
        else:
            self._tree.publish_last(states, 0)

    def _enter(self, state: Request, group: Group, start: int, end: int) -> None:
        text = state.at_scale(group.scale)
        self._tree.publish(text, group.index, start, end, group.is_state)
        if group.is_state:
            state.checkpoints.add(state.tables[group.index][start])
        if self._host:
            self._host.name(text, group.index, start, end)
        if self._events:
            self._events.stored(text, group.index, start, end, group.is_state)
        if self._tree.overlaid:
            self._drop_duplicates()

    def _let_go(self, state: Request) -> None:
        if self._ranked:
            self._ranked.leave(state)
        for group, table in zip(self._groups, state.tables, strict=True):
            self._give_back(state, group, group.first_needed(state.window_at), len(table))

    def _give_back(self, state: Request, group: Group, first: int, end: int) -> None:
        if group.is_state:
            for index, block in enumerate(state.tables[group.index][first:end], first):
                if block:
                    is_cached = block in state.checkpoints
                    self._pool.free(state, group, index, index + is_cached, index + 1)
                    state.checkpoints.discard(block)
        else:
            full = max(first, min(end, state.published // group.scale))
            self._pool.free(state, group, first, full, end)
        if self._ranked:
            self._drop_duplicates()

    def _drop_duplicates(self) -> None:
        if self._ranked and (dropped := self._ranked.drop_duplicates()):
            if self._host:
                self._host.forget(dropped)
            if self._events:
                self._events.removed(dropped)

    def _take(self, count: int) -> "array[int]":
        """The next free blocks, emptied of what they had cached."""
        if not (self._host or self._events):
            return self._pool.take(count)
        empty = self._pool.num_empty
        if evicted := (taken := self._pool.take(count))[empty:]:
            if self._host:
                self._host.offload(evicted)
            if self._events:
                self._events.removed(evicted)
        return taken


def left_after(waiting: int, chunk: int | None) -> int:
    return 0 if chunk is None else max(0, waiting - checked("chunk", chunk, 1))
