"""Simplifications that change several operations, or one and the configuration, together."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from cachelaw_oracle.contracts.engine.requests import WORD, cut
from cachelaw_oracle.search.generator import Operations
from cachelaw_spec.engine import Config, LoadAdapter, Prompt, Send, Step, UnloadAdapter


def simplify(config: Config, operations: Operations) -> Iterator[tuple[Config, Operations]]:
    def sends(change: Callable[[Send], Send]) -> Operations:
        return tuple(change(each) if isinstance(each, Send) else each for each in operations)

    def prompts(change: Callable[[Prompt], Prompt]) -> Operations:
        return sends(lambda each: replace(each, prompt=change(each.prompt)))

    text_only = prompts(lambda each: cut(replace(each, media=()), len(each.tokens)))
    yield config, text_only
    yield replace(config, max_item_tokens=0, whole_items=False), text_only
    yield replace(config, whole_items=False), operations
    yield replace(config, max_drafts=0), operations
    yield config, prompts(lambda each: replace(each, salt=None))
    base = prompts(lambda each: replace(each, lora=None))
    yield config, tuple(x for x in base if not isinstance(x, LoadAdapter | UnloadAdapter))
    yield config, sends(lambda each: replace(each, answers=1))
    yield config, sends(lambda each: replace(each, stop=None))
    yield config, tuple(Step() if isinstance(each, Step) else each for each in operations)
    yield replace(config, priorities=False), sends(lambda each: replace(each, priority=0))
    levels = sorted({each.priority for each in operations if isinstance(each, Send)})
    yield config, sends(lambda each: replace(each, priority=levels.index(each.priority)))
    names = [each.request for each in operations if isinstance(each, Send)]
    for name in names:
        yield config, tuple(x for x in operations if getattr(x, "request", None) != name)
    yield config, prompts(lambda each: cut(each, max(1, len(each.tokens) - config.block_size)))
    yield config, prompts(lambda p: replace(p, tokens=tuple(min(t, WORD) for t in p.tokens)))
