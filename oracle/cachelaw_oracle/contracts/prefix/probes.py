"""Ways to look into a cache at the end of a history."""

from collections.abc import Iterator, Sequence
from itertools import chain

from cachelaw_oracle.contracts.prefix.plans import longest_prompt
from cachelaw_oracle.contracts.prefix.scene import contents, drain, one_more
from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Operations
from cachelaw_spec.prefix import Abort, Admit, Commit, Config, Prompt, Release
from cachelaw_spec.prefix.garbage import turnovers_to_judge
from cachelaw_spec.prefix.state import State


def probes(state: State, steps: Sequence[Step]) -> Iterator[Operations]:
    """Fill the pool, which shows leaks and the order of eviction, and see that it still caches.

    If there has been no pressure, also ask for the oldest text, which the first probe evicts.
    """
    config, unseen = state.config, Prompt((4,) * state.config.block_size)
    turnovers, waiting = 1, [name for name in state.requests if name not in state.running()]
    more = turnovers_to_judge(state.traits)  # The more it takes, the rarer it is done.
    if state.traits.counts_objects and config.pool_tokens <= 16 and len(steps) % (more // 3) == 0:
        turnovers += more
    fills = [_fill(config, turn) for turn in range(turnovers)]
    reuse = (Admit("new", unseen), Commit(), Admit("again", one_more(unseen, config)))
    yield (*drain(state), *map(Abort, waiting), *chain(*fills), *reuse)
    if not state.under_pressure:
        yield tuple(Admit("probe", one_more(text, config)) for text in contents(steps)[:1])


def _fill(config: Config, turn: int) -> Operations:
    name = f"fill{turn}"
    return Admit(name, Prompt((5 + turn,) * longest_prompt(config))), Commit(), Release(name)
