"""The generator of the `engine` contract: it aims as the scheduler's does, with less to go by."""

from cachelaw_oracle.contracts.engine.moves import moves, probes
from cachelaw_oracle.contracts.engine.plans import plans
from cachelaw_oracle.contracts.engine.simplify import simplify
from cachelaw_oracle.search.generator import Generator

__all__ = ["GENERATOR"]

GENERATOR = Generator(
    plans,
    moves,
    moves_per_history=14,
    standard_histories=300,
    probes=probes,
    simplify=simplify,
    histories_per_config=lambda traits: 25 if traits.prebuilt else 1,
    opens=lambda traits, config: config.block_size in traits.block_sizes,
    shrink_replays=400,
    witnesses=1,
)
