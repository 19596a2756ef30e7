"""The generator of the `media` contract."""

from cachelaw_oracle.contracts.media.moves import moves, plans, probes
from cachelaw_oracle.contracts.media.simplify import simplify
from cachelaw_oracle.search.generator import Generator

__all__ = ["GENERATOR"]

GENERATOR = Generator(
    plans,
    moves,
    moves_per_history=8,
    standard_histories=200,
    probes=probes,
    simplify=simplify,
)
