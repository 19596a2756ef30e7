"""The plainest scheduler that is right: text only, one plan at a time, on a pool like vLLM's.

That pool serves a block as soon as it is given out, so work must never be withdrawn from a plan.
Here requests are served best first, and a victim is the worst, which has not had its turn.
"""

from dataclasses import dataclass, field, replace

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Prompt, followed_by
from cachelaw_spec.scheduler.answers import full_answer
from cachelaw_spec.scheduler.config import Config
from cachelaw_spec.scheduler.operations import (
    Abort,
    Arrive,
    Operation,
    Outcome,
    Plan,
    Report,
    Reset,
    Step,
    Work,
)


@dataclass(frozen=True)
class Engine:
    config: Config
    free: tuple[int, ...]
    """The blocks that no request holds. Allocation takes from the front."""
    cached: tuple[tuple[Prompt, int], ...] = ()
    """Each block that can be hit, with the prefix that ends in it. Oldest first."""
    queue: tuple[Arrive, ...] = ()
    """The live requests, best first. Each sampled token moves from its answer to its prompt."""
    running: FrozenMap[str, tuple[int, tuple[int, ...]]] = field(default_factory=FrozenMap)
    """How many tokens each running request has computed, and its table."""
    dropped: tuple[str, ...] = ()


def start(config: Config) -> Engine:
    return Engine(config, tuple(range(1, config.num_blocks + 1)))


def step(engine: Engine, operation: Operation) -> tuple[Engine, Outcome]:
    """Perform one operation, and answer as an adapter would."""
    match operation:
        case Arrive():
            arrival = replace(operation, answer=full_answer(engine.config, operation))
            queue = sorted((*engine.queue, arrival), key=lambda each: each.priority)
            return replace(engine, queue=tuple(queue)), Outcome()
        case Abort(request):
            return _end(engine, request), Outcome()
        case Reset(preempts):
            if engine.running and not preempts:
                return engine, Outcome(refused=True)
            for request in engine.running:
                engine = _stop(engine, request)
            return replace(engine, cached=()), Outcome()
        case Step(aborts) if engine.queue or engine.dropped:
            engine, plan = _plan(engine)
            for request in aborts:
                engine = _end(engine, request)
            engine, report = _report(engine)
            return engine, Outcome(plan=plan, report=report)
    return engine, Outcome(held_blocks=engine.config.num_blocks - len(engine.free))


def _plan(engine: Engine) -> tuple[Engine, Plan]:
    """Serve the best request first, and stop at the first that gets no room."""
    config, work = engine.config, list[Work]()
    for index, arrival in enumerate(engine.queue[: config.max_requests]):
        if not (left := config.token_budget - sum(each.count for each in work)):
            break
        chunk = min(left, config.max_chunk or left)
        victims = [e.request for e in engine.queue[index + 1 :] if e.request in engine.running]
        engine, share = _allocate(engine, arrival, chunk)
        while share is None and victims:
            engine, share = _allocate(_stop(engine, victims.pop()), arrival, chunk)
        if share is None:
            break
        work.append(share)
    return replace(engine, dropped=()), Plan(tuple(work), engine.dropped)


def _allocate(engine: Engine, arrival: Arrive, chunk: int) -> tuple[Engine, Work | None]:
    """Hold the hit of a request that starts, take blocks for its next chunk, and publish them."""
    group, name, length = engine.config.groups[0], arrival.request, len(arrival.prompt.tokens)
    begin, table = engine.running.get(name) or _look_up(engine, arrival.prompt)
    end = min(begin + chunk, length)
    free = [block for block in engine.free if block not in table]
    if (missing := group.blocks_for(end) - len(table)) > len(free):
        return engine, None
    new = tuple(free[:missing])
    filled = [*zip(group.block_prefixes(arrival.prompt, end), table + new, strict=False)]
    kept = (entry for entry in engine.cached if entry[1] not in new)
    cached = (*kept, *filled[begin // group.block_size :])
    if name in engine.running:
        work = Work(name, begin, end - begin, blocks=new)
    else:
        work = Work(name, begin, end - begin, blocks=table + new, length=length)
    running = engine.running.updated({name: (end, table + new)})
    return replace(engine, free=tuple(free[missing:]), cached=cached, running=running), work


def _look_up(engine: Engine, prompt: Prompt) -> tuple[int, tuple[int, ...]]:
    """The longest hit that leaves a token to compute, each block by its oldest copy."""
    oldest_copy, hit = dict(reversed(engine.cached)), list[int]()
    for prefix in engine.config.groups[0].block_prefixes(prompt, len(prompt.tokens) - 1):
        if prefix not in oldest_copy:
            break
        hit.append(oldest_copy[prefix])
    return len(hit) * engine.config.block_size, tuple(hit)


def _report(engine: Engine) -> tuple[Engine, Report]:
    """Each request that has computed all its tokens gets one more."""
    computed = {name: count for name, (count, _) in engine.running.items()}
    sampling = [e for e in engine.queue if computed.get(e.request) == len(e.prompt.tokens)]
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
    engine = replace(engine, queue=queue)
    for request in report.finished:
        engine = _end(engine, request)
    return engine, report


def _stop(engine: Engine, request: str) -> Engine:
    """Blocks that lose their last holder become free: the deepest first, uncached before all."""
    if request not in engine.running:
        return engine
    running, cached = engine.running.without([request]), {block for _, block in engine.cached}
    held = {block for _, table in running.values() for block in table}
    freed = [block for block in reversed(engine.running[request][1]) if block not in held]
    free = (
        *(b for b in freed if b not in cached),
        *engine.free,
        *(b for b in freed if b in cached),
    )
    return replace(engine, free=free, running=running, dropped=(*engine.dropped, request))


def _end(engine: Engine, request: str) -> Engine:
    queue = tuple(each for each in engine.queue if each.request != request)
    return replace(_stop(engine, request), queue=queue)
