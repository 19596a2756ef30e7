"""KV events, read as a router reads them: it counts the copies of each key, and predicts hits.

Keys are the engine's own. What one stands for is worked out from the event's tokens and parent,
among the requests that the operation concerned.
"""

from collections.abc import Iterable

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Prompt, differences
from cachelaw_spec.prefix import laws
from cachelaw_spec.prefix.operations import Event, Key
from cachelaw_spec.prefix.state import Announced, Name, State
from cachelaw_spec.prefix.windows import block_texts, hittable_texts, possible_hits

Index = dict[tuple[int, Key], Announced]


def consume(
    state: State, events: Iterable[Event], contents: list[Prompt]
) -> tuple[State, list[Law | Violation]]:
    """Count an operation's events. Only blocks of `contents` can have been stored by it."""
    index: Index = dict(state.announced)
    evidence: list[Law | Violation] = []
    for event in events:
        if event.kind == "cleared":
            index.clear()
        elif event.kind == "removed":
            evidence += _remove(index, event)
        elif event.keys:
            evidence += _store(state, index, event, contents)
    return replace(state, announced=FrozenMap(index)), evidence


def _remove(index: Index, event: Event) -> Evidence:
    yield laws.EVENTS_ARE_BALANCED
    for key in event.keys:
        if (known := index.pop((event.group, key), None)) is None:
            expected, observed = "a key that is stored", f"{key!r} of group {event.group}"
            yield Violation(laws.EVENTS_ARE_BALANCED, "removed but not stored", expected, observed)
        elif known.copies > 1:
            index[event.group, key] = Announced(known.copies - 1, known.texts)


def _store(state: State, index: Index, event: Event, contents: list[Prompt]) -> Evidence:
    """The keys of an event that cannot be read still count, so that it is blamed only once."""
    yield laws.EVENTS_ARE_ATTRIBUTABLE
    size, lookahead = state.config.block_size, _keyed_lookahead(state)
    rows = [block_texts(text, len(text.tokens), size, lookahead) for text in contents]
    readings = _readings(state, index, event, rows)
    if cause := _flaw(state, index, event, bool(readings)):
        expected = f"{size} tokens for each key, which follow the parent in a request's text"
        observed = f"group {event.group} stored {len(event.keys)} keys with {list(event.tokens)}"
        yield Violation(laws.EVENTS_ARE_ATTRIBUTABLE, cause, expected, observed)
    for nth, key in enumerate(event.keys):
        texts = {each[nth] for each in readings} or {text for row in rows for text in row}
        known = index.get((event.group, key), Announced(0, frozenset()))
        index[event.group, key] = Announced(known.copies + 1, known.texts | texts)
        if known.copies and not state.traits.announces_duplicates:
            expected, observed = "a key that is not stored", f"{key!r} of group {event.group}"
            yield Violation(laws.EVENTS_ARE_BALANCED, "stored twice", expected, observed)


def _readings(
    state: State, index: Index, event: Event, rows: list[list[Prompt]]
) -> list[list[Prompt]]:
    """The stretches of blocks that an event may mean, given each request's row of them.

    A parent that has the right tokens and no more is a fault in the keys, which other laws judge.
    """
    size, count = state.config.block_size, len(event.keys)
    places = [
        (row, first)
        for row in rows
        for first in range(len(row) - count + 1)
        if (first == 0) == (event.parent is None)
        and row[first + count - 1].tokens[first * size : (first + count) * size] == event.tokens
    ]
    if event.parent is not None and (parent := index.get((event.group, event.parent))):
        tokens = {text.tokens for text in parent.texts}
        places = [(row, at) for row, at in places if row[at - 1].tokens in tokens]
        places = [(row, at) for row, at in places if _may_be(parent.texts, row[at - 1])] or places
    return [row[first : first + count] for row, first in places]


def _flaw(state: State, index: Index, event: Event, readable: bool) -> str | None:
    """Under a window, the parent may be a block that was never stored or is gone."""
    if event.group not in state.config.groups:
        return "no such group"
    if len(event.tokens) != len(event.keys) * state.config.block_size:
        return "tokens do not match keys"
    orphan = event.parent is not None and (event.group, event.parent) not in index
    if orphan and state.config.windows[event.group] is None:
        return "unknown parent"
    return None if readable else "no request has those blocks"


def check_prediction(state: State, content: Prompt, hit_tokens: int) -> Evidence:
    """Judge a sound lookup, in the state before it. Events speak of the pool, not the host."""
    config, size = state.config, state.config.block_size
    texts = hittable_texts(content, size, _keyed_lookahead(state))
    entries = [(group, known.texts) for (group, _), known in state.announced.items()]
    certain = {(group, *texts) for group, texts in entries if len(texts) == 1}

    def perhaps(name: Name) -> bool:
        return name in certain or any(g == name[0] and _may_be(its, name[1]) for g, its in entries)

    exact = not (config.lookahead and state.traits.shortens_hits)
    predicted = possible_hits(config, texts, certain.__contains__)[-1]
    law, hit = laws.EVENTS_PREDICT_HITS, hit_tokens - hit_tokens % size
    if hit or predicted:
        yield law
    expected, observed = f"a hit of {predicted} tokens", f"a hit of {hit_tokens}"
    if hit < predicted and exact:
        yield Violation(law, "misses what was announced", expected, observed)
    surprise = hit > predicted and hit not in possible_hits(config, texts, perhaps)
    if surprise and not config.host_blocks:
        yield Violation(law, "hits what was not announced", expected, observed)


def _keyed_lookahead(state: State) -> int:
    return 0 if state.traits.shortens_hits else state.config.lookahead


def _may_be(texts: frozenset[Prompt], wanted: Prompt) -> bool:
    return wanted in texts or any(
        text.tokens == wanted.tokens and not differences(text, wanted) for text in texts
    )
