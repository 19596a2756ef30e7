"""How a request's tables are looked up, lengthened and published, across the pool and the tree."""

from array import array
from collections.abc import Hashable, Iterable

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
        self._publish_at_once, self._whole_prompt_must_fit = publish_at_once, whole_prompt_must_fit
        self._groups, self._host, self._events = groups, host, events
        self._sliding = tuple(group for group in groups if group.reach)
        self._tree = tree = PrefixTree(num_blocks, block_size, lookahead, bool(self._sliding))
        self._ranked = None if order is None else RankedPool(num_blocks, tree, order)
        self._pool: BlockPool = self._ranked or LruPool(num_blocks, tree)
        self._running: dict[Hashable, Request] = {}
        self._unpublished: dict[Request, None] = {}
        self._no_blocks = NO_BLOCKS if len(groups) == 1 else Allocation(0, ((),) * len(groups))
        # One table that only grows, a block every `block_size` tokens, allows a few shortcuts.
        self._plain = len(groups) == 1 and not self._sliding and not lookahead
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
        filled = -(-position // size)  # By the hit and the connector.
        wanted = filled if loading else self._blocks_for(length - waiting)
        gate = max(wanted, -(-length // size)) if self._whole_prompt_must_fit else wanted
        state.tables, hit, needed = [], array("i"), 0
        for group, row in zip(self._groups, rows, strict=True):
            first = group.first_needed(position)
            state.tables.append(_GAP * first + row[first:count])
            hit += row[first:count]
            needed += gate - first
        if self._host:
            hit = array("i", [block for block in hit if block != ON_HOST])
        if not self._pool.hold(hit, needed - len(hit)):
            return None
        self._running[request] = state
        state.published, state.window_at, state.loading = count, position, loading
        loads = self._host.reserve(state) if self._host else []
        added = self._place_loads(state, loads) if loads else [array("i") for _ in rows]
        for end in (filled, wanted) if position > count * size else (wanted,):
            for blocks, table in zip(added, state.tables, strict=True):
                if end > len(table):
                    blocks += (taken := self._take(end - len(table)))
                    table += taken
        if self._host:
            self._host.load(state, loads)
        self._schedule(state, waiting)
        if self._ranked:
            self._ranked.admit(state, count)
        return new(Allocation, (count * size, tuple([tuple(blocks.tolist()) for blocks in added])))

    def _look_up(self, state: Request) -> tuple[int, list["array[int]"]]:
        """How many blocks hit, and each group's row of cached blocks, in either tier."""
        limit = max(0, len(state.tokens) - (self._lookahead or 1)) // self._block_size
        rows, state.digests = [], []
        for group in self._groups:
            row, _ = self._tree.lookup(state, group.index, limit, group.reach > 0)
            rows.append(row)
            if self._host:
                self._host.complete(state, group, row, limit)
            limit = len(row)
        return common_hit(self._groups, rows, limit), rows

    def _place_loads(
        self, state: Request, loads: list[tuple[int, int, bytes]]
    ) -> list["array[int]"]:
        """The blocks taken for those loads that lie before the last hit in the pool.

        They are published now, since `published` has passed them. The tables are cut off at the
        others, which then get their blocks like any tokens without slots.
        """
        state.published = max(
            (i + 1 for table in state.tables for i, block in enumerate(table) if block > 0),
            default=0,
        )
        added = [array("i") for _ in state.tables]
        for group, index, _ in loads:
            if index < state.published:
                added[group].append(block := self._take(1)[0])
                state.tables[group][index] = block
                self._enter(state, group, index, index + 1)
            else:
                del state.tables[group][index:]
        return added

    # Growth.

    def _grow(self, state: Request, waiting: int, drafts: int) -> Allocation | None:
        """Give slots to the drafts, and to all but `waiting` of the tokens."""
        self._slide(state)
        allocation, tables = self._no_blocks, state.tables
        if (missing := self._blocks_for(len(state.tokens) - waiting + drafts) - len(tables[0])) > 0:
            if missing * len(tables) > self._pool.num_free:
                state.quiet = 0
                return None
            single = missing == 1 and not self._watched
            for table in tables:
                table.extend((self._pool.take_one(),) if single else self._take(missing))
            allocation = new(Allocation, (0, tuple([tuple(table[-missing:]) for table in tables])))
        self._schedule(state, waiting)
        return allocation

    def _slide(self, state: Request) -> None:
        """Give back the blocks that lie behind the windows of the tokens without slots."""
        position = len(state.tokens) - state.waiting
        for group in self._sliding:
            table, end = state.tables[group.index], group.first_needed(position)
            if end and table[end - 1]:
                self._give_back(state, group, first := group.first_needed(state.window_at), end)
                table[first:end] = _GAP * (end - first)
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
            room = len(state.tables[0]) * size - lookahead - length
            quiet = (lookahead - 1 - length) % size
            for group in self._sliding:
                slides_at = (group.first_needed(state.window_at) + 1) * size + group.reach
                room = min(room, slides_at - length)
            state.quiet = quiet if quiet < room else room if room > 0 else 0

    def _blocks_for(self, positions: int) -> int:
        return min(-(-(positions + self._lookahead) // self._block_size), self._num_blocks)

    # Blocks entering and leaving the cache.

    def _publish(self, state: Request) -> None:
        """Enter the blocks whose tokens all have slots, and whose lookahead is known."""
        size, lookahead, waiting = self._block_size, self._lookahead, state.waiting
        end = (len(state.tokens) - (waiting if waiting > lookahead else lookahead)) // size
        if end <= (published := state.published):
            return
        just_filled = len(state.tokens) == (published + 1) * size + lookahead
        for group in self._groups:
            start = (
                max(published, group.first_needed(state.window_at)) if group.reach else published
            )
            if just_filled and start < end and not self._watched:
                state.published = published
                self._tree.publish_last((state,), group.index)
            elif start < end:
                self._enter(state, group.index, start, end)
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

    def _enter(self, state: Request, group: int, start: int, end: int) -> None:
        self._tree.publish(state, group, start, end)
        if self._host:
            self._host.name(state, group, start, end)
        if self._events:
            self._events.stored(state, group, start, end)
        if self._tree.overlaid:
            self._drop_duplicates()

    def _let_go(self, state: Request) -> None:
        if self._ranked:
            self._ranked.leave(state)
        for group, table in zip(self._groups, state.tables, strict=True):
            self._give_back(state, group, group.first_needed(state.window_at), len(table))

    def _give_back(self, state: Request, group: Group, first: int, end: int) -> None:
        self._pool.free(state, group, first, end)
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
