"""KV events. A router sends each request to the server that has its prefix, and knows that only
from the events that each server publishes. The judge reads them as a router does.

It counts the copies of each key. Keys are the engine's own, so it must also work out which prefix
a key stands for: it looks for the event's tokens, after the event's parent, in the texts that the
operation concerned. Texts that differ only in, say, a salt both fit, and then either may be meant.
"""

from collections.abc import Iterable

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Prompt, differences
from cachelaw_spec.prefix import drafts
from cachelaw_spec.prefix.operations import Event, Key
from cachelaw_spec.prefix.state import Announced, Name, State
from cachelaw_spec.prefix.windows import possible_hits

Index = dict[tuple[int, Key], Announced]
"""The router's, by group and key."""

Blocks = list[Prompt]
"""Consecutive blocks of one text, each as the prefix that decides it."""


def consume(
    state: State, events: Iterable[Event], texts: list[Prompt]
) -> tuple[State, list[Law | Violation]]:
    """Follow an operation's events. Only blocks of these `texts` can have been stored by it."""
    index: Index = dict(state.announced)
    evidence: list[Law | Violation] = []
    keyed = drafts.keyed_groups(state)[0]
    storable = [keyed.block_prefixes(text, len(text.tokens)) for text in texts]
    for event in events:
        if event.kind == "cleared":
            index.clear()
        elif event.kind == "removed":
            evidence += _remove(index, event)
        elif event.keys:
            meanings = _meanings(index, event, storable, keyed.block_size)
            evidence += _check_stored(state, index, event, meanings)
            if not meanings:  # Its keys then stand for anything, so that it is blamed only once.
                meanings = [[prefix] * len(event.keys) for blocks in storable for prefix in blocks]
            evidence += _store(state, index, event, meanings)
    return replace(state, announced=FrozenMap(index)), evidence


EVENTS_ARE_ATTRIBUTABLE = Law(
    "prefix.events-are-attributable",
    "safety",
    "A stored event gives each of its keys one block of tokens, in order, following its parent.",
    premise="a block is announced",
    needs="events",
    harm="waste",
)


def _meanings(index: Index, event: Event, storable: list[Blocks], size: int) -> list[Blocks]:
    """Every run of blocks that a stored event may mean."""
    parent = None if event.parent is None else index.get((event.group, event.parent))
    after_parent, after_its_tokens = [], []
    for blocks in storable:
        for first in range(len(blocks) - len(event.keys) + 1):
            run = blocks[first : first + len(event.keys)]
            tokens = run[-1].tokens[first * size : (first + len(run)) * size]
            if tokens != event.tokens or (first == 0) != (event.parent is None):
                continue
            if parent is None or _may_be(parent.prefixes, blocks[first - 1]):
                after_parent.append(run)
            elif any(each.tokens == blocks[first - 1].tokens for each in parent.prefixes):
                after_its_tokens.append(run)
    # A parent that has the right tokens and no more is a fault in the keys, which other laws judge.
    return after_parent or after_its_tokens


def _check_stored(state: State, index: Index, event: Event, meanings: list[Blocks]) -> Evidence:
    """In a group that gives blocks up, the parent may never have been stored, or be gone."""
    yield EVENTS_ARE_ATTRIBUTABLE
    size, orphan = state.config.block_size, (event.group, event.parent) not in index
    if event.group not in state.config.groups:
        cause = "no such group"
    elif len(event.tokens) != len(event.keys) * size:
        cause = "tokens do not match keys"
    elif (
        event.parent is not None and orphan and state.config.kv_groups[event.group].reads_everything
    ):
        cause = "unknown parent"
    elif not meanings:
        cause = "no request has those blocks"
    else:
        return
    expected = f"{size} tokens for each key, which follow the parent in a request's text"
    observed = f"group {event.group} stored {len(event.keys)} keys with {list(event.tokens)}"
    yield Violation(EVENTS_ARE_ATTRIBUTABLE, cause, expected, observed)


EVENTS_ARE_BALANCED = Law(
    "prefix.events-are-balanced",
    "safety",
    "A key is removed no more often than it was stored, and stored twice only if that is declared.",
    premise="a removal is announced",
    needs="events",
    harm="waste",
)


def _store(state: State, index: Index, event: Event, meanings: list[Blocks]) -> Evidence:
    """Count one more copy of each key, and note what it may stand for."""
    for nth, key in enumerate(event.keys):
        copies, prefixes = index.get((event.group, key), Announced())
        index[event.group, key] = Announced(copies + 1, prefixes | {run[nth] for run in meanings})
        if copies and not state.traits.announces_duplicates:
            expected, observed = "a key that is not stored", f"{key!r} of group {event.group}"
            yield Violation(EVENTS_ARE_BALANCED, "stored twice", expected, observed)


def _remove(index: Index, event: Event) -> Evidence:
    """Count one copy fewer of each key, and forget it with the last."""
    yield EVENTS_ARE_BALANCED
    for key in event.keys:
        copies, prefixes = index.pop((event.group, key), Announced())
        if copies > 1:
            index[event.group, key] = Announced(copies - 1, prefixes)
        elif not copies:
            expected, observed = "a key that is stored", f"{key!r} of group {event.group}"
            yield Violation(EVENTS_ARE_BALANCED, "removed but not stored", expected, observed)


EVENTS_PREDICT_HITS = Law(
    "prefix.events-predict-hits",
    "safety",
    "A consumer that counts stored and removed copies can predict every hit.",
    premise="a request hits, or its blocks are announced",
    needs="events",
    harm="waste",
)


def check_prediction(state: State, text: Prompt, hit_tokens: int) -> Evidence:
    """Judge a sound lookup, in the state before it. It must hit all that was surely announced,
    and no more than perhaps was. Events speak only of the pool, so the host may add to a hit."""
    groups, hit = drafts.keyed_groups(state), hit_tokens - hit_tokens % state.config.block_size
    keys = [(group, known.prefixes) for (group, _), known in state.announced.items()]
    surely = {(group, *prefixes) for group, prefixes in keys if len(prefixes) == 1}

    def perhaps(name: Name) -> bool:
        return any(group == name[0] and _may_be(prefixes, name[1]) for group, prefixes in keys)

    predicted = possible_hits(groups, text, surely.__contains__)[-1]
    if hit or predicted:
        yield EVENTS_PREDICT_HITS
    expected, observed = f"a hit of {predicted} tokens", f"a hit of {hit_tokens}"
    if hit < predicted and not drafts.shortens_hits(state):
        yield Violation(EVENTS_PREDICT_HITS, "misses what was announced", expected, observed)
    unexplained = hit > predicted and hit not in possible_hits(groups, text, perhaps)
    if unexplained and not state.config.host_blocks:
        yield Violation(EVENTS_PREDICT_HITS, "hits what was not announced", expected, observed)


def _may_be(prefixes: frozenset[Prompt], wanted: Prompt) -> bool:
    """Whether the KV of any of these would serve for `wanted`."""
    return any(each.tokens == wanted.tokens and not differences(each, wanted) for each in prefixes)
