"""The plainest scheduler that is right: text only, one plan at a time, on vLLM's block pool.

That pool serves a block as soon as it is given out, so work must never be withdrawn from a plan.
Here requests are served best first, and a victim is the worst, which has not had its turn.
"""

from dataclasses import dataclass, field, replace

from cachelaw_spec import prefix
from cachelaw_spec.contract import Profile
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.prefix.identity import followed_by
from cachelaw_spec.scheduler.operations import (
    Abort,
    Arrive,
    Config,
    Operation,
    Outcome,
    Plan,
    Report,
    Reset,
    Step,
    Work,
)
from cachelaw_spec.scheduler.progress import owed
from cachelaw_spec.scheduler.traits import Traits

_POOL = prefix.CONTRACT.profiles["vllm-0.35"]


@dataclass(frozen=True)
class Engine:
    config: Config
    pool: object
    queue: tuple[Arrive, ...] = ()
    """The live requests, best first. Each sampled token moves from its answer to its prompt."""
    computed: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """For each running request."""
    tables: FrozenMap[str, tuple[int, ...]] = field(default_factory=FrozenMap)
    decoding: frozenset[str] = frozenset()
    """The running requests that have sampled since they last started."""
    dropped: tuple[str, ...] = ()


def start(config: Config) -> Engine:
    return Engine(config, _POOL.start(prefix.Config(config.block_size, config.num_blocks)))


def step(engine: Engine, operation: Operation) -> tuple[Engine, Outcome]:
    match operation:
        case Arrive():
            arrival = replace(operation, answer=owed(engine.config, operation))
            queue = sorted((*engine.queue, arrival), key=lambda each: each.priority)
            return replace(engine, queue=tuple(queue)), Outcome()
        case Abort(request):
            return _end(engine, request), Outcome()
        case Reset(preempts):
            for request in engine.computed if preempts else ():
                engine = _stop(engine, request)
            engine, answer = _ask(engine, prefix.Reset())
            return engine, Outcome(refused=answer.refused)
        case Step(aborts) if engine.queue or engine.dropped:
            engine, plan = _plan(engine)
            engine, _ = _ask(replace(engine, dropped=()), prefix.Commit())
            for request in aborts:
                engine = _end(engine, request)
            engine, report = _report(engine)
            return engine, Outcome(plan=plan, report=report)
    free = _ask(engine, prefix.Commit())[1].free_blocks
    return engine, Outcome(held_blocks=engine.config.num_blocks - (free or 0))


def _plan(engine: Engine) -> tuple[Engine, Plan]:
    config, work = engine.config, list[Work]()
    for index, arrival in enumerate(engine.queue[: config.max_requests]):
        if not (left := config.token_budget - sum(each.count for each in work)):
            break
        chunk = min(left, config.max_chunk or left)
        victims = [e.request for e in engine.queue[index + 1 :] if e.request in engine.computed]
        engine, share = _allocate(engine, arrival, chunk)
        while share is None and victims:
            engine, share = _allocate(_stop(engine, victims.pop()), arrival, chunk)
        if share is None:
            break
        work.append(share)
    return engine, Plan(tuple(work), engine.dropped)


def _allocate(engine: Engine, arrival: Arrive, chunk: int) -> tuple[Engine, Work | None]:
    name, length = arrival.request, len(arrival.prompt.tokens)
    starts, table = name not in engine.computed, engine.tables.get(name, ())
    if starts:
        after, answer = _ask(engine, prefix.Admit(name, arrival.prompt, chunk))
    elif name in engine.decoding:
        after, answer = _ask(engine, prefix.Extend(name, arrival.prompt.tokens[-1:]))
    else:
        after, answer = _ask(engine, prefix.Advance(name, chunk))
    if answer.refused:
        return engine, None
    begin = answer.hit_tokens if starts else engine.computed[name]
    count, blocks = min(chunk, length - begin), after.tables[name][len(table) :]
    work = Work(name, begin, count, blocks=blocks, length=length if starts else None)
    return replace(after, computed=after.computed.updated({name: begin + count})), work


def _report(engine: Engine) -> tuple[Engine, Report]:
    sampling = [e for e in engine.queue if engine.computed.get(e.request) == len(e.prompt.tokens)]
    report = Report(
        {each.request: each.answer[:1] for each in sampling},
        tuple(each.request for each in sampling if len(each.answer) == 1),
    )
    queue = tuple(
        replace(each, prompt=followed_by(each.prompt, each.answer[:1]), answer=each.answer[1:])
        if each in sampling
        else each
        for each in engine.queue
    )
    engine = replace(engine, queue=queue, decoding=engine.decoding.union(report.tokens))
    for request in report.finished:
        engine = _end(engine, request)
    return engine, report


def _stop(engine: Engine, request: str) -> Engine:
    if request not in engine.computed:
        return engine
    engine, _ = _ask(engine, prefix.Release(request))
    computed, decoding = engine.computed.without([request]), engine.decoding - {request}
    return replace(engine, computed=computed, decoding=decoding, dropped=(*engine.dropped, request))


def _end(engine: Engine, request: str) -> Engine:
    queue = tuple(each for each in engine.queue if each.request != request)
    return replace(_stop(engine, request), queue=queue)


def _ask(engine: Engine, operation: object) -> tuple[Engine, prefix.Outcome]:
    pool, answer = _POOL.step(engine.pool, operation)
    return replace(engine, pool=pool, tables=FrozenMap(answer.tables)), answer


PROFILES = {
    "best-first": Profile(
        "Each step serves requests by priority and then arrival, and preempts the worst for room.",
        Traits(salt=True, priorities=True, reset_preempts=True),
        start,
        step,
    )
}
