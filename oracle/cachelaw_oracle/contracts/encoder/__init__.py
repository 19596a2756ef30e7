"""The generator of the `encoder` contract: a few requests that share and repeat a few items."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import Any

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.contracts.encoder.batches import batch
from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Generator, Operations, Plan, one_in, pick
from cachelaw_spec.encoder import (
    Admit,
    Allocate,
    Arrive,
    Config,
    EndStep,
    Item,
    Lookup,
    Release,
    ReleaseAll,
    Reset,
    Rollback,
    Traits,
)
from cachelaw_spec.encoder.judge import State
from cachelaw_spec.encoder.model import Ledger, Place

__all__ = ["GENERATOR"]

KEYS = "abcdefg"
CAPACITIES = (1, 2, 3, 3, 4, 4, 5, 6, 9)
MAX_REQUESTS = 5


@composite
def plans(draw: DrawFn, traits: Traits) -> Plan:
    possible = {
        "rollback": traits.rolls_back,
        "reset": traits.resets,
        "conflict": traits.checks_sizes,
        "repeat": True,
        "compute": True,
        "size": True,
    }
    features = {name for name, allowed in possible.items() if allowed and one_in(draw, 2)}
    return Plan(Config(pick(draw, CAPACITIES)), frozenset(features))


@composite
def moves(draw: DrawFn, plan: Plan, state: State, _steps: Sequence[Step]) -> Operations:
    ledger = state.ledger
    if len(ledger.requests) < 2 or (len(ledger.requests) < MAX_REQUESTS and one_in(draw, 4)):
        arrive = Arrive(f"r{len(ledger.requests)}", _items(draw, plan, ledger))
        return arrive, *_schedule(draw, plan, ledger, arrive.request, arrive.items)
    if state.traits.fills_on_demand:
        resets = "reset" in plan.features and one_in(draw, 6)
        first = batch(draw, ledger)
        return first, *(Reset(),) * resets, first if one_in(draw, 3) else batch(draw, ledger)
    if (contested := _contested(state)) and one_in(draw, 3):
        request, position = pick(draw, contested)
        return _schedule(draw, plan, ledger, request, ledger.requests[request], position)
    request = pick(draw, list(ledger.requests))
    kinds = ["schedule"] * 4 + ["advance", "release", "leave", "leave", "end"]
    kinds += ["return"] * 2 * bool(ledger.idle_keys)
    kinds += ["rollback"] * 3 * ("rollback" in plan.features and bool(ledger.uncomputed))
    kind = pick(draw, kinds + ["reset"] * ("reset" in plan.features))
    if kind == "schedule":
        return _schedule(draw, plan, ledger, request, ledger.requests[request])
    if kind == "return":
        return _evict_and_return(draw, ledger)
    if kind == "rollback":
        request = pick(draw, sorted(ledger.uncomputed)).request
        return Rollback(request), *_look_everywhere(ledger)[: pick(draw, (0, 3))]
    if kind in ("end", "reset"):
        return (EndStep(), Reset()) if kind == "reset" else (EndStep(),)
    last = pick(draw, range(len(ledger.requests[request])))
    if ledger.holders and not one_in(draw, 4):
        request, last = pick(draw, sorted(ledger.holders))
    every = range(len(ledger.requests[request]))
    positions = {"leave": every, "advance": every[: last + 1], "release": every[last : last + 1]}
    releases = [Release(request, position) for position in positions[kind]]
    after = ledger.released([Place(request, position) for position in positions[kind]])
    end = (EndStep(),) * bool(ledger.allocations(request))
    calls = [ReleaseAll(request)] if kind == "leave" else releases
    again = (EndStep(), *calls) if one_in(draw, 3) else ()  # As a scheduler does in every step.
    return *end, *calls, *again, *_ask_for_all(after, more=1)


def _places(ledger: Ledger, keys: Container[str]) -> list[Place]:
    return [
        Place(request, position)
        for request, items in ledger.requests.items()
        for position, item in enumerate(items)
        if item.key in keys
    ]


def _ask_for_all(ledger: Ledger, more: int = 0) -> Operations:
    """Ask for all the room that is not held. With `more`, a right cache refuses and is unmoved."""
    keys = {item.key for items in ledger.requests.values() for item in items}
    wanted = ledger.capacity - ledger.held + more
    return tuple(
        Admit(*place, promised=max(0, wanted - ledger.item(place).size))
        for place in _places(ledger, keys.difference(ledger.entries))[:1]
    )


def _evict_and_return(draw: DrawFn, ledger: Ledger) -> Operations:
    """An idle key leaves and comes back within one step."""
    place = pick(draw, _places(ledger, ledger.idle_keys))
    return *_ask_for_all(ledger), Lookup(*place), Admit(*place), Allocate(*place)


def _contested(state: State) -> list[Place]:
    """Those that want a key which this step has evicted, or which another has allocated."""
    ledger = state.ledger
    keys = ledger.keys(ledger.uncomputed) | state.worker.difference(ledger.entries)
    return [place for place in _places(ledger, keys) if place not in ledger.holders]


def _items(draw: DrawFn, plan: Plan, ledger: Ledger) -> tuple[Item, ...]:
    known = {item.key: item for items in ledger.requests.values() for item in items}
    capacity, items = ledger.capacity, list[Item]()
    sizes = (1, 1, 1, 2, 2, 3, capacity // 2 + 1, capacity, capacity + 1)
    # From nine positions on, a Python set of them is no longer in order.
    for _ in range(pick(draw, (1, 1, 2, 2, 2, 3, 3, 4, 10))):
        key = pick(draw, KEYS[: capacity + 2])
        if items and "repeat" in plan.features and one_in(draw, 3):
            key = pick(draw, items).key
        elif "repeat" not in plan.features and any(item.key == key for item in items):
            continue
        item = known.setdefault(key, Item(key, pick(draw, sizes) if "size" in plan.features else 1))
        conflicts = "conflict" in plan.features and one_in(draw, 4)
        items.append(Item(key, item.size % 3 + 1) if conflicts else item)
    return tuple(items)


def _schedule(
    draw: DrawFn,
    plan: Plan,
    ledger: Ledger,
    request: str,
    items: tuple[Item, ...],
    first: int | None = None,
) -> Operations:
    """One request's turn in a step: look up and admit some items, and then allocate them."""
    if first is None:
        first = pick(draw, (0, pick(draw, range(len(items)))))
    window = range(first, min(len(items), first + pick(draw, (1, 2, 4))))
    operations: list[Any] = []
    missed: dict[str, int] = {}
    for position in window:
        item = items[position]
        if item.key not in missed:
            left = item.size + pick(draw, (-1, 0, 1)) if "compute" in plan.features else None
            promised = sum(missed.values())
            operations += [Lookup(request, position), Admit(request, position, left, promised)]
            if item.key not in ledger.entries:
                missed[item.key] = item.size
    if not one_in(draw, 6):  # A request that gets no KV blocks allocates nothing.
        operations += [Allocate(request, position) for position in window]
        operations += [Lookup(request, p) for p in window if items[p] in items[first:p]]
    return tuple(operations)


