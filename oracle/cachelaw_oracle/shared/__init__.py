"""The generator of the `shared` contract: a tiny cache, and transactions that stay open."""

from cachelaw_oracle.generator import Generator
from cachelaw_oracle.shared.moves import moves, plans, probes

__all__ = ["GENERATOR"]

GENERATOR = Generator(plans, moves, moves_per_history=24, standard_histories=400, probes=probes)
