"""The plainest engine that is right: it has room for everything, and no step is too long."""

from dataclasses import dataclass, replace

from cachelaw_spec.contract import Profile
from cachelaw_spec.engine.model import is_complete
from cachelaw_spec.engine.operations import (
    Abort,
    ChangeWeights,
    Config,
    Operation,
    Outcome,
    Output,
    Reset,
    Send,
    Step,
)
from cachelaw_spec.engine.traits import Traits
from cachelaw_spec.kv import Prompt, exact, followed_by, prefix_of

TRAITS = Traits(
    aborts=True,
    resets=True,
    changes_weights=True,
    several_answers=True,
    stops=True,
    salt=True,
    lora=True,
    media=True,
    cached_tokens=True,
    counts_memory=True,
)


@dataclass(frozen=True)
class Engine:
    config: Config
    running: tuple[tuple[Send, tuple[int, ...]], ...] = ()
    """Each request, with its answer so far."""
    cached: frozenset[Prompt] = frozenset()
    """The prefix that ends in each full block of a prompt."""
    weights: int = 0


def step(engine: Engine, operation: Operation) -> tuple[Engine, Outcome]:
    match operation:
        case Send():
            engine = replace(engine, running=(*engine.running, (operation, ())))
        case Abort(request):
            others = tuple(each for each in engine.running if each[0].request != request)
            engine = replace(engine, running=others)
        case Reset() | ChangeWeights() if engine.running:
            return engine, Outcome(refused=True)
        case Reset():
            engine = replace(engine, cached=frozenset())
        case ChangeWeights(version):
            engine = Engine(engine.config, weights=version)
        case Step():
            return _decode(engine)
    return engine, Outcome()


def _decode(engine: Engine) -> tuple[Engine, Outcome]:
    running, outputs, cached = [], list[Output](), engine.cached
    for send, tokens in engine.running:
        size, prompt = engine.config.block_size, send.prompt
        blocks = {prefix_of(prompt, end) for end in range(size, len(prompt.tokens), size)}
        hit = None if tokens else size * len(blocks & cached)
        cached |= blocks
        new = exact.answer(TRAITS.layers, followed_by(prompt, tokens), 1, engine.weights)
        finished = is_complete(send, tokens + new)
        outputs += [Output(send.request, new, finished, hit, n) for n in range(send.answers)]
        if not finished:
            running.append((send, tokens + new))
    held = {} if running else {"blocks": 0}
    outcome = Outcome(outputs=tuple(outputs), idle=not running, held=held)
    return replace(engine, running=tuple(running), cached=cached), outcome


PROFILES = {
    "unbounded": Profile(
        "Each step gives every request a token. Every full block of a prompt stays cached.",
        TRAITS,
        Engine,
        step,
    )
}
