"""The forward pass in shadow memory.

As in an attention layer, the whole batch writes its KV first, and then each request reads all of
its own. So a request may hit what another computes in the same step.
"""

import functools
from collections.abc import Iterator, Sequence

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.prefix.identity import Prompt, describe, differences, followed_by, prefix_of
from cachelaw_spec.scheduler import laws, model
from cachelaw_spec.scheduler.model import Run
from cachelaw_spec.scheduler.operations import Arrive
from cachelaw_spec.scheduler.state import Address, Slot, State


def write(state: State, runs: Sequence[Run]) -> State:
    written = {address: slot for run in runs for address, slot in _writes(state, run)}
    return replace(state, memory=state.memory.updated(written))


def reset(state: State) -> State:
    stale = {address: Slot(slot.prefix, "before reset") for address, slot in state.memory.items()}
    return replace(state, memory=FrozenMap(stale))


def follows_rejection(state: State, run: Run) -> bool:
    """Whether a rejected draft lies where the request's last token belongs."""
    covered = run.length <= len(state.tables[run.work.request]) * state.config.block_size
    if run.work.length is not None or run.end < run.length or not covered:
        return False
    slot = state.memory.get(_address(state, run, run.length - 1))
    return slot is not None and slot.mark == "rejected draft"


def premises(before: State, run: Run) -> Evidence:
    """What a run puts to the test. `before` has its table, and the memory before it writes."""
    if run.work.length is None:
        yield laws.KV_IS_KEPT
        if follows_rejection(before, run):
            yield laws.REJECTED_DRAFTS_ARE_REWRITTEN
        return
    if run.start:
        yield laws.HIT_IS_COMPUTED
    size, arrival = before.config.block_size, before.model.arrivals[run.work.request]
    if run.length > size:
        first_block = Slot(_prefixes(arrival, size)[size - 1], "before reset")
        if first_block in before.memory.values():
            yield laws.RESET_IS_TOTAL


def check_reads(state: State, run: Run) -> Evidence:
    """The first position that does not hold what the sampled tokens must be computed from."""
    count = run.end + run.work.drafts - run.rejected
    wanted = _prefixes(state.model.arrivals[run.work.request], count)
    table, size = state.tables[run.work.request], state.config.block_size
    for position in range(count):
        slot = state.memory.get((table[position // size], position % size))
        if not slot or slot.prefix != wanted[position] or slot.mark == "before reset":
            yield _wrong_read(state, run, position, wanted[position], slot)
            return


def _writes(state: State, run: Run) -> Iterator[tuple[Address, Slot]]:
    arrival = state.model.arrivals[run.work.request]
    prefixes = _prefixes(arrival, run.end)
    for position in range(run.start, run.end):
        yield _address(state, run, position), Slot(prefixes[position])
    prefix, accepted = prefixes[run.end - 1], run.work.drafts - run.rejected
    for number, token in enumerate(model.drafts_in(arrival, run.work, run.end)):
        prefix = followed_by(prefix, (token,))
        slot = Slot(prefix) if number < accepted else Slot(prefix, "rejected draft")
        yield _address(state, run, run.end + number), slot


def _wrong_read(
    state: State, run: Run, position: int, wanted: Prompt, slot: Slot | None
) -> Violation:
    """What a slot's last tenant left there is chance, so it is named only where it explains."""
    is_hit = run.work.length is not None and position < run.start
    law = laws.HIT_IS_COMPUTED if is_hit else laws.KV_IS_KEPT
    cause, parts = "never computed there" if is_hit else "skipped or overwritten", {"kv"}
    if position == 0 and slot == Slot(wanted, "before reset"):
        law, cause = laws.RESET_IS_TOTAL, "old KV is read"
    elif slot and not slot.mark and is_hit and slot.prefix.tokens == wanted.tokens:
        differing = differences(slot.prefix, wanted)
        cause, parts = f"differs in {', '.join(sorted(differing))}", parts | differing
    block, _ = _address(state, run, position)
    held = describe(slot.prefix) + (f" ({slot.mark})" if slot.mark else "") if slot else "nothing"
    expected = f"{run.work.request} reads position {position} from {describe(wanted)}"
    return Violation(law, cause, expected, f"block {block} holds {held}", frozenset(parts))


def _address(state: State, run: Run, position: int) -> Address:
    index, offset = divmod(position, state.config.block_size)
    return state.tables[run.work.request][index], offset


def _prefixes(arrival: Arrive, count: int) -> tuple[Prompt, ...]:
    """What the KV at each of at least `count` positions is computed from."""
    known = len(arrival.prompt.tokens)
    answer = model.tokens(arrival, known, max(count - known, len(arrival.answer)))
    return _all_prefixes(arrival.prompt, answer)


@functools.lru_cache(maxsize=32)
def _all_prefixes(prompt: Prompt, answer: tuple[int, ...]) -> tuple[Prompt, ...]:
    text = followed_by(prompt, answer)
    return tuple(prefix_of(text, position + 1) for position in range(len(text.tokens)))
