"""The arena: the pages that large payloads lie in, and when one may be used again.

To copy a payload under the write lock would make senders wait for each other. So a commit has three
phases. It **reserves** pages under the lock, **copies** into them without it, and then
**publishes** them in the index. Only the last is seen by others, and it is the step `Commit` of
the other files. A sender that dies before it has stored nothing, and its reservation ends.

A receiver reads the pages in place, through its snapshot of the index, or takes a **view** of them
that lasts until it is dropped. So an item that has left the index may still be *reachable*, and its
pages must not be given out. A lease needs no rule here: it keeps its item in the index.

These operations are inside a cache's calls, so no adapter is asked for them. `extents` is how our
cache keeps these laws, and `cachelaw verify` explores it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from cachelaw_spec.contract import Evidence, Judgement, Law, Violation, judgement
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap

Pages = tuple[int, ...]
"""Where a payload lies, in order. They need not be adjacent."""


@dataclass(frozen=True)
class Config:
    pages: int


@dataclass(frozen=True)
class Reserve:
    """Ask for the pages of a new item."""

    actor: str
    key: str
    size: int = 1


@dataclass(frozen=True)
class Copy:
    """Fill the reserved pages."""

    actor: str


@dataclass(frozen=True)
class Publish:
    """Put the item in the index, unless another sender has stored its key meanwhile."""

    actor: str


@dataclass(frozen=True)
class Delete:
    """An item that has no lease is evicted, or goes after a reset."""

    key: str


@dataclass(frozen=True)
class Begin:
    """Take a snapshot of the index."""

    actor: str


@dataclass(frozen=True)
class View:
    """Take a view of an item in the snapshot."""

    actor: str
    key: str


@dataclass(frozen=True)
class End:
    """Close the snapshot. A view goes on."""

    actor: str


@dataclass(frozen=True)
class DropView:
    actor: str


@dataclass(frozen=True)
class Crash:
    """The actor dies, and with it its reservation, its snapshot and its view."""

    actor: str


Operation = Reserve | Copy | Publish | Delete | Begin | View | End | DropView | Crash
OPERATIONS: tuple[type, ...] = get_args(Operation)


@dataclass(frozen=True)
class Outcome:
    pages: Pages = ()
    """For `Reserve`. A refusal has none."""


class Reservation(NamedTuple):
    key: str
    pages: Pages
    copied: bool = False


class Snapshot(NamedTuple):
    items: FrozenMap[str, Pages]
    freed_since: frozenset[int] = frozenset()


@dataclass(frozen=True)
class State:
    config: Config
    index: FrozenMap[str, Pages] = field(default_factory=FrozenMap)
    reservations: FrozenMap[str, Reservation] = field(default_factory=FrozenMap)
    snapshots: FrozenMap[str, Snapshot] = field(default_factory=FrozenMap)
    views: FrozenMap[str, Pages] = field(default_factory=FrozenMap)

    @property
    def reachable(self) -> dict[str, frozenset[int]]:
        """The pages that someone may yet read or write, by what reaches them."""
        indexes = (snapshot.items for snapshot in self.snapshots.values())
        return {
            "the index": _union(self.index.values()),
            "a reservation": _union(each.pages for each in self.reservations.values()),
            "a snapshot": _union(pages for index in indexes for pages in index.values()),
            "a view": _union(self.views.values()),
        }


def _union(groups: Iterable[Iterable[int]]) -> frozenset[int]:
    return frozenset(page for group in groups for page in group)


def why_invalid(state: State, operation: Operation) -> str | None:
    """Why a cache may not take this step now. Above all, it never publishes before it copies."""
    match operation:
        case Reserve(actor, key):
            valid = actor not in state.reservations and key not in state.index
        case Copy(actor) | Publish(actor):
            reservation = state.reservations.get(actor)
            valid = reservation is not None and reservation.copied == (type(operation) is Publish)
        case Delete(key):
            valid = key in state.index
        case Begin(actor):
            valid = actor not in state.snapshots
        case View(actor, key):
            snapshot = state.snapshots.get(actor)
            valid = snapshot is not None and key in snapshot.items and actor not in state.views
        case End(actor):
            valid = actor in state.snapshots
        case DropView(actor):
            valid = actor in state.views
        case Crash():
            valid = True
    return None if valid else "it is out of turn"


def advance(state: State, operation: Operation, outcome: Outcome) -> State:
    """All that an operation does, once the cache has chosen the pages."""
    reservations, snapshots, views = state.reservations, state.snapshots, state.views
    index = state.index
    match operation:
        case Reserve(actor, key) if outcome.pages:
            reservations = reservations.updated({actor: Reservation(key, outcome.pages)})
        case Copy(actor):
            reservations = reservations.updated({actor: reservations[actor]._replace(copied=True)})
        case Publish(actor):
            key, pages, _ = reservations[actor]
            index = index.updated({key: index.get(key, pages)})
            reservations = reservations.without([actor])
        case Delete(key):
            for actor, (seen, freed) in state.snapshots.items():
                snapshots = snapshots.updated({actor: Snapshot(seen, freed.union(index[key]))})
            index = index.without([key])
        case Begin(actor):
            snapshots = snapshots.updated({actor: Snapshot(index)})
        case View(actor, key):
            views = views.updated({actor: snapshots[actor].items[key]})
        case End(actor):
            snapshots = snapshots.without([actor])
        case DropView(actor):
            views = views.without([actor])
        case Crash(actor):
            reservations = reservations.without([actor])
            snapshots, views = snapshots.without([actor]), views.without([actor])
    return replace(state, index=index, reservations=reservations, snapshots=snapshots, views=views)


REACHABLE_SPACE_IS_KEPT = Law(
    "arena.reachable-space-is-kept",
    "safety",
    "A reservation gets no page that the index, a snapshot, a view or another reservation reaches.",
    premise="a reservation is asked for while a page outside the index is reachable",
    harm="wrong-data",
)


def check_reuse(state: State, pages: Pages) -> Evidence:
    """Only a reservation's pages are ever written, so this keeps every read whole."""
    reachable = state.reachable
    if _union(reachable.values()) > reachable["the index"]:
        yield REACHABLE_SPACE_IS_KEPT
    for holder, reached in reachable.items():
        if taken := sorted(reached.intersection(pages)):
            cause = f"reached by {holder}"
            yield Violation(REACHABLE_SPACE_IS_KEPT, cause, "unreachable pages", f"pages {taken}")


FREE_SPACE_IS_USABLE = Law(
    "arena.free-space-is-usable",
    "progress",
    "A reservation gets its pages, however scattered, if enough are unreachable "
    "and were freed before every open snapshot began.",
    premise="a reservation for which there are that many",
    harm="leak",
)


def check_refusal(state: State, size: int, pages: Pages) -> Evidence:
    """So neither fragmentation nor a dead sender costs any room."""
    recent = _union(snapshot.freed_since for snapshot in state.snapshots.values())
    usable = set(range(state.config.pages)) - _union(state.reachable.values()) - recent
    if len(usable) >= size:
        yield FREE_SPACE_IS_USABLE
        if len(set(pages)) != size:
            expected = f"{size} of the pages {sorted(usable)}"
            yield Violation(FREE_SPACE_IS_USABLE, "refused with room", expected, f"{list(pages)}")


def judge(state: State, operation: Operation, outcome: Outcome) -> Judgement:
    """A cache chooses only which pages to reserve."""
    evidence: list[Law | Violation] = []
    if isinstance(operation, Reserve):
        evidence += check_reuse(state, outcome.pages)
        evidence += check_refusal(state, operation.size, outcome.pages)
    return judgement(advance(state, operation, outcome), evidence)
