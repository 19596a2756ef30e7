"""Two senders, a receiver, the evictor and the owner, as real processes on one tiny cache."""

from collections.abc import Iterator, Sequence
from itertools import count
from random import Random
from typing import Any

from cachelaw_oracle.concurrency.race import Hold, Race, Round
from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Operations
from cachelaw_spec.shared import (
    Abort,
    Begin,
    Commit,
    Config,
    Crash,
    Evict,
    Item,
    Offer,
    Read,
    Release,
    Reset,
    Tick,
    Touch,
    Traits,
)

SENDERS, RECEIVER, EVICTOR, OWNER = ("p", "q"), "r", "evictor", "owner"
KEYS = ("c", "a", "b")
_HOLD_WEIGHTS = {Commit: 8, Evict: 8, Release: 4, Reset: 4, Begin: 1, Read: 1}


def _config(random: Random) -> Config:
    capacity = random.choice((2, 2, 3, 4))
    return Config(
        capacity,
        min_age=random.choice((0, 1, 1, 1)),
        grace=random.choice((0, 1)),
        evict_from=random.choice((0, 0, 0, capacity // 2)),
        batch=random.choice((1, 2, 8, 8)),
    )


class _Writer:
    """Writes the scripts of one history, from what the processes have seen so far."""

    def __init__(self, random: Random, traits: Traits, steps: Sequence[Step]) -> None:
        self.random, self.steps, self.values = random, steps, count(1)
        # Without the barrier, it is the caller's duty not to race a reset.
        self.resets = traits.reset_barrier and random.random() < 0.4

    def done(self, *kinds: type) -> list[Step]:
        return [step for step in self.steps if isinstance(step.operation, kinds)]

    def snapshot(self, actor: str) -> list[Item] | None:
        """That of the actor's open transaction."""
        own = [s for s in self.done(Begin, Commit, Abort, Crash) if s.operation.actor == actor]
        is_open = own and isinstance(own[-1].operation, Begin)
        return sorted(own[-1].observation.items) if is_open else None

    def requests(self, actor: str) -> list[str]:
        """Those that this life of the sender has leased for, and not released."""
        held: set[str | None] = set()
        for step in self.done(Commit, Release, Crash):
            if (operation := step.operation).actor == actor:
                held -= held if isinstance(operation, Crash) else {operation.request}
                held |= {operation.request} if isinstance(operation, Commit) else set()
        return sorted(filter(None, held))

    def sender(self, actor: str, evicting: bool) -> Operations:
        """It ends with the next snapshot, which shows at once what the commit did."""
        random, snapshot = self.random, self.snapshot(actor)
        # After a killed reset, there is no telling which generation is the snapshot's own.
        certain = all(step.observation for step in self.done(Reset))
        hits = {i.key for i in snapshot or () if certain and i.generation == len(self.done(Reset))}
        script: list[Any] = [] if snapshot is not None else [Begin(actor)]
        keys = random.sample(KEYS, len(KEYS))
        if evicting and random.random() < 0.6:  # Use what the evictor may be about to take.
            keys.sort(key=lambda key: key not in hits)
        for key in keys[: random.choice((1, 2, 2))]:
            offer = Offer(actor, key, next(self.values), random.choice((1, 1, 1, 2)))
            script.append(Touch(actor, key) if key in hits else offer)
        script += Commit(actor, random.choice((None, None, "x", "x", "y"))), Begin(actor)
        if (requests := self.requests(actor)) and random.random() < 0.7:
            script.insert(random.choice((0, -1, -1)), Release(actor, random.choice(requests)))
        return tuple(script)

    def receiver(self) -> Operations:
        if snapshot := self.snapshot(RECEIVER):
            item = self.random.choice(snapshot)
            return Read(RECEIVER, item.key, item.generation), Abort(RECEIVER), Begin(RECEIVER)
        return (Begin(RECEIVER),) if snapshot is None else (Abort(RECEIVER), Begin(RECEIVER))

    def contest(self) -> Round:
        random, evicting = self.random, self.random.random() < 0.7
        scripts = {name: self.sender(name, evicting) for name in SENDERS if random.random() < 0.85}
        scripts[RECEIVER] = self.receiver()
        if evicting:
            scripts[EVICTOR] = (Evict(),)
        if self.resets and random.random() < 0.4:
            scripts[OWNER] = (Reset(),)
        if random.random() < 0.1:
            return Round(scripts)
        calls = [(name, index) for name in scripts for index in range(len(scripts[name]))]
        weights = [_HOLD_WEIGHTS.get(type(scripts[name][index]), 0) for name, index in calls]
        [(name, index)] = random.choices(calls, weights)
        return Round(scripts, Hold(name, index, random.random(), kill=random.random() < 0.25))


def _rounds(
    random: Random, config: Config, traits: Traits, steps: Sequence[Step]
) -> Iterator[Round]:
    writer = _Writer(random, traits, steps)
    for number in range(5):
        if number and config.min_age + config.grace and random.random() < 0.8:
            yield Round({OWNER: (Tick(),)})
        yield writer.contest()
    yield Round({RECEIVER: writer.receiver()})


RACE = Race(config=_config, rounds=_rounds, share=1 / 8)
