"""A cache has to stay within its capacity, and to be of some use.

Which items it keeps is its own choice. So reuse is demanded only where no policy could excuse a
miss: when all that was ever sent fits at once, or when an idle cache has just taken the item in.
"""

from typing import NamedTuple

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.media.model import Pipeline, show
from cachelaw_spec.media.operations import Config, Operation, Outcome, Reject, Reset, Run, Send


class Storage(NamedTuple):
    """What is known of the cache's contents since the last reset."""

    seen: frozenset[tuple[int, str]] = frozenset()
    """The copies that may have been stored, as sender and item. Senders that share count as 0."""
    roomy: bool = True
    """Nothing can have displaced an item."""
    reusable: frozenset[tuple[int, str]] = frozenset()
    """Each sender with an item that it has to reuse."""

    def after(self, state: Pipeline, operation: Operation, outcome: Outcome) -> "Storage":
        """A run makes items reusable. Whatever could displace an item takes that promise away."""
        match operation:
            case Send(_, items, sender):
                owner = 0 if state.traits.shares else sender
                seen = self.seen | {(owner, key) for key in items}
                used = sum(state.config.size(key) for _, key in seen)
                if self.roomy and used <= state.config.capacity:
                    return self._replace(seen=seen)
                return Storage(seen, roomy=False)
            case Reset():  # What a request in flight holds may still take up room.
                return Storage(roomy=state.is_idle)
            case _ if isinstance(operation, Reject) or outcome.missed:
                return Storage(self.seen, roomy=False)  # To be safe, a sender may forget items.
            case Run(name):
                return self._replace(reusable=self.reusable | self._kept(state, name, outcome))
        return self

    def _kept(self, state: Pipeline, name: str, outcome: Outcome) -> set[tuple[int, str]]:
        """The items of a running request that must be in the cache, with who can reuse them."""
        request, config, keys = state.requests[name], state.config, set[str]()
        if self.roomy and request.generation == state.generation:
            keys = {key for key in request.items if config.size(key) <= config.largest}
        elif _must_be_stored(state, name):
            keys = set(request.items) & outcome.stored
        senders = range(state.traits.senders) if state.traits.shares else [request.sender]
        return {(sender, key) for sender in senders for key in keys}


MEMORY_IS_BOUNDED = Law(
    "media.memory-is-bounded",
    "safety",
    "The true sizes of the stored payloads never sum to more than the capacity.",
    premise="more has been sent since the last reset than the capacity holds",
    harm="leak",
)


def check_memory(config: Config, storage: Storage, outcome: Outcome) -> Evidence:
    if not config.fits(key for _, key in storage.seen):
        yield MEMORY_IS_BOUNDED
    if not config.fits(stored := sorted(outcome.stored)):
        held = f"{show(stored)}, which take {sum(map(config.size, stored))}"
        yield Violation(MEMORY_IS_BOUNDED, "over the capacity", f"at most {config.capacity}", held)


IDLE_CACHE_ADMITS = Law(
    "media.idle-cache-admits",
    "progress",
    "With no other request in flight, a request's one item is stored, if it is not too large.",
    premise="such a request runs",
    harm="leak",
)


def check_admission(state: Pipeline, name: str, outcome: Outcome) -> Evidence:
    """A cache that refuses such an item has lost room for good."""
    if _must_be_stored(state, name):
        yield IDLE_CACHE_ADMITS
        if (key := state.requests[name].items[0]) not in outcome.stored:
            texts = f"{key} stored", f"{show(sorted(outcome.stored))} stored"
            yield Violation(IDLE_CACHE_ADMITS, "not stored", *texts)


def _must_be_stored(state: Pipeline, name: str) -> bool:
    """Whether a request has had the cache to itself, with one item that is not too large."""
    first, *others = set(state.requests[name].items)
    return state.alone == name and not others and state.config.size(first) <= state.config.largest


REPEAT_IS_REUSED = Law(
    "media.repeat-is-reused",
    "progress",
    "An item that has run is neither processed nor carried again, if an idle cache has just "
    "admitted it or nothing can have displaced it.",
    premise="a request that fits the capacity has such an item",
    harm="waste",
)


def check_reuse(state: Pipeline, storage: Storage, send: Send, outcome: Outcome) -> Evidence:
    """In a request over the capacity, one item may displace another."""
    repeats = {key for key in send.items if (send.sender, key) in storage.reusable}
    if repeats and state.config.fits(send.items):
        yield REPEAT_IS_REUSED
        expected = f"{show(sorted(repeats))} reused"
        if again := sorted(repeats & outcome.processed):
            yield Violation(REPEAT_IS_REUSED, "processed again", expected, show(again))
        elif state.traits.omits and (again := sorted(repeats & outcome.carried)):
            yield Violation(REPEAT_IS_REUSED, "carried again", expected, show(again))
