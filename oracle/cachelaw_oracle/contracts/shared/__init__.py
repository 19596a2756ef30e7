"""The generator of the `shared` contract: a tiny cache, and transactions that stay open."""

from cachelaw_oracle.contracts.shared.moves import moves, plans, probes
from cachelaw_oracle.search.generator import Generator

__all__ = ["GENERATOR"]

GENERATOR = Generator(plans, moves, moves_per_history=24, standard_histories=400, probes=probes)
