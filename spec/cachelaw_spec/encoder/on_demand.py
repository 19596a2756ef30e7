"""A cache may live in the worker alone, with no scheduler that reserves room in it.

The worker asks for the embeddings of a batch's chunks. It encodes the items that it misses, and
keeps what it can. Nothing is held between batches: an item that is evicted halfway through its
request is encoded again. What remains to be right is what the decoder reads, and the room.
"""

from collections.abc import Iterator
from dataclasses import replace

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.encoder.admission import CAPACITY_HOLDS, NO_NEEDLESS_EVICTION, NOTHING_LEAKS
from cachelaw_spec.encoder.model import CACHED_IS_FOUND, HIT_IS_SOUND, KEY_HAS_ONE_SIZE, Ledger
from cachelaw_spec.encoder.operations import Embed, Embedded, Item, Row
from cachelaw_spec.frozen import FrozenMap


def rows_of(ledger: Ledger, embed: Embed) -> Iterator[Row]:
    """What the decoder must be given."""
    for chunk in embed.chunks:
        items = ledger.requests[chunk.request]
        rows = [Row(item.key, item.size, index) for item in items for index in range(item.size)]
        yield from rows[chunk.start : chunk.end]


def follow(ledger: Ledger, answer: Embedded) -> Ledger:
    return replace(ledger, entries=FrozenMap(answer.cached))


def check_embed(ledger: Ledger, embed: Embed, answer: Embedded) -> Evidence:
    rows = tuple(rows_of(ledger, embed))
    items = {Item(row.key, row.size) for row in rows}
    missing = {item for item in items if ledger.entries.get(item.key) != item.size}
    sizes = {*ledger.entries.items(), *((item.key, item.size) for item in items)}
    conflicts = {item.key for item in items for key, size in sizes if _differ(item, key, size)}
    if wrong := [*_check_rows(rows, answer.rows)]:
        yield from wrong
        return
    if conflicts:
        yield KEY_HAS_ONE_SIZE
    if missing:
        yield HIT_IS_SOUND
        if stale := sorted({item.key for item in missing} - answer.encoded):
            cause = "a hit on a key that is not cached"
            yield Violation(HIT_IS_SOUND, cause, f"{stale[0]} is encoded", "it is not")
    else:  # Otherwise the item that missed may have evicted the next one.
        yield CACHED_IS_FOUND
        if answer.encoded:
            observed = f"it encodes {', '.join(sorted(answer.encoded))}"
            yield Violation(CACHED_IS_FOUND, "a miss on an idle entry", "a hit", observed)
    if len(items) == 1 and (alone := next(iter(items))).size <= ledger.capacity:
        yield NOTHING_LEAKS
        if alone.key not in answer.cached:
            yield Violation(NOTHING_LEAKS, "refused", f"{alone.key} is kept", "it is not")
    yield from _check_room(ledger, missing, conflicts, answer)


def _differ(item: Item, key: str, size: int) -> bool:
    return item.key == key and item.size != size


def _check_rows(wanted: tuple[Row, ...], given: tuple[Row, ...]) -> Iterator[Violation]:
    for ours, theirs in zip(wanted, given, strict=False):
        if ours != theirs:
            law, cause = HIT_IS_SOUND, "other embeddings are read"
            if _differ(Item(ours.key, ours.size), theirs.key, theirs.size):
                law, cause = KEY_HAS_ONE_SIZE, "a hit on an entry of another size"
            yield Violation(law, cause, _describe(ours), _describe(theirs))
            return
    if len(wanted) != len(given):
        expected, observed = f"{len(wanted)} embeddings", f"{len(given)} embeddings"
        yield Violation(HIT_IS_SOUND, "another number of embeddings", expected, observed)


def _describe(row: Row) -> str:
    return f"embedding {row.index} of {row.key}, of size {row.size}"


def _check_room(
    ledger: Ledger, missing: set[Item], conflicts: set[str], answer: Embedded
) -> Evidence:
    """An entry goes only for an item that can be kept, or for its own key with another size."""
    fitting = [item for item in missing if item.size <= ledger.capacity]
    if sum(item.size for item in missing) > ledger.free:
        yield CAPACITY_HOLDS
        if (used := sum(answer.cached.values())) > ledger.capacity:
            expected = f"at most {ledger.capacity} cached"
            yield Violation(CAPACITY_HOLDS, "admitted without room", expected, f"{used} cached")
    if ledger.entries and sum(item.size for item in fitting) <= ledger.free:
        yield NO_NEEDLESS_EVICTION
        if evicted := sorted(ledger.entries.keys() - answer.cached.keys() - conflicts):
            cause = "there was room" if len(fitting) == len(missing) else "the item is refused"
            observed = f"it evicts {', '.join(evicted)}"
            yield Violation(NO_NEEDLESS_EVICTION, cause, "no eviction", observed)
