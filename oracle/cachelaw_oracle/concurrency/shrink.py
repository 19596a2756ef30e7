"""Shrinking a failing race, as plain data, as far as it repeats.

Pauses fix most of the timing, but not all. So a smaller race gets several tries, and is kept only
if it has really been run and has shown the same finding.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from cachelaw_oracle.concurrency.race import Call, Round
from cachelaw_oracle.core.history import Finding

MAX_REPLAYS = 300
NUDGES = sorted((twentieths / 20 for twentieths in range(-9, 11)), key=abs)
"""For each try, how far the pauses move. A process measures a pause against the calls that it has
made lately, so the first replay may have to look for the moment again. Later ones take `TRIES`."""
TRIES = 3
Rounds = Sequence[Round]


class Witness(NamedTuple):
    finding: Finding
    rounds: Rounds
    """What was played to show it."""

    @property
    def size(self) -> int:
        return len(self.finding.history.steps)


def shrink_race(witness: Witness, replay: Callable[[Rounds], Witness | None]) -> Witness | None:
    """The smallest race found with the same finding, or None if not even this one repeats.

    `replay` plays rounds on a new cache, and returns None unless they show the finding.
    """
    replays = 0

    def repeat(rounds: Rounds, tries: int = TRIES) -> Witness | None:
        nonlocal replays
        for nudge in NUDGES[: min(tries, MAX_REPLAYS - replays)]:
            replays += 1
            if again := replay([tuple(_nudged(c, nudge) for c in each) for each in rounds]):
                return again
        return None

    if not (current := repeat(witness.rounds, len(NUDGES))):
        return None
    best, before = witness, None
    while (count := sum(map(len, current.rounds))) != before:
        before = count
        for cut in _CUTS:
            index = 0
            while index < len(candidates := list(cut(current.rounds))):
                smaller = repeat(candidates[index])
                current, index = (smaller, index) if smaller else (current, index + 1)
                best = min(current, best, key=lambda each: each.size)
    return best


def _nudged(call: Call, nudge: float) -> Call:
    at = call.pause_at
    return call if at is None else call._replace(pause_at=(at + nudge) % 1)


def _without_each(
    part: Callable[[int, int, Call], Hashable],
) -> Callable[[Rounds], Iterator[Rounds]]:
    """Leave out each part in turn, the last first. `part` names that of a round's nth call."""

    def cut(rounds: Rounds) -> Iterator[Rounds]:
        named = [[(part(r, n, c), c) for n, c in enumerate(each)] for r, each in enumerate(rounds)]
        for gone in reversed(dict.fromkeys(name for each in named for name, _ in each)):
            yield [tuple(call for name, call in each if name != gone) for each in named]

    return cut


def _without_a_pause(rounds: Rounds) -> Iterator[Rounds]:
    """A kill becomes a pause, or a pause a plain call."""
    for paused in (call for each in rounds for call in each if call.pause_at is not None):
        milder = paused._replace(kill=False) if paused.kill else paused._replace(pause_at=None)
        yield [tuple(milder if call is paused else call for call in each) for each in rounds]


_CUTS = (
    _without_each(lambda round_, _place, _call: round_),
    _without_each(lambda _round, _place, call: call.process),
    _without_each(lambda round_, _place, call: (round_, call.process)),
    _without_a_pause,
    _without_each(lambda round_, place, _call: (round_, place)),
)