def _look_everywhere(ledger: Ledger) -> Operations:
    """One lookup of each item."""
    lookups = {
        item: Lookup(request, position)
        for request, items in ledger.requests.items()
        for position, item in enumerate(items)
    }
    return tuple(lookups.values())


def probes(state: State, steps: Sequence[Step]) -> Iterator[Operations]:
    """Ask for more and more room, first beside what is held and then with nothing held."""
    ledger = state.ledger
    sizes = range(1, ledger.capacity + 2)
    arrive = Arrive("probe", tuple(Item(f"probe-{size}", size) for size in sizes))
    squeeze = [Admit("probe", position) for position in range(len(sizes))]
    look = _look_everywhere(ledger) if len(steps) % 3 == 0 else ()
    leave = map(ReleaseAll, ledger.requests)
    spare = ledger.capacity - ledger.held
    yield (arrive, *look, *squeeze[: spare + 1], EndStep(), *leave, *squeeze[spare:], EndStep())


def simplify(config: Config, operations: Operations) -> Iterator[tuple[Config, Operations]]:
    """Drop an item and renumber the later ones, or shrink every item of one key at once."""
    arrivals = [operation for operation in operations if isinstance(operation, Arrive)]
    for arrive in arrivals:
        for position in range(len(arrive.items)):
            yield config, tuple(_without_item(operations, arrive, position))
    for key in sorted({i.key for arrive in arrivals for i in arrive.items if i.size > 1}):
        smaller = tuple(_with_smaller(operation, key) for operation in operations)
        yield config, smaller
        yield Config(max(1, config.capacity_embeds - 1)), smaller


def _without_item(operations: Operations, arrive: Arrive, gone: int) -> Iterator[Any]:
    for operation in operations:
        if operation is arrive:
            yield replace(arrive, items=arrive.items[:gone] + arrive.items[gone + 1 :])
        elif getattr(operation, "position", -1) < gone or operation.request != arrive.request:
            yield operation
        elif operation.position > gone:
            yield replace(operation, position=operation.position - 1)


def _with_smaller(operation: Any, key: str) -> Any:
    if not isinstance(operation, Arrive):
        return operation
    items = (Item(key, max(1, i.size - 1)) if i.key == key else i for i in operation.items)
    return replace(operation, items=tuple(items))


GENERATOR = Generator(
    plans,
    moves,
    moves_per_history=16,
    standard_histories=400,
    probes=probes,
    simplify=simplify,
    subjects_at_full_effort=1,
)
