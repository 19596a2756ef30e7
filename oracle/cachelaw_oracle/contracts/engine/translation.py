"""A history of `scheduler` as the same traffic for a whole engine, to see if a client would notice.

There the history chose each answer, and here the model does. So where a prompt went on from an
earlier answer, it goes on from the model's.
"""

from collections.abc import Iterator
from dataclasses import fields, replace

from cachelaw_oracle.contracts.engine.moves import probes
from cachelaw_oracle.core.checker import Checker, begin, perform
from cachelaw_oracle.core.history import History
from cachelaw_oracle.core.subject import Subject
from cachelaw_spec import engine, scheduler
from cachelaw_spec.engine.caller import SETTINGS
from cachelaw_spec.engine.operations import Operation
from cachelaw_spec.kv import PLACEHOLDER, Lora, Prompt, exact

_HINTS = ("overlaps", "max_drafts", "whole_items", "host_blocks")
"""The settings without which the same requests can still be sent."""


def config_for(history: History, traits: engine.Traits) -> engine.Config:
    defaults = {name: getattr(engine.Config, name) for name in left_out(history, traits)}
    return replace(_whole_config(history), **defaults)


def left_out(history: History, traits: engine.Traits) -> list[str]:
    """The hints that a history has, and an engine with these traits does not."""
    config = _whole_config(history)
    return [x for x in _HINTS if getattr(config, x) and not getattr(traits, SETTINGS[x])]


def misfit(history: History, traits: engine.Traits) -> tuple[bool, bool, bool]:
    """Whether an engine lacks what the requests use, has other layers, and has other tiers."""
    old: scheduler.Config = history.config
    needed = {"priorities": old.priorities, "media": old.max_item_tokens, "lora": old.max_loras}
    lacks = any(is_used and not getattr(traits, name) for name, is_used in needed.items())
    kinds = [{layer.kind for layer in layers} - {"full"} for layers in (old.layers, traits.layers)]
    return lacks, kinds[0] != kinds[1], traits.host_tier != bool(old.host_blocks)


def _whole_config(history: History) -> engine.Config:
    old: scheduler.Config = history.config
    same = {f.name: getattr(old, f.name) for f in fields(engine.Config) if hasattr(old, f.name)}
    same |= {"num_blocks": old.max_length // old.block_size, "options": ()}
    return engine.Config(**same, overlaps=old.plans_in_flight > 1)


def run_translated(subject: Subject, history: History) -> Checker:
    """Run it, let the engine finish, and hit what is left. Raises ValueError if it cannot be."""
    operations = list(translate(history, subject.traits))
    checker = begin(subject, config_for(history, subject.traits))
    for operation in operations:
        is_late = isinstance(operation, engine.Step | engine.Abort)  # Its timing may differ.
        if (reason := checker.why_invalid(operation)) and not is_late and not checker.findings:
            raise ValueError(reason)
        perform(subject, checker, [operation])
    return perform(subject, checker, next(probes(checker.state, checker.steps)))


def translate(history: History, traits: engine.Traits) -> Iterator[Operation]:
    texts: dict[tuple[int, ...], tuple[int, ...]] = {(): ()}
    adapters: dict[Lora, Lora] = {}
    for operation in history.operations:
        match operation:
            case scheduler.Arrive(prompt=Prompt(lora=lora)):
                if operation.session or operation.takes_over or operation.remote_tokens:
                    raise ValueError(
                        "sessions, reused ids and peers are not operations of `engine`"
                    )
                if lora and lora not in adapters:  # Here a name stands for one adapter at a time.
                    adapters[lora] = Lora(f"{lora.name}-{lora.id}", lora.id, lora.path)
                    yield engine.LoadAdapter(adapters[lora])
                prompt = _prompt(operation.prompt, texts, adapters[lora] if lora else None)
                room = history.config.max_length - len(prompt.tokens)
                answer = exact.answer(traits.layers, prompt, min(room, len(operation.answer)))
                texts[operation.prompt.tokens + operation.answer[:room]] = prompt.tokens + answer
                if answer:
                    yield _send(operation, prompt, answer, traits)
            case scheduler.Step():
                yield engine.Step(holds_copies=bool(operation.slow) and traits.host_tier)
                yield from map(engine.Abort, operation.aborts)
            case scheduler.Abort(request):
                yield engine.Abort(request)
            case scheduler.Reset(preempts):
                yield engine.Reset(preempts)


def _prompt(
    old: Prompt, texts: dict[tuple[int, ...], tuple[int, ...]], lora: Lora | None
) -> Prompt:
    shared, source = max((_shared(old.tokens, each), each) for each in texts)
    tokens = [*texts[source][:shared], *(exact.sample(token) for token in old.tokens[shared:])]
    tokens = [token or exact.TEXT[0] for token in tokens]  # What lay under another's item.
    for item in old.media:
        tokens[item.offset : item.offset + item.length] = [PLACEHOLDER] * item.length
    return Prompt(tuple(tokens), old.salt, lora, old.media)


def _shared(one: tuple[int, ...], other: tuple[int, ...]) -> int:
    return max(length for length in range(len(one) + 1) if one[:length] == other[:length])


def _send(
    arrival: scheduler.Arrive, prompt: Prompt, answer: tuple[int, ...], traits: engine.Traits
) -> engine.Send:
    count, stop = len(answer), None
    if scheduler.STOP in arrival.answer[:count]:
        index = arrival.answer.index(scheduler.STOP)
        count, stop = (count, answer[index]) if traits.stops else (index + 1, None)
    return engine.Send(arrival.request, prompt, count, priority=arrival.priority, stop=stop)
