"""The judge: it looks at both ends of the pair, and leaves free all that lies between."""

from collections.abc import Sequence

from cachelaw_spec.contract import Evidence, Judgement, Law, Violation, in_circumstances, judgement
from cachelaw_spec.media import laws
from cachelaw_spec.media.operations import (
    Deliver,
    Operation,
    Outcome,
    Resume,
    Run,
    Send,
    key_of,
)
from cachelaw_spec.media.progress import advance, is_on_trial
from cachelaw_spec.media.state import Request, State
from cachelaw_spec.media.strains import DISORDER, REJECTION, so_far


def judge(state: State, operation: Operation, outcome: Outcome) -> Judgement:
    """Follow the engine through one operation, and say which laws that tested and broke."""
    after = advance(state, operation, outcome)
    evidence = [*_check_memory(after, outcome)]
    match operation:
        case Send(name):
            evidence += _check_notes(after, after.requests[name], outcome)
            evidence += _check_reuse(state, operation, outcome)
        case Deliver(name) | Run(name) | Resume(name) if outcome.missed:
            evidence += _check_resolution(after, name, state.requests[name], outcome)
        case Run(name) | Resume(name):
            evidence += _check_resolution(after, name, state.requests[name], outcome)
            evidence += _check_payloads(after, state.requests[name], outcome)
            if isinstance(operation, Run) and is_on_trial(state, name):
                evidence += _check_admission(after, state.requests[name].items[0], outcome)
    return judgement(after, evidence)


def _show(words: Sequence[str] | frozenset[str]) -> str:
    return f"[{' '.join(sorted(words) if isinstance(words, frozenset) else words)}]"


def _check_memory(state: State, outcome: Outcome) -> Evidence:
    config = state.config
    if not config.fits(key for _, key in state.seen):
        yield laws.MEMORY_IS_BOUNDED
    if not config.fits(outcome.stored):
        observed = f"{_show(outcome.stored)}, which take {sum(map(config.size, outcome.stored))}"
        expected = f"at most {config.capacity}"
        yield Violation(laws.MEMORY_IS_BOUNDED, "over the capacity", expected, observed)


def _check_notes(state: State, request: Request, outcome: Outcome) -> Evidence:
    if state.traits.notes:
        if not outcome.processed.issuperset(request.items):
            yield laws.NOTES_ARE_MEANT
        yield from _check_labels(laws.NOTES_ARE_MEANT, state, request, outcome.notes or ())


def _check_payloads(state: State, request: Request, outcome: Outcome) -> Evidence:
    yield laws.PAYLOAD_IS_MEANT
    if len(outcome.payloads) != state.config.receivers:
        texts = f"answers of {state.config.receivers}", f"answers of {len(outcome.payloads)}"
        yield Violation(laws.PAYLOAD_IS_MEANT, "another number of receivers", *texts)
    for labels in outcome.payloads:
        yield from _check_labels(laws.PAYLOAD_IS_MEANT, state, request, labels)


def _check_labels(law: Law, state: State, request: Request, labels: Sequence[str]) -> Evidence:
    if len(labels) != len(request.items):
        yield Violation(law, "another number of items", _show(request.items), _show(labels))
        return
    for key, label in zip(request.items, labels, strict=True):
        maker = state.requests.get(label.partition("@")[2])
        if maker is None or key_of(label) not in maker.items:
            yield Violation(law, "damaged", f"that of {key}", label)
        elif key_of(label) != key:
            yield Violation(law, "of another item", f"that of {key}", label)
        elif maker.generation != request.generation:
            expected = f"that of {key} from between the same resets"
            yield Violation(law, "from across a reset", expected, label)


def _check_reuse(state: State, send: Send, outcome: Outcome) -> Evidence:
    owed = frozenset(key for key in send.items if (send.sender, key) in state.owed)
    if owed and state.config.fits(send.items):
        yield laws.REPEAT_IS_REUSED
        expected = f"{_show(owed)} reused"
        if again := owed & outcome.processed:
            yield Violation(laws.REPEAT_IS_REUSED, "processed again", expected, _show(again))
        elif state.traits.omits and (again := owed & outcome.carried):
            yield Violation(laws.REPEAT_IS_REUSED, "carried again", expected, _show(again))


def _check_resolution(state: State, name: str, request: Request, outcome: Outcome) -> Evidence:
    texts = "every payload", f"no {_show(outcome.missed)}"
    if request.is_retry and state.alone == name and state.traits.retries:
        yield laws.RETRY_SUCCEEDS
        if outcome.missed:
            yield Violation(laws.RETRY_SUCCEEDS, "missed again", *texts)
    if law := _law_against_misses(state):
        if request.omits:
            yield law
        if outcome.missed:
            yield in_circumstances(Violation(law, "missed", *texts), so_far(state))


def _law_against_misses(state: State) -> Law | None:
    if not state.traits.retries:
        return laws.OMITTED_PAYLOAD_RESOLVES
    if state.strains & DISORDER:
        return None
    if REJECTION in state.strains:
        return laws.REJECTION_IS_HARMLESS
    return laws.ORDERLY_REQUEST_RESOLVES


def _check_admission(state: State, key: str, outcome: Outcome) -> Evidence:
    yield laws.IDLE_CACHE_ADMITS
    if key not in outcome.stored:
        texts = f"{key} stored", f"{_show(outcome.stored)} stored"
        refusal = Violation(laws.IDLE_CACHE_ADMITS, "not stored", *texts)
        yield in_circumstances(refusal, so_far(state))
