"""A front end leaves a payload out of a request, and the workers must then have it.

An image becomes megabytes of tensors, its *payload*, in an engine's front end, and is needed in the
workers. When the same image comes again, the front end would like neither to process it nor to send
it. So the *sender* puts only its key in the message, and each *receiver* has to find the payload.

              send                 deliver               run, resume             finish
    prompt -> SENDER -> message -> engine's queue -----> RECEIVERS -> payloads -> over
                          |              |
                        reject     finish (an abort)

Between the two ends may be a pair of mirrored caches, a ring in shared memory, or a database. The
model knows none of them: it follows the requests, and looks at what comes out. A payload is known
by its label, `KEY@REQUEST`, which names the item and the request that processed it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.media import operations as op

Stage = Literal["sent", "delivered", "running", "over"]


class Request(NamedTuple):
    items: tuple[str, ...]
    sender: int
    generation: int
    """The number of resets before it was sent."""
    stage: Stage = "sent"
    omits: bool = False
    """It is in flight, and its message lacks a payload."""


@dataclass(frozen=True)
class Pipeline:
    """Every request so far, oldest first, and how far it has come."""

    config: op.Config
    traits: op.Traits
    requests: FrozenMap[str, Request] = field(default_factory=FrozenMap)
    generation: int = 0
    alone: str | None = None
    """The latest request, if it found the cache idle and no reset has followed."""

    def at(self, *stages: Stage) -> list[str]:
        return [name for name, request in self.requests.items() if request.stage in stages]

    @property
    def is_idle(self) -> bool:
        return all(request.stage == "over" for request in self.requests.values())

    def after(self, operation: op.Operation, outcome: op.Outcome) -> Self:
        """A request moves one stage on. A miss ends it, as do a rejection and its finish."""
        match operation:
            case op.Reset():
                return replace(self, generation=self.generation + 1, alone=None)
            case op.Send(name, items, sender):
                omits = not outcome.carried.issuperset(items)
                request = Request(items, sender, self.generation, omits=omits)
                self = replace(self, alone=name if self.is_idle else None)
            case op.Deliver(name) if not outcome.missed:
                request = self.requests[name]._replace(stage="delivered")
            case op.Run(name) | op.Resume(name) if not outcome.missed:
                request = self.requests[name]._replace(stage="running")
            case _:
                request = self.requests[operation.request]._replace(stage="over", omits=False)
        return replace(self, requests=self.requests.updated({operation.request: request}))


OMITTED_PAYLOAD_RESOLVES = Law(
    "media.omitted-payload-resolves",
    "safety",
    "A receiver has every payload that the sender left out.",
    premise="a request without one of its payloads runs, resumes or misses",
    needs="never_misses",
    harm="crash",
)


def check_no_miss(law: Law, request: Request, outcome: op.Outcome) -> Evidence:
    """Leaving a payload out is a promise. `retries.py` has weaker laws that share this check."""
    if request.omits:
        yield law
    if outcome.missed:
        yield Violation(law, "missed", "every payload", f"no {show(sorted(outcome.missed))}")


PAYLOAD_IS_MEANT = Law(
    "media.payload-is-meant",
    "safety",
    "Every receiver yields, for each item of a request, a whole payload of that item, processed "
    "between the same resets as the request was sent.",
    premise="a request runs or resumes",
    harm="wrong-data",
)


def check_payloads(state: Pipeline, request: Request, outcome: op.Outcome) -> Evidence:
    yield PAYLOAD_IS_MEANT
    if len(outcome.payloads) != state.config.receivers:
        texts = f"answers of {state.config.receivers}", f"answers of {len(outcome.payloads)}"
        yield Violation(PAYLOAD_IS_MEANT, "another number of receivers", *texts)
    for labels in outcome.payloads:
        yield from check_labels(PAYLOAD_IS_MEANT, state, request, labels)


def check_labels(law: Law, state: Pipeline, request: Request, labels: Sequence[str]) -> Evidence:
    """Any request of the same generation may have processed an item. A reset, as after a change of
    the processor's settings, makes all older results wrong."""
    if len(labels) != len(request.items):
        yield Violation(law, "another number of items", show(request.items), show(labels))
        return
    for key, label in zip(request.items, labels, strict=True):
        maker = state.requests.get(label.partition("@")[2])
        if maker is None or op.key_of(label) not in maker.items:
            yield Violation(law, "damaged", f"that of {key}", label)
        elif op.key_of(label) != key:
            yield Violation(law, "of another item", f"that of {key}", label)
        elif maker.generation != request.generation:
            expected = f"that of {key} from between the same resets"
            yield Violation(law, "from across a reset", expected, label)


def show(words: Sequence[str]) -> str:
    return f"[{' '.join(words)}]"
