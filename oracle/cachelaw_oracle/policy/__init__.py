"""The generator of the `policy` contract: a few more keys than there is room for."""

from collections.abc import Iterator, Sequence

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.generator import Generator, Operations, Plan, one_in, pick
from cachelaw_oracle.history import Step
from cachelaw_spec.policy import Access, Config, Evict, Remove, Traits
from cachelaw_spec.policy.judge import State

__all__ = ["GENERATOR"]

KEYS = "abcdefghijklmnop"


@composite
def plans(draw: DrawFn, _traits: Traits) -> Plan:
    features = frozenset(feature for feature in ("remove", "evict") if one_in(draw, 2))
    return Plan(Config(capacity=pick(draw, (1, 2, 2, 3, 3, 4, 5, 8))), features)


@composite
def moves(draw: DrawFn, plan: Plan, state: State, _steps: Sequence[Step]) -> Operations:
    kind = pick(draw, ["access"] * 6 + sorted(plan.features))
    if kind == "evict":
        return (Evict(),)
    key = pick(draw, KEYS[: state.config.capacity * 3 // 2 + 1])
    return (Access(key) if kind == "access" else Remove(key),)


def probes(state: State, _steps: Sequence[Step]) -> Iterator[Operations]:
    """Read the whole order off twice, since eviction on demand and for room may differ."""
    yield (Evict(),) * len(state.resident)
    yield tuple(Access(f"new-{number}") for number in range(state.config.capacity))


GENERATOR = Generator(plans, moves, moves_per_history=30, standard_histories=1000, probes=probes)
