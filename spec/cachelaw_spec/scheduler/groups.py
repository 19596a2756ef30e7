"""A model with several kinds of layers keeps a KV group for each, all in one pool.

Each group caches and evicts by itself, and a sliding window needs only the blocks just before the
end of a hit. So each can serve other lengths, and a hit must be one that all of them can serve.
"""

from collections.abc import Sequence

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.scheduler.reads import WrongRead
from cachelaw_spec.scheduler.sampling import Run
from cachelaw_spec.scheduler.state import State

EVERY_GROUP_BACKS_THE_HIT = Law(
    "scheduler.every-group-backs-the-hit",
    "safety",
    "Every KV group has what it will read of a hit, and not only some of them.",
    premise="a request starts with a hit in several groups",
    needs="layouts",
    harm="wrong-data",
)


def premises(state: State, run: Run) -> Evidence:
    """Any hit in a model with several groups puts the law to the test."""
    if run.work.starts and run.start and len(state.config.groups) > 1:
        yield EVERY_GROUP_BACKS_THE_HIT


def blame(state: State, reads: Sequence[WrongRead]) -> Violation | None:
    """Given a run's wrong reads. A hit that is wrong in all groups has nothing to do with them."""
    read = reads[0]
    if read.is_of_hit and len(reads) < len(state.config.groups) and not read.mistaken_identity:
        return read.violates(EVERY_GROUP_BACKS_THE_HIT, "one group lacks it")
    return None
