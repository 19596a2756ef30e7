"""The plainest scheduler with a recurrent state and a second tier that is right.

One request runs at a time, and the device caches nothing. When a prompt reaches its last boundary,
its blocks and its state there are stored as the host's one snapshot. A later prompt that begins
alike loads that in the background, and computes it after all if the load fails. One transfer is
pending at a time, and its blocks stay pinned until it ends, even if its request is gone by then.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from cachelaw_spec.kv import Prompt, Table, followed_by, prefix_of
from cachelaw_spec.scheduler.answers import full_answer
from cachelaw_spec.scheduler.config import Config
from cachelaw_spec.scheduler.operations import (
    Abort,
    Action,
    Arrive,
    Operation,
    Outcome,
    Plan,
    Report,
    Reset,
    Step,
    Work,
)


class Transfer(NamedTuple):
    action: Action
    prefix: Prompt
    pinned: tuple[int, ...]


@dataclass(frozen=True)
class Engine:
    config: Config
    queue: tuple[Arrive, ...] = ()
    """The live requests. The first one runs, and each sampled token moves to its prompt."""
    computed: int = 0
    tables: tuple[Table, ...] = ()
    """The first request's, with None for what it has given up. Empty until it gets blocks."""
    snapshot: Prompt | None = None
    transfer: Transfer | None = None


def start(config: Config) -> Engine:
    return Engine(config)


def step(engine: Engine, operation: Operation) -> tuple[Engine, Outcome]:
    """Perform one operation, and answer as an adapter would."""
    match operation:
        case Arrive():
            arrival = replace(operation, answer=full_answer(engine.config, operation))
            return replace(engine, queue=(*engine.queue, arrival)), Outcome()
        case Abort(request):
            return _end(engine, request), Outcome()
        case Reset() if engine.tables or engine.transfer:
            return engine, Outcome(refused=True)
        case Reset():
            return replace(engine, snapshot=None), Outcome()
        case Step() if engine.queue or engine.transfer:
            engine, work, started = _plan(engine)
            engine, ended = _poll(engine, operation)
            engine, report = _report(engine, work)
            return engine, Outcome(plan=Plan(work, after=started + ended), report=report)
    return engine, Outcome()


def _plan(engine: Engine) -> tuple[Engine, tuple[Work, ...], tuple[Action, ...]]:
    """The first request waits, starts a load, or computes a chunk and perhaps starts a store."""
    if not engine.queue or _is_loading(engine):
        return engine, (), ()
    config, arrival, snapshot = engine.config, engine.queue[0], engine.snapshot
    name, prompt, length = arrival.request, arrival.prompt, len(arrival.prompt.tokens)
    if not engine.tables and snapshot and not engine.transfer:
        hit = len(snapshot.tokens)
        if hit < length and prefix_of(prompt, hit) == snapshot:
            return _start_load(engine, snapshot)
    boundary = (length - 1) // config.block_size * config.block_size
    end = boundary if engine.computed < boundary else length
    end = min(end, engine.computed + config.token_budget)
    if (tables := _grown(engine, end)) is None:
        return engine, (), ()
    first, *others = tables
    work = Work(
        name, engine.computed, end - engine.computed, 0, first, length, (), (*others,), True
    )
    engine = replace(engine, computed=end, tables=_trimmed(config, tables, end))
    blocks = _blocks(engine.tables)
    if end != boundary or engine.transfer or len(blocks) > config.host_blocks:
        return engine, (work,), ()
    store = Action("store", blocks, tuple(range(len(blocks))))
    transfer = Transfer(store, prefix_of(prompt, end), blocks)
    return replace(engine, snapshot=None, transfer=transfer), (work,), (store,)


def _start_load(
    engine: Engine, snapshot: Prompt
) -> tuple[Engine, tuple[Work, ...], tuple[Action, ...]]:
    """The first request takes blocks for the snapshot, and computes nothing until it is there."""
    tables = _grown(engine, len(snapshot.tokens))
    assert tables is not None  # Nothing is held or pinned.
    blocks = _blocks(tables)
    load = Action("load", tuple(range(len(blocks))), blocks, requests=(engine.queue[0].request,))
    return replace(engine, tables=tables, transfer=Transfer(load, snapshot, blocks)), (), (load,)


def _poll(engine: Engine, step: Step) -> tuple[Engine, tuple[Action, ...]]:
    """A snapshot can be hit only once it has landed, and a request runs only once its load has."""
    transfer = engine.transfer
    if transfer is None or 0 in step.slow:
        return engine, ()
    is_awaited, engine = _is_loading(engine), replace(engine, transfer=None)
    if transfer.action.kind == "store":
        return replace(engine, snapshot=transfer.prefix), (Action("land"),)
    if 0 in step.fails:
        engine = replace(engine, tables=()) if is_awaited else engine
        return replace(engine, snapshot=None), (Action("fail"),)
    computed = len(transfer.prefix.tokens) if is_awaited else engine.computed
    return replace(engine, computed=computed), (Action("land"),)


def _is_loading(engine: Engine) -> bool:
    transfer = engine.transfer
    return bool(transfer and engine.queue and engine.queue[0].request in transfer.action.requests)


def _grown(engine: Engine, end: int) -> tuple[Table, ...] | None:
    """The tables with blocks up to a position, of which a state needs only the last. None if
    the blocks that are neither held nor pinned are too few."""
    taken = {*_blocks(engine.tables), *(engine.transfer.pinned if engine.transfer else ())}
    free = [block for block in range(engine.config.num_blocks, 0, -1) if block not in taken]
    tables = []
    for group in engine.config.groups:
        table = engine.tables[group.number] if engine.tables else ()
        missing = group.blocks_for(end) - len(table)
        needed = min(missing, 1) if group.updates_in_place else missing
        if needed > len(free):
            return None
        tables.append((*table, *[None] * (missing - needed), *(free.pop() for _ in range(needed))))
    return tuple(tables)


def _trimmed(config: Config, tables: tuple[Table, ...], end: int) -> tuple[Table, ...]:
    """Without the blocks that no later step reads."""
    return tuple(
        (*[None] * group.blocks_behind(end), *table[group.blocks_behind(end) :])
        for group, table in zip(config.groups, tables, strict=True)
    )


def _blocks(tables: tuple[Table, ...]) -> tuple[int, ...]:
    return tuple(block for table in tables for block in table if block is not None)


def _report(engine: Engine, work: tuple[Work, ...]) -> tuple[Engine, Report]:
    """The first request gets a token, if it has computed all that it has."""
    if not work or engine.computed < len(engine.queue[0].prompt.tokens):
        return engine, Report()
    first, *others = engine.queue
    token, rest = first.answer[:1], first.answer[1:]
    if not rest:
        return _end(engine, first.request), Report({first.request: token}, (first.request,))
    first = replace(first, prompt=followed_by(first.prompt, token), answer=rest)
    return replace(engine, queue=(first, *others)), Report({first.request: token})


def _end(engine: Engine, request: str) -> Engine:
    queue = tuple(each for each in engine.queue if each.request != request)
    if engine.queue[0].request == request:
        return replace(engine, queue=queue, computed=0, tables=())
    return replace(engine, queue=queue)
