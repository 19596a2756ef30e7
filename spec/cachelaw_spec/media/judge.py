"""The judge: the model and its features, each asked at the step that concerns it."""

from dataclasses import dataclass, field

from cachelaw_spec.contract import Evidence, Judgement, Law, in_circumstances, judgement
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.media import circumstances, client_keys, counts, model, notes, retries, storage
from cachelaw_spec.media.operations import Deliver, Operation, Outcome, Reset, Resume, Run, Send


@dataclass(frozen=True)
class State(model.Pipeline):
    """The requests, with what each feature remembers."""

    contents: storage.Storage = storage.Storage()  # noqa: RUF009
    retry: retries.Retry = retries.Retry()  # noqa: RUF009
    events: frozenset[str] = frozenset()
    """The unusual events since the cache was last reset while idle."""
    promised: FrozenMap[str, client_keys.Promised] = field(default_factory=FrozenMap)
    """By request. It is kept only where clients choose keys."""


def judge(before: State, operation: Operation, outcome: Outcome) -> Judgement:
    """Follow the engine through one operation, and say which laws that tested and broke."""
    if not isinstance(operation, Deliver | Run | Resume):
        outcome = replace(outcome, missed=frozenset())  # Only a receiver can miss.
    state = _advance(before, operation, outcome)
    evidence = [*storage.check_memory(state.config, state.contents, outcome)]
    match operation:
        case Send(name):
            evidence += notes.check_notes(state, state.requests[name], outcome)
            evidence += storage.check_reuse(before, before.contents, operation, outcome)
            evidence += counts.check_counts(state.config, operation, outcome)
        case Deliver(name) | Run(name) | Resume(name) if outcome.missed:
            evidence += _check_misses(before, state.events, name, outcome)
        case Run(name) | Resume(name):
            evidence += _check_misses(before, state.events, name, outcome)
            evidence += model.check_payloads(state, state.requests[name], outcome)
            if meant := state.promised.get(name):
                evidence += client_keys.check_sent(name, meant, outcome)
                evidence += _after(state.events, client_keys.check_reused(name, meant, outcome))
            if isinstance(operation, Run):
                evidence += _after(state.events, storage.check_admission(state, name, outcome))
    return judgement(state, evidence)


def _advance(before: State, operation: Operation, outcome: Outcome) -> State:
    """The state after an operation, with each feature's memory brought up to date."""
    state = before.after(operation, outcome)
    events = before.events.union(circumstances.events_of(before, operation))
    if isinstance(operation, Send) and state.traits.client_keys:
        meant = client_keys.promised(operation, outcome)
        state = replace(state, promised=state.promised.updated({operation.request: meant}))
    return replace(
        state,
        contents=before.contents.after(state, operation, outcome),
        retry=before.retry.after(state, operation, outcome),
        events=frozenset() if isinstance(operation, Reset) and state.is_idle else events,
    )


def _check_misses(before: State, events: frozenset[str], name: str, outcome: Outcome) -> Evidence:
    """A pair that cannot retry may never miss. One that can may, after some unusual events."""
    yield from retries.check_retry(before, before.retry, name, outcome)
    strict = model.OMITTED_PAYLOAD_RESOLVES
    if law := retries.law_against_misses(events) if before.traits.retries else strict:
        yield from _after(events, model.check_no_miss(law, before.requests[name], outcome))


def _after(events: frozenset[str], evidence: Evidence) -> Evidence:
    """For a fault that shows late: the same evidence, with the events in each cause."""
    ranked = circumstances.ranked(events)
    return (item if isinstance(item, Law) else in_circumstances(item, ranked) for item in evidence)
