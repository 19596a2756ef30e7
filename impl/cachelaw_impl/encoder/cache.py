"""Which encoder outputs exist and who needs them. All sizes count embeddings."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from cachelaw_impl.budget.limits import at_least


class SizeConflictError(ValueError):
    """An item has the key of a cached entry, but another size. Nothing has changed."""


@dataclass(slots=True, eq=False)
class _Entry:
    key: Hashable
    size: int
    references: int = 0


class EncoderCache:
    """Reference-counted entries within `capacity_embeds`. The one idle for longest goes first.

    A reference is a request and the position of an item among that request's items. Each call
    takes constant time for each entry that it touches. Not thread-safe.
    """

    def __init__(self, capacity_embeds: int) -> None:
        self.capacity_embeds = at_least(0, "capacity_embeds", capacity_embeds)
        self.reset()

    def reset(self) -> None:
        """Forget everything. Nothing is reported: the worker must drop its outputs too."""
        self._entries: dict[Hashable, _Entry] = {}
        self._idle: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._references: dict[Hashable, dict[int, _Entry]] = {}
        self._uncomputed: dict[_Entry, None] = {}
        self._freed: dict[Hashable, None] = {}
        self._free = self.capacity_embeds
        self._held = 0

    def lookup(self, request: Hashable, position: int, key: Hashable, size: int) -> bool:
        """Whether the item is cached. A hit holds it until this position is released."""
        entry = self._entries.get(key)
        if entry is None:
            return False
        if entry.size != size:
            raise SizeConflictError(f"{key!r} is cached with {entry.size} embeddings, not {size}")
        if self._references.get(request, {}).get(position) is not entry:
            self._refer(request, position, entry)
        return True

    def admit(self, size: int, *, compute_left: int | None = None, promised: int = 0) -> bool:
        """Make room for an item, beside what has been admitted but not allocated (`promised`).

        False, with nothing evicted, if the item exceeds `compute_left` or there can be no room.
        """
        needed = at_least(0, "size", size) + at_least(0, "promised", promised)
        if compute_left is not None and size > compute_left:
            return False
        if needed > self.capacity_embeds - self._held:
            return False
        while needed > self._free:
            self._delete(self._idle.popitem(last=False)[1])
        return True

    def allocate(self, request: Hashable, position: int, key: Hashable, size: int) -> None:
        """Take the space of an admitted item, which the worker computes in this step."""
        if key in self._entries:
            raise ValueError(f"{key!r} is cached already; look it up instead")
        self._entries[key] = self._take(request, position, key, size)

    def release(self, request: Hashable, position: int) -> None:
        """Drop one reference, if it exists."""
        references = self._references.get(request)
        if references and (entry := references.pop(position, None)):
            if not references:
                del self._references[request]
            self._drop_reference(entry)

    def release_all(self, request: Hashable) -> None:
        """Drop every reference of a request that has finished, or is aborted or preempted."""
        for entry in self._references.pop(request, {}).values():
            self._drop_reference(entry)

    def rollback(self, request: Hashable, positions: Iterable[int]) -> bool:
        """Undo allocations of this step, with all of the request's references to them.

        False, with nothing changed, if another request relies on one of them.
        """
        references = self._references.get(request, {})
        undone: dict[_Entry, None] = {}
        for position in positions:
            if references.get(position) not in self._uncomputed:
                raise ValueError(f"item {position} of {request!r} was not allocated in this step")
            undone[references[position]] = None
        own = [position for position, entry in references.items() if entry in undone]
        if len(own) < sum(entry.references for entry in undone):
            return False
        for position in own:
            self.release(request, position)
        return True

    def end_step(self) -> list[Hashable]:
        """The keys that the worker must drop, before it computes this step's allocations."""
        freed = [key for key in self._freed if key not in self._entries]
        self._freed.clear()
        self._uncomputed.clear()
        return freed

    def positions(self, request: Hashable) -> list[int]:
        """The positions at which a request holds an entry."""
        return list(self._references.get(request, ()))

    @property
    def free_embeds(self) -> int:
        return self._free

    @property
    def held_embeds(self) -> int:
        return self._held

    @property
    def idle_embeds(self) -> int:
        return self.capacity_embeds - self._free - self._held

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._entries)

    def _take(self, request: Hashable, position: int, key: Hashable, size: int) -> _Entry:
        if at_least(0, "size", size) > self._free:
            raise ValueError(f"{key!r} needs {size} embeddings, {self._free} are free; admit it")
        entry = _Entry(key, size)
        self._refer(request, position, entry)
        self._free -= size
        self._uncomputed[entry] = None
        return entry

    def _refer(self, request: Hashable, position: int, entry: _Entry) -> None:
        references = self._references.setdefault(request, {})
        if position in references:
            raise ValueError(f"item {position} of {request!r} is {references[position].key!r}")
        references[position] = entry
        if not entry.references:
            self._idle.pop(entry.key, None)
            self._held += entry.size
        entry.references += 1

    def _drop_reference(self, entry: _Entry) -> None:
        entry.references -= 1
        if not entry.references:
            self._held -= entry.size
            self._retire(entry)

    def _retire(self, entry: _Entry) -> None:
        # Nobody is left to have it computed, so a later hit would find nothing in the worker.
        if entry in self._uncomputed:
            del self._uncomputed[entry]
            self._delete(entry)
        else:
            self._idle[entry.key] = entry

    def _delete(self, entry: _Entry) -> None:
        del self._entries[entry.key]
        self._free += entry.size
        self._freed[entry.key] = None


class EncoderDecoderCache(EncoderCache):
    """For a model whose decoder reads an output only in the step that computes it.

    It never hits. Each allocation takes space of its own until it is released, and the worker
    drops its output in the next step.
    """

    def allocate(self, request: Hashable, position: int, key: Hashable, size: int) -> None:
        self._take(request, position, key, size)

    def end_step(self) -> list[Hashable]:
        computed = dict.fromkeys(entry.key for entry in self._uncomputed)
        freed = super().end_step()
        self._freed = computed
        return freed

    def _retire(self, entry: _Entry) -> None:
        self._uncomputed.pop(entry, None)
        self._free += entry.size
