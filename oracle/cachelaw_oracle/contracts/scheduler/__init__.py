"""The generator of the `scheduler` contract: more demand than room, and a look at what is left."""

from cachelaw_oracle.contracts.scheduler.moves import moves, probes
from cachelaw_oracle.contracts.scheduler.plans import plans
from cachelaw_oracle.contracts.scheduler.simplify import simplify
from cachelaw_oracle.search.generator import Generator

__all__ = ["GENERATOR"]

GENERATOR = Generator(
    plans,
    moves,
    moves_per_history=14,
    standard_histories=400,
    probes=probes,
    simplify=simplify,
    shrink_replays=500,
    shrink_steps=30_000,  # It takes a hundred steps and more to show that an engine spins.
    witnesses=1,
)
