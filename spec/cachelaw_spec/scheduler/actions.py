"""What a worker does to memory besides the forward pass, in the order in which its plan lists it.

Zeroing and copying within the device happen at once. A transfer to or from the host, or a peer,
takes time: it starts in one step and lands in that or a later one, as the history chooses. It reads
its source when it lands, so whatever has been written there meanwhile is what arrives.

Nothing here is a fault in itself, for an engine may let a transfer spoil if it then throws the
result away. The worker only notes how each block came by its contents, for `transfers` to blame.
"""

from collections.abc import Iterable, Iterator, Sequence

from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Address, Group, Slot, Tier, followed_by
from cachelaw_spec.scheduler import recurrent
from cachelaw_spec.scheduler.operations import Action
from cachelaw_spec.scheduler.sampling import Run
from cachelaw_spec.scheduler.state import Origin, Pending, State


def perform(state: State, action: Action, runs: Sequence[Run]) -> State:
    """Do one action of the plan that has these runs."""
    match action.kind:
        case "zero":
            return _zero(state, action.targets)
        case "copy":
            return _copy(state, [*zip(action.sources, action.targets, strict=True)])
        case "move states":
            return _copy(state, [*recurrent.moves(state, runs)])
        case "land" | "fail":
            return _end(state, state.pending[action.transfer], failed=action.kind == "fail")
    started = {action.transfer: _as_it_is(state, action)}
    return replace(state, pending=state.pending.updated(started), has_transferred=True)


def overwritten(state: State, blocks: Iterable[int | None]) -> State:
    """These blocks of the device no longer owe their contents to a transfer."""
    keys: Iterable[tuple[Tier, int]] = (("device", b) for b in blocks if b is not None)
    return replace(state, origins=state.origins.without(keys)) if state.origins else state


def _zero(state: State, blocks: Sequence[int]) -> State:
    return replace(overwritten(state, blocks), memory=state.memory.zero(blocks))


def _copy(state: State, pairs: Sequence[tuple[int | None, int]]) -> State:
    """A copy has its source's origin. Where a table has no source, the target gets rubbish."""
    real = [(source, target) for source, target in pairs if source is not None]
    origins: dict[tuple[Tier, int], Origin] = {
        ("device", target): origin
        for source, target in real
        if (origin := state.origins.get(("device", source)))
    }
    memory = state.memory.copy(real).zero([target for source, target in pairs if source is None])
    state = overwritten(state, (target for _, target in pairs))
    return replace(state, memory=memory, origins=state.origins.updated(origins))


def source_blocks(state: State, action: Action) -> list[tuple[Tier, int]]:
    """The blocks that a transfer reads. A peer's are not known here."""
    if action.kind == "send":
        return _carried_blocks(state, action)
    return [("host" if action.kind == "load" else "device", block) for block in action.sources]


def target_blocks(state: State, action: Action) -> list[tuple[Tier, int]]:
    """The blocks that a transfer writes."""
    if action.kind == "receive":
        return _carried_blocks(state, action)
    return [("host" if action.kind == "store" else "device", block) for block in action.targets]


def carried(state: State, action: Action) -> Iterator[tuple[Group, Address, Slot]]:
    """Each slot that a `send` or `receive` carries, and what belongs in it. A peer is right."""
    arrival = state.arrivals[action.requests[0]]
    text = followed_by(arrival.prompt, arrival.answer)
    for group, table in zip(state.config.groups, action.tables, strict=True):
        for position, address in group.addresses(table, *action.positions).items():
            yield group, address, group.slot(text, position)


def _carried_blocks(state: State, action: Action) -> list[tuple[Tier, int]]:
    blocks = dict.fromkeys(block for _, (block, _), _ in carried(state, action))
    return [("device", block) for block in blocks]


def _as_it_is(state: State, action: Action) -> Pending:
    sources, targets = source_blocks(state, action), target_blocks(state, action)
    return Pending(
        action,
        tuple(FrozenMap(state.memory.block(*each)) for each in sources),
        tuple(FrozenMap(state.memory.block(*each)) for each in targets),
    )


def _end(state: State, began: Pending, failed: bool) -> State:
    """A transfer that fails leaves rubbish in all its targets."""
    action, memory = began.action, state.memory
    now, targets = _as_it_is(state, action), target_blocks(state, action)
    origins = {
        target: "failed" if failed else _origin(state, began, now, index)
        for index, target in enumerate(targets)
    }
    if action.kind == "receive" and not failed:
        memory = memory.write({address: slot for _, address, slot in carried(state, action)})
    else:
        for index, target in enumerate(targets):
            memory = memory.put(*target, {} if failed else now.sources[index])
    return replace(
        state,
        memory=memory,
        pending=state.pending.without([action.transfer]),
        origins=state.origins.updated(origins),
        failed_loads=state.failed_loads.union(action.requests if failed else ()),
    )


def _origin(state: State, began: Pending, now: Pending, index: int) -> Origin:
    """Trouble that a block met on its way to the host is still its origin when it is back."""
    if now.targets[index] != began.targets[index]:
        return "target written"
    if began.action.kind == "receive":
        return "loaded"
    if now.sources[index] != began.sources[index]:
        return "source changed"
    return state.origins.get(source_blocks(state, began.action)[index], "loaded")
