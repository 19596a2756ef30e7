"""The generator of the `prefix` contract: tiny pools, and requests that are nearly the same."""

from cachelaw_oracle.contracts.prefix.moves import moves
from cachelaw_oracle.contracts.prefix.plans import plans
from cachelaw_oracle.contracts.prefix.probes import probes
from cachelaw_oracle.contracts.prefix.simplify import simplify
from cachelaw_oracle.search.generator import Generator

__all__ = ["GENERATOR"]

GENERATOR = Generator(
    plans,
    moves,
    moves_per_history=14,
    standard_histories=1000,
    probes=probes,
    simplify=simplify,
    subjects_at_full_effort=1,
)
