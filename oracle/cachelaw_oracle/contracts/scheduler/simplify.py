"""Simplifications that change several operations, or one and the configuration, together."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from cachelaw_oracle.search.generator import Operations
from cachelaw_spec.scheduler import Arrive, Config, Layers, Step


def simplify(config: Config, operations: Operations) -> Iterator[tuple[Config, Operations]]:
    def everywhere(change: Callable[[Arrive], Arrive]) -> Operations:
        return tuple(change(each) if isinstance(each, Arrive) else each for each in operations)

    arrivals = [each for each in operations if isinstance(each, Arrive)]
    text_only = replace(config, max_item_tokens=0, requested_encoder_cache=0, whole_items=False)
    yield text_only, everywhere(lambda each: replace(each, prompt=replace(each.prompt, media=())))
    yield replace(config, whole_items=False), operations
    yield config, everywhere(lambda each: replace(each, prompt=replace(each.prompt, salt=None)))
    no_loras = everywhere(lambda each: replace(each, prompt=replace(each.prompt, lora=None)))
    yield replace(config, max_loras=0), no_loras
    blocks = -(-config.max_length // config.block_size)
    yield replace(config, num_blocks=blocks, layers=(Layers(),), sparse_groups=False), operations
    yield config, everywhere(lambda each: replace(each, remote_tokens=0))
    yield (
        config,
        tuple(Step(each.aborts) if isinstance(each, Step) else each for each in operations),
    )
    yield replace(config, max_drafts=0), everywhere(lambda each: replace(each, wrong_drafts=()))
    yield replace(config, priorities=False), everywhere(lambda each: replace(each, priority=0))
    levels = sorted({each.priority for each in arrivals})
    yield config, everywhere(lambda each: replace(each, priority=levels.index(each.priority)))
    yield config, everywhere(partial(_with_token, 0))
    for arrival in arrivals:
        for token in range(3 if len(set(arrival.prompt.tokens)) > 1 else 0):
            plain = _with_token(token, arrival)
            yield config, tuple(plain if each is arrival else each for each in operations)
    yield config, _renumbered(operations)


def _with_token(token: int, arrival: Arrive) -> Arrive:
    prompt = replace(arrival.prompt, tokens=(token,) * len(arrival.prompt.tokens))
    return replace(arrival, prompt=prompt)


def _renumbered(operations: Operations) -> Operations:
    """Requests numbered in their order of arrival."""
    arrivals = (each.request for each in operations if isinstance(each, Arrive))
    names = {name: f"r{number}" for number, name in enumerate(arrivals, 1)}
    return tuple(
        replace(each, aborts=tuple(names[name] for name in each.aborts))
        if isinstance(each, Step)
        else replace(each, request=names[each.request], takes_over=names.get(each.takes_over or ""))
        if isinstance(each, Arrive)
        else replace(each, request=names[each.request])
        if hasattr(each, "request")
        else each
        for each in operations
    )
