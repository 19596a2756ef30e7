"""Two senders, a receiver, the evictor and the owner, as real processes on one tiny cache."""

from collections.abc import Iterator, Sequence
from typing import Any

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.concurrency.race import Call, Race, Round
from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Operations, Plan, one_in, pick
from cachelaw_spec import shared as op
from cachelaw_spec.shared import Config, Item, Traits
from cachelaw_spec.shared.operations import InTransaction

SENDERS, RECEIVER, EVICTOR, OWNER = ("p", "q"), "r", "evictor", "owner"
KEYS = ("c", "a", "b")


@composite
def _plans(draw: DrawFn, traits: Traits) -> Plan:
    capacity = pick(draw, (2, 2, 3, 4))
    config = Config(
        capacity,
        min_age=pick(draw, (0, 1, 1, 1)),
        grace=pick(draw, (0, 1)),
        evict_from=pick(draw, (0, 0, 0, capacity // 2)),
        batch=pick(draw, (1, 2, 8, 8)),
    )
    # Without the barrier, it is the caller's duty not to race a reset.
    return Plan(config, frozenset(["reset"] if traits.reset_barrier and _chance(draw, 40) else []))


def _chance(draw: DrawFn, percent: int) -> bool:
    return pick(draw, range(100)) < percent


def _done(steps: Sequence[Step], *kinds: type) -> list[Step]:
    return [step for step in steps if isinstance(step.operation, kinds)]


def _snapshot(steps: Sequence[Step], actor: str) -> list[Item] | None:
    """That of the actor's open transaction."""
    ends = _done(steps, op.Begin, op.Commit, op.Abort, op.Crash)
    own = [step for step in ends if step.operation.actor == actor]
    is_open = own and isinstance(own[-1].operation, op.Begin)
    return sorted(own[-1].observation.items) if is_open else None


def _hits(steps: Sequence[Step], actor: str) -> set[str]:
    """The keys that the actor's open transaction is sure to be able to touch."""
    resets = _done(steps, op.Reset)
    # After a killed reset, there is no telling which generation is the snapshot's own.
    snapshot = _snapshot(steps, actor) if all(step.observation for step in resets) else None
    return {item.key for item in snapshot or () if item.generation == len(resets)}


def _requests(steps: Sequence[Step], actor: str) -> list[str]:
    """Those that this life of the sender has leased for, and not released."""
    held: set[str | None] = set()
    for step in _done(steps, op.Commit, op.Release, op.Crash):
        if (operation := step.operation).actor == actor:
            held -= held if isinstance(operation, op.Crash) else {operation.request}
            held |= {operation.request} if isinstance(operation, op.Commit) else set()
    return sorted(filter(None, held))


def _sender(draw: DrawFn, steps: Sequence[Step], actor: str, contested: set[str]) -> Operations:
    """It uses contested keys first, and ends with a snapshot that shows what its commit did."""
    script: list[Any] = [op.Begin(actor)] if _snapshot(steps, actor) is None else []
    keys, hits = list(KEYS), _hits(steps, actor)
    for number in range(pick(draw, (1, 2, 2))):
        keys.remove(key := pick(draw, [key for key in keys if key in contested] or keys))
        value = 1 + len(steps) + 2 * SENDERS.index(actor) + number  # No other offer has it.
        offer = op.Offer(actor, key, value, pick(draw, (1, 1, 1, 2)))
        script.append(op.Touch(actor, key) if key in hits else offer)
    script += op.Commit(actor, pick(draw, (None, None, "x", "x", "y"))), op.Begin(actor)
    if (requests := _requests(steps, actor)) and _chance(draw, 70):
        script.insert(pick(draw, (0, -1, -1)), op.Release(actor, pick(draw, requests)))
    return tuple(script)


def _look(steps: Sequence[Step], items: Sequence[Item]) -> Round:
    """The receiver reads these from its snapshot, if it has one, and takes the next."""
    reads = [op.Read(RECEIVER, item.key, item.generation) for item in items]
    script = *reads, op.Abort(RECEIVER), op.Begin(RECEIVER)
    return _playable(tuple(Call(RECEIVER, operation) for operation in script), steps)


@composite
def _rounds(draw: DrawFn, plan: Plan, steps: Sequence[Step]) -> Round:
    evicting = _chance(draw, 70)
    calls: list[Call] = []
    for actor in SENDERS:
        if not one_in(draw, 7):
            # What the evictor may be about to take, and what the other sender is about to store.
            contested = _hits(steps, actor) if evicting and _chance(draw, 60) else set()
            offers = [call.operation for call in calls if isinstance(call.operation, op.Offer)]
            contested.update(offer.key for offer in offers if one_in(draw, 2))
            calls += [Call(actor, each) for each in _sender(draw, steps, actor, contested)]
    snapshot = _snapshot(steps, RECEIVER)
    calls += _look(steps, [pick(draw, snapshot)] if snapshot else [])
    if evicting:
        calls.append(Call(EVICTOR, op.Evict()))
    if "reset" in plan.features and _chance(draw, 40):
        calls.append(Call(OWNER, op.Reset()))
    return tuple(calls)


def _playable(round_: Round, steps: Sequence[Step]) -> Round:
    def own(actor: str) -> Iterator[Call]:
        is_open, hits = _snapshot(steps, actor) is not None, _hits(steps, actor)
        for call in (call for call in round_ if call.process == actor):
            match call.operation:
                case op.Begin() if is_open:
                    continue
                case op.Touch(key=key) if key not in hits:
                    continue
                case operation if isinstance(operation, InTransaction) and not is_open:
                    continue
                case op.Begin() | op.Commit() | op.Abort():
                    is_open, hits = not is_open, set()
            yield call

    return tuple(call for actor in dict.fromkeys(c.process for c in round_) for call in own(actor))


RACE = Race(
    plans=_plans,
    rounds=_rounds,
    pause_weights={op.Commit: 8, op.Evict: 8, op.Release: 4, op.Reset: 4, op.Begin: 1, op.Read: 1},
    tick=lambda config: (Call(OWNER, op.Tick()),) if config.min_age or config.grace else (),
    last_look=lambda steps: _look(steps, (_snapshot(steps, RECEIVER) or [])[:1]),
    playable=_playable,
    share=1 / 8,
)
