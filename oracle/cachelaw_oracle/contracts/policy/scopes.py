"""The small worlds in which `cachelaw verify` explores the policies."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from cachelaw_oracle.core.history import Step
from cachelaw_oracle.explore.scope import Scope
from cachelaw_spec.policy import Access, Config, Evict, Pin, Remove, Traits, Unpin
from cachelaw_spec.policy.block_evictor import OLDEST_FIRST_IN_ANY_ORDER, Arrival
from cachelaw_spec.policy.judge import State
from cachelaw_spec.policy.operations import Operation
from cachelaw_spec.universal import universal_laws


def _is_refused(_before: State, step: Step, after: State) -> bool:
    return isinstance(step.operation, Access) and step.operation.key not in after.contents.items


def _evicts_two(before: State, step: Step, after: State) -> bool:
    gone = before.contents.resident - after.contents.resident
    return isinstance(step.operation, Access) and len(gone) > 1


def _evicts_beside_a_pin(before: State, step: Step, after: State) -> bool:
    gone = before.contents.resident - after.contents.resident
    return bool(gone and before.contents.pinned) and not isinstance(step.operation, Remove)


def _breaks_a_tie_by_tokens(before: State, step: Step, after: State) -> bool:
    front_stayed = before.arrivals[:1] == after.arrivals[:1]
    return isinstance(step.operation, Evict) and len(before.arrivals) > 1 and front_stayed


def _world(
    profile: str, capacity: int, sizes: Mapping[str, int], *hints: Mapping[str, Any], **more: Any
) -> Scope:
    """Every operation on a few keys, each of a fixed size, with each of the hints."""
    operations = [
        *(Access(key, size=sizes[key], **hint) for key in sizes for hint in hints or [{}]),
        *(kind(key) for key in sizes for kind in (Remove, Pin, Unpin)),
        Evict(),
    ]
    hinted = f", accessed with each of {len(hints)} hints" if hints else ""
    sometimes = {"a key is refused": _is_refused, "a key goes past a pin": _evicts_beside_a_pin}
    if max(sizes.values()) > 1:
        sometimes["one key evicts two"] = _evicts_two
    empties = {"an empty cache": lambda state: not state.contents.items}
    scope = Scope(
        name=profile,
        bounds=f"every operation on keys of sizes {', '.join(map(str, sizes.values()))}{hinted}",
        profile=profile,
        config=Config(capacity),
        traits=Traits(pins=True, sizes=True, values=True),
        operations=lambda _state: operations,
        sometimes=sometimes,
        recoverable={} if "max_steps" in more else empties,
    )
    return replace(scope, **more)


def _evictor(name: str, blocks: int, *, in_order: bool, deep: bool = False) -> Scope:
    """The ordered dict beside the full scan. Using a block is removing it and adding it again."""

    def operations(state: State) -> Iterator[Operation]:
        yield Evict()
        yield Access("oversize", size=blocks + 1)
        yield from map(Remove, ["absent", *sorted(state.contents.resident)])
        # Names rise along the queue, which spares the states that differ only in their names.
        last = state.arrivals[-1] if state.arrivals else Arrival("", 0, 0)
        for key in [key for key in "abcde"[:blocks] if key > last.key][:1]:
            for time, tokens in product(range(last.time if in_order else 0, 3), range(3)):
                yield Access(key, time=time, tokens=tokens)

    order = "in order of time" if in_order else "in any order"
    return Scope(
        name=name,
        bounds=f"{blocks} blocks, 3 times and 3 depths, added {order}",
        profile="front-scan",
        equals="deepest-lru",
        config=Config(blocks),
        traits=Traits(sizes=True, by_time=True, by_time_in_any_order=not in_order),
        operations=operations,
        sometimes={"tokens break a tie": _breaks_a_tie_by_tokens},
        breaks=() if in_order else (OLDEST_FIRST_IN_ANY_ORDER, _FOLLOWS_PROFILE),
        deep=deep,
    )


_FOLLOWS_PROFILE = universal_laws("policy").follows_profile
_THREE = {"a": 1, "b": 1, "c": 2}
_FOUR = {"a": 1, "b": 1, "c": 1, "d": 3}

SCOPES = (
    *(_world(name, 4, _FOUR) for name in ("lru", "fifo", "mru", "clock", "sieve", "slru")),
    *(_world(name, 2, _THREE) for name in ("s3-fifo", "arc", "vllm-arc")),
    _world("lru-by-release", 2, _THREE),
    _world("lfu", 2, _THREE, max_steps=10),
    _world("priority", 2, _THREE, {}, {"time": 1}, {"priority": 1, "lasts": 1}, {"priority": -1}),
    _world("belady", 2, _THREE, {}, {"next_use": 1}, {"next_use": 2}),
    _world(
        "deepest-lru",
        2,
        _THREE,
        *({"time": time, "tokens": tokens} for time in (0, 1) for tokens in (0, 1)),
        traits=Traits(pins=True, sizes=True, by_time=True, by_time_in_any_order=True),
    ),
    _world(
        "lru",
        2,
        _THREE,
        *({"time": time} for time in range(3)),
        name="minimum-age",
        config=Config(2, min_age_ticks=2),
        traits=Traits(pins=True, sizes=True, min_age=True),
    ),
    _evictor("front-scan-in-order", 4, in_order=True),
    _evictor("front-scan-in-any-order", 3, in_order=False),
    _evictor("front-scan-in-order-5", 5, in_order=True, deep=True),
    *(
        _world(name, 3, {**_FOUR, "d": 2}, name=f"{name}-3", deep=True)
        for name in ("s3-fifo", "arc", "vllm-arc")
    ),
)
