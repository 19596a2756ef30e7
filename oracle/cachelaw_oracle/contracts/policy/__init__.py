"""The generator of the `policy` contract: a few more keys than there is room for.

Hints are given whatever the traits say, so that a cache cannot pass for a policy that goes by them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Generator, Operations, Plan, one_in, pick
from cachelaw_spec.policy import Access, Config, Evict, Pin, Remove, Traits, Unpin
from cachelaw_spec.policy.judge import State
from cachelaw_spec.policy.operations import Clear, Overwrite, Peek, Touch

__all__ = ["GENERATOR"]

KEYS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
CAPACITIES = (1, 2, 2, 3, 3, 4, 4, 5, 8, 8, 20)  # At 20, a tenth is more than one key.
OPERATIONS_PER_MOVE = 4
BY_KEY = {"pin": Pin, "touch": Touch, "peek": Peek}
PRIORITIES = ((None, None), (-1, None), (1, None), (2, None), (-1, 1), (1, 1), (1, 2), (2, 3))


@composite
def plans(draw: DrawFn, traits: Traits) -> Plan:
    possible = {
        "remove": traits.removes,
        "evict": traits.evicts_on_demand,
        "pin": traits.pins,
        "size": traits.sizes,
        "disorder": True,
        "priority": True,
        "future": True,
        "touch": traits.touches,
        "peek": traits.peeks,
        "overwrite": traits.overwrites,
        "clear": traits.clears,
    }
    features = {name for name, allowed in possible.items() if allowed and one_in(draw, 2)}
    min_age = pick(draw, (0, 0, 1, 2)) if traits.min_age else 0
    if min_age or traits.by_time or features & {"disorder", "priority"}:
        features.add("time")
    return Plan(Config(pick(draw, CAPACITIES), min_age), frozenset(features))


@composite
def moves(draw: DrawFn, plan: Plan, state: State, steps: Sequence[Step]) -> Operations:
    """Several operations at once, which shares out the cost of a step of the machine."""
    capacity = plan.config.capacity
    accesses = [step.operation for step in steps if isinstance(step.operation, Access)]
    if not steps and one_in(draw, 2):
        return tuple(Access(key) for key in KEYS[:capacity])
    keys = KEYS[: capacity * 3 // 2 + 2]
    kinds = (
        ["access"] * 5
        + ["again"]
        + sorted(plan.features & {"remove", "evict", "overwrite", *BY_KEY})
    )
    kinds += ["pin", "unpin"] * ("pin" in plan.features)
    operations: list[Any] = []
    for _ in range(OPERATIONS_PER_MOVE):
        kind = pick(draw, kinds)
        if kind == "evict":
            operations.append(Evict())
        elif kind == "unpin":
            operations.append(Unpin(pick(draw, [*sorted(state.contents.pinned) * 3, keys[-1]])))
        elif kind in BY_KEY:
            operations.append(BY_KEY[kind](pick(draw, keys)))
        elif kind == "overwrite":  # With a value that no other operation has.
            operations.append(Overwrite(pick(draw, keys), -1 - len(steps) - len(operations)))
        elif kind == "remove":
            operations.append(Remove(key := pick(draw, keys)))
            # The same key with new content, before a stale trace of it is gone.
            if one_in(draw, 2):
                accesses.append(_access(draw, plan, key, accesses))
                operations.append(accesses[-1])
        else:
            recent = [access.key for access in accesses[-3:]] if kind == "again" else []
            accesses.append(_access(draw, plan, pick(draw, recent or keys), accesses))
            operations.append(accesses[-1])
    if "clear" in plan.features and one_in(draw, 6):
        operations.append(Clear())
    return tuple(operations)


def _access(draw: DrawFn, plan: Plan, key: str, earlier: Sequence[Access]) -> Access:
    features, capacity = plan.features, plan.config.capacity
    fields: dict[str, Any] = {"value": len(earlier)}
    if "size" in features:
        fields["size"] = pick(
            draw, (1, 1, 1, 1, 2, 2, 3, capacity // 2 + 1, capacity, capacity + 1)
        )
    if "time" in features:
        ticks = pick(draw, (0, 0, 1, 2, -1, -2) if "disorder" in features else (0, 0, 1))
        fields["time"] = max(0, (earlier[-1].time if earlier else 0) + ticks)
        fields["tokens"] = pick(draw, (0, 1, 2))
    if "priority" in features:
        fields["priority"], fields["lasts"] = pick(draw, PRIORITIES)
    if "future" in features:
        fields["next_use"] = pick(draw, (None, 1, 2, 3, 4))
    return Access(key, **fields)


def probes(state: State, steps: Sequence[Step]) -> Iterator[Operations]:
    """Read the order off, by demand or by pressure, once nothing is pinned or young."""
    contents = state.contents
    latest = max(getattr(step.operation, "time", 0) for step in steps)
    time = latest + contents.config.min_age_ticks
    drain: Operations = tuple(
        Access(f"new-{number}", time=time) for number in range(contents.config.capacity)
    )
    if state.traits.evicts_on_demand and len(steps) % 2:
        drain = (Evict(),) * (len(contents.items) + 1)
    yield (*map(Unpin, sorted(contents.pinned)), *drain)


GENERATOR = Generator(
    plans,
    moves,
    moves_per_history=12,
    standard_histories=400,
    probes=probes,
    subjects_at_full_effort=5,
)
