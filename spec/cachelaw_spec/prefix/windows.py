"""Several KV groups: which blocks a hit needs in each, and which lie behind a sliding window."""

from collections.abc import Callable

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.kv import Prompt, prefix_of
from cachelaw_spec.prefix import laws
from cachelaw_spec.prefix.operations import Config
from cachelaw_spec.prefix.state import Name, State, running, table_of


def block_texts(content: Prompt, end: int, size: int, lookahead: int) -> list[Prompt]:
    """What each block depends on, for the blocks that depend on no more than `end` tokens."""
    return [prefix_of(content, length) for length in range(size + lookahead, end + 1, size)]


def hittable_texts(content: Prompt, size: int, lookahead: int) -> list[Prompt]:
    """The same for the blocks that a lookup may return. The last token is always computed."""
    return block_texts(content, len(content.tokens) - (not lookahead), size, lookahead)


def possible_hits(config: Config, texts: list[Prompt], cached: Callable[[Name], bool]) -> list[int]:
    """The lengths from which every group has all the blocks that it will read, 0 first.

    Under a window, a length can be possible although a shorter one is not.
    """
    hits, runs = [0], [0] * len(config.windows)
    for count, text in enumerate(texts, 1):
        runs = [run + 1 if cached((group, text)) else 0 for group, run in enumerate(runs)]
        length = count * config.block_size
        if all(run >= count - config.blocks_behind(g, length) for g, run in enumerate(runs)):
            hits.append(length)
    return hits


def check_backed(before: State, after: State) -> Evidence:
    """A gap is judged when it opens."""
    for group, window in enumerate(after.config.windows):
        for name, request in running(after).items() if window else ():
            old, new = table_of(before, name, group), table_of(after, name, group)
            if new.count(None) > old.count(None):
                yield laws.WINDOW_IS_BACKED
                if None in new[after.config.blocks_behind(group, request.position) :]:
                    start = after.config.first_read(group, request.position)
                    cause = "released too early" if old else "a gap in a hit's window"
                    expected = f"blocks for {name} in group {group} from position {start} on"
                    yield Violation(laws.WINDOW_IS_BACKED, cause, expected, f"blocks {list(new)}")


def check_slid(state: State, name: str) -> Evidence:
    """After a granted allocation. A draft model may go back over its lookahead."""
    position = state.requests[name].position - state.config.lookahead
    for group in state.config.groups:
        if behind := state.config.blocks_behind(group, max(0, position)):
            yield laws.WINDOW_SLIDES
            if any(block is not None for block in table_of(state, name, group)[:behind]):
                expected = f"{name} has given back its first {behind} blocks in group {group}"
                observed = f"blocks {list(table_of(state, name, group))}"
                yield Violation(laws.WINDOW_SLIDES, "keeps a block", expected, observed)
