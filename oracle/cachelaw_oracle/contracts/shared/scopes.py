"""The scopes in which `cachelaw verify` explores our design, and that of vLLM PR 30373."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cachelaw_oracle.contracts.shared import arena
from cachelaw_oracle.contracts.shared.world import World
from cachelaw_oracle.core.history import Step
from cachelaw_oracle.explore.scope import Monitor, Scope
from cachelaw_spec.shared import (
    Commit,
    Config,
    Crash,
    Evict,
    Read,
    Release,
    Reset,
    Traits,
    freshness,
    proposal,
)
from cachelaw_spec.shared.admission import CAPACITY_HOLDS, WHAT_FITS_IS_ADMITTED
from cachelaw_spec.shared.commits import FIRST_VALUE_WINS
from cachelaw_spec.shared.eviction import OLDEST_GOES_FIRST
from cachelaw_spec.shared.model import PROMISED_KEY_RESOLVES, State
from cachelaw_spec.shared.reads import READS_SEE_THE_SNAPSHOT
from cachelaw_spec.shared.resets import LEASES_END, RESET_IS_A_BARRIER
from cachelaw_spec.shared.transactions import Queued


def _decided(before: State, step: Step) -> list[tuple[Queued, bool]]:
    """A commit's queue, and whether each entry got a reference."""
    if not isinstance(step.operation, Commit):
        return []
    queue, answers = before.transactions[step.operation.actor].queue, step.observation.answers
    return [(queued, answer.inline is None) for queued, answer in zip(queue, answers, strict=True)]


def _restores_a_hit(before: State, step: Step, _after: State) -> bool:
    decided = _decided(before, step)
    return any(kept and q.touch and not before.find(q.item.reference) for q, kept in decided)


def _undoes_a_reset(before: State, step: Step, _after: State) -> bool:
    decided = _decided(before, step)
    return any(kept and q.touch and q.item.generation < before.generation for q, kept in decided)


def _refuses_for_a_lease(before: State, step: Step, _after: State) -> bool:
    current = [kept for q, kept in _decided(before, step) if q.item.generation == before.generation]
    return not all(current) and bool(before.leases) and all(age for _, age in before.stored)


def _commit_evicts(before: State, step: Step, after: State) -> bool:
    return isinstance(step.operation, Commit) and not before.items <= after.items


def _reads_an_old_item(before: State, step: Step, _after: State) -> bool:
    read = step.operation
    found = isinstance(read, Read) and step.observation.value is not None
    return found and read.generation < before.transactions[read.actor].generation


def _reads_a_lost_item(before: State, step: Step, _after: State) -> bool:
    read = step.operation
    found = isinstance(read, Read) and step.observation.value is not None
    return found and not before.find((read.generation, read.key))


def _grace_ends(before: State, step: Step, after: State) -> bool:
    return isinstance(step.operation, Evict) and len(after.leases) < len(before.leases)


def _frees_while_stalled(before: State, step: Step, after: State) -> bool:
    stalled = isinstance(step.operation, Release) and before.stalled_by is not None
    return stalled and after.used < before.used


def _splits_a_commit(before: State, step: Step, _after: State) -> bool:
    return len({kept for _, kept in _decided(before, step)}) == 2


def _is_idle_and_empty(state: State) -> bool:
    return not (state.stored or state.leases or state.transactions)


def _scope(name: str, world: World, config: Config, **more: Any) -> Scope:
    idle = {
        READS_SEE_THE_SNAPSHOT: not world.lingering,
        FIRST_VALUE_WINS: len(world.senders) == 1 or world.items == _PLAIN,
        OLDEST_GOES_FIRST: config.capacity == 1,
        PROMISED_KEY_RESOLVES: not world.leases,
        LEASES_END: not world.leases or "profile" in more,
    }
    scope = Scope(
        name=name,
        bounds=str(world),
        profile="leased",
        config=config,
        traits=Traits(stalls=world.lingering),
        operations=world.operations,
        view=world.view,
        idle=tuple(law for law, is_idle in idle.items() if is_idle),
        recoverable={"an empty cache, with no reset or crash": _is_idle_and_empty},
        drastic=(Reset, Crash),
    )
    return replace(scope, **more)


_ONE_SLOT = Config(capacity=1, min_age=1, grace=1)
_TWO_SLOTS = Config(capacity=2, min_age=1, grace=1)
_PLAIN = (("a", 1), ("b", 1))
_RIVALS = (*_PLAIN, ("b", 2))

_CONTESTS = {"a hit restores an evicted item": _restores_a_hit, "a commit evicts": _commit_evicts}
_LEASES = {
    "a lease keeps an offer out": _refuses_for_a_lease,
    "a leased item is read after a reset": _reads_an_old_item,
}
_DEATHS = {"a dead sender's lease ends": _grace_ends}
_SNAPSHOTS = {
    "a snapshot keeps an item that has gone": _reads_a_lost_item,
    "a release frees space while a snapshot is stalled": _frees_while_stalled,
}
_BATCHES = {"a commit keeps one item and refuses another": _splits_a_commit}


def _ours(name: str, world: World, config: Config, *, deep: bool = False) -> Scope:
    possible: list[tuple[Mapping[str, Any], bool]] = [
        (_CONTESTS, True),
        (_LEASES, world.leases),
        (_DEATHS, world.leases and world.crashes),
        (_SNAPSHOTS, world.lingering),
        (_BATCHES, world.queue > 1),
    ]
    sometimes = {name: test for group, due in possible if due for name, test in group.items()}
    return _scope(name, world, config, sometimes=sometimes, deep=deep)


_OURS = (
    _ours("everyone", World(items=_PLAIN), _ONE_SLOT),
    _ours("rival-values", World(items=_RIVALS, leases=False), _TWO_SLOTS),
    _ours("batches", World(senders="p", items=_RIVALS, queue=2, crashes=False), _TWO_SLOTS),
    _ours(
        "slow-receiver", World(senders="p", items=_PLAIN, lingering=True, crashes=False), _ONE_SLOT
    ),
    _ours("rival-leases", World(items=_RIVALS, crashes=False), _TWO_SLOTS, deep=True),
    _ours("batches-and-crashes", World(senders="p", items=_RIVALS, queue=2), _TWO_SLOTS, deep=True),
    _ours("everyone-slow-receiver", World(items=_PLAIN, lingering=True), _ONE_SLOT, deep=True),
)
_PROPOSED = (
    # Held to all that ours promises. The last two of its breaks cost hits, but lose no request.
    _scope(
        "pr-30373-faults",
        World(items=_RIVALS, crashes=False, blind=False),
        _TWO_SLOTS,
        profile="vllm-pr-30373",
        sometimes={"a hit brings back what a reset removed": _undoes_a_reset},
        recoverable={},
        max_steps=9,
        breaks=(
            PROMISED_KEY_RESOLVES,
            RESET_IS_A_BARRIER,
            CAPACITY_HOLDS,
            WHAT_FITS_IS_ADMITTED,
            OLDEST_GOES_FIRST,
        ),
    ),
    _scope(
        "pr-30373-guarantee",
        World(items=_PLAIN, leases=False, crashes=False, blind=False),
        Config(capacity=2, min_age=2),
        profile="vllm-pr-30373",
        traits=proposal.TRAITS,
        monitor=Monitor(freshness.FRESH_KEY_RESOLVES, freshness.Memory(2), freshness.judge),
    ),
)
SCOPES = (*_OURS, *_PROPOSED, *arena.SCOPES)
