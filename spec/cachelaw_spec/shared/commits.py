"""What a commit may answer and store."""

from dataclasses import replace

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.shared import laws
from cachelaw_spec.shared.operations import Item, Outcome
from cachelaw_spec.shared.state import State, Transaction, total


def kept_by(transaction: Transaction, outcome: Outcome) -> list[Item]:
    """The queued items that were answered with a reference, under that reference."""
    pairs = zip(transaction.queue, outcome.answers, strict=False)
    return [replace(q.item, generation=a.generation) for q, a in pairs if a.generation is not None]


def check_commit(state: State, transaction: Transaction, outcome: Outcome) -> Evidence:
    yield from _check_answers(transaction, outcome)
    yield from _check_arrivals(state, transaction, outcome)
    yield from _check_generation(state, transaction, outcome)
    yield from _check_capacity(state, transaction, outcome)
    if transaction.generation == state.generation and state.stalled_by is None:
        yield from _check_admission(state, transaction, outcome)


def shortfall(state: State, transaction: Transaction) -> int:
    """How far beyond the capacity it would go to store the whole queue and evict nothing."""
    absent = {q.item.key: q.item for q in transaction.queue if not state.find(q.item.reference)}
    return state.used + total(absent.values()) - state.config.capacity


def _check_answers(transaction: Transaction, outcome: Outcome) -> Evidence:
    queue, answers = transaction.queue, outcome.answers
    if queue:
        yield laws.COMMIT_IS_ATOMIC
    undecided = any((a.generation is None) == (a.inline is None) for a in answers)
    if undecided or len(answers) != len(queue):
        expected = f"a reference or a payload for each of {len(queue)}"
        yield Violation(laws.COMMIT_IS_ATOMIC, "unanswered", expected, f"{list(answers)}")
        return
    for (item, touch), answer in zip(queue, answers, strict=True):
        if answer.inline is not None:
            yield laws.READ_IS_EXACT
            if answer.inline != item.value:
                cause = f"inline {'touch' if touch else 'offer'} has another value"
                expected, observed = f"value {item.value}", f"value {answer.inline}"
                yield Violation(laws.READ_IS_EXACT, cause, expected, observed)


def _check_arrivals(state: State, transaction: Transaction, outcome: Outcome) -> Evidence:
    kept, after = kept_by(transaction, outcome), {item.reference for item in outcome.items}
    for item in kept:
        if item.reference not in after:
            expected = f"{item.key!r} is stored in generation {item.generation}"
            yield Violation(laws.COMMIT_IS_ATOMIC, "reference to nothing", expected, "it is not")
        if state.find(item.reference) not in (None, item):
            yield laws.FIRST_VALUE_WINS
    for item in sorted(item for item in outcome.items if not state.find(item.reference)):
        offered = [each for each in kept if each.reference == item.reference]
        if not offered:
            cause = "stored without a reference"
            yield Violation(laws.COMMIT_IS_ATOMIC, cause, f"no {item.key!r}", f"{item}")
            continue
        yield laws.READ_IS_EXACT
        if item != offered[0]:
            law = laws.FIRST_VALUE_WINS if item in offered else laws.READ_IS_EXACT
            yield Violation(law, "stored another value", f"{offered[0]}", f"{item}")


def _check_generation(state: State, transaction: Transaction, outcome: Outcome) -> Evidence:
    stale = transaction.generation != state.generation
    if stale and transaction.queue:
        yield laws.RESET_IS_A_BARRIER
    for item in kept_by(transaction, outcome):
        observed = f"a reference to {item.key!r} in generation {item.generation}"
        if stale:
            cause = "an older transaction stored"
            yield Violation(laws.RESET_IS_A_BARRIER, cause, "the payload inline", observed)
        elif item.generation != state.generation:
            cause, expected = "reference to another generation", f"generation {state.generation}"
            yield Violation(laws.RESET_IS_A_BARRIER, cause, expected, observed)


def _check_capacity(state: State, transaction: Transaction, outcome: Outcome) -> Evidence:
    config, used = state.config, total(outcome.items)
    largest = max((queued.item.size for queued in transaction.queue), default=0)
    if shortfall(state, transaction) > 0 or largest > config.max_item:
        yield laws.CAPACITY_HOLDS
    if used > max(config.capacity, state.used):
        expected = f"at most {config.capacity} in use"
        yield Violation(laws.CAPACITY_HOLDS, "over the capacity", expected, f"{used}")
    for item in sorted(outcome.items - state.items):
        if item.size > config.max_item:
            expected = f"a size of at most {config.max_item}"
            yield Violation(laws.CAPACITY_HOLDS, "over the size limit", expected, f"{item}")


def _check_admission(state: State, transaction: Transaction, outcome: Outcome) -> Evidence:
    """A refusal is wrong if the item would fit even after all that the commit did admit."""
    named = {queued.item.reference for queued in transaction.queue}
    evictable = outcome.items.intersection(state.eligible(spared=named))
    # An engine may be right to have kept what a dead sender leased, and let it go only later.
    overdue = {item for item in state.items - outcome.items if item.reference in state.leased}
    room = state.config.capacity - total(outcome.items | overdue) + total(evictable)
    for (item, _), answer in zip(transaction.queue, outcome.answers, strict=False):
        yield laws.WHAT_FITS_IS_ADMITTED
        if answer.generation is not None or item.size > state.config.max_item:
            continue
        stored = state.find(item.reference) in outcome.items
        if stored or item.size <= room:
            cause = "refused a stored key" if stored else "refused with room"
            expected = f"a reference to {item.key!r}"
            yield Violation(laws.WHAT_FITS_IS_ADMITTED, cause, expected, "the payload inline")
