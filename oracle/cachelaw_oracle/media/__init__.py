"""The generator of the `media` contract."""

from cachelaw_oracle.generator import Generator
from cachelaw_oracle.media.moves import moves, plans, probes
from cachelaw_oracle.media.simplify import simplify

__all__ = ["GENERATOR"]

GENERATOR = Generator(
    plans,
    moves,
    moves_per_history=8,
    standard_histories=200,
    probes=probes,
    simplify=simplify,
)
