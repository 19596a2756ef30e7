"""Simplifications that change every request alike, so that prompts which nearly match still do."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from cachelaw_oracle.search.generator import Operations
from cachelaw_spec.kv import followed_by, prefix_of
from cachelaw_spec.prefix import Admit, Config, Extend, Lora, Prompt


def simplify(config: Config, operations: Operations) -> Iterator[tuple[Config, Operations]]:
    texts = [operation.prompt for operation in operations if isinstance(operation, Admit)]
    size, longest = config.block_size, max((len(text.tokens) for text in texts), default=0)

    def everywhere(change: Callable[[Prompt], Prompt]) -> Operations:
        return tuple(
            replace(operation, prompt=change(operation.prompt))
            if isinstance(operation, Admit)
            else operation
            for operation in operations
        )

    yield config, everywhere(lambda prompt: replace(prompt, salt=None))
    yield config, everywhere(lambda prompt: replace(prompt, lora=None))
    yield config, everywhere(lambda prompt: replace(prompt, media=()))
    yield config, everywhere(lambda p: replace(p, tokens=p.embeds or p.tokens, embeds=()))
    if len(config.windows) > 1:
        blocks = max(1, config.num_blocks // len(config.windows))
        for window in dict.fromkeys(config.windows):
            yield replace(config, num_blocks=blocks, windows=(window,)), operations
    for item in dict.fromkeys(item for text in texts for item in text.media):
        yield config, everywhere(partial(_without_item, item.offset))
    for length in range(1, longest):
        yield config, everywhere(partial(prefix_of, length=length))
    for start in range(0, longest, size):
        without_block = everywhere(partial(_without, range(start, start + size)))
        yield config, without_block
        if config.num_blocks > 1:
            yield replace(config, num_blocks=config.num_blocks - 1), without_block
    for column in range(size if size > 1 else 0):
        narrower = everywhere(partial(_without, range(column, longest, size)))
        yield replace(config, block_size=size - 1), narrower
    yield config, everywhere(lambda prompt: replace(prompt, tokens=(0,) * len(prompt.tokens)))
    yield from ((config, folded) for folded in _decoded_as_prompt(operations))
    names = sorted({name for text in texts for name in _names(text)})
    for old in names:
        for new in [letter for letter in "abcd" if letter not in names][:1]:
            if old not in ("a", "b", "c", "d") or new < old:
                yield config, everywhere(partial(_with_name, old, new))
    yield config, _renumbered(operations)


def _names(prompt: Prompt) -> list[str]:
    names = [prompt.salt, *((prompt.lora.name, prompt.lora.path) if prompt.lora else ())]
    return [name for name in names if name] + [item.identifier for item in prompt.media]


def _with_name(old: str, new: str, prompt: Prompt) -> Prompt:
    def swap(name: str) -> str:
        return new if name == old else name

    lora = prompt.lora and Lora(swap(prompt.lora.name), prompt.lora.id, swap(prompt.lora.path))
    media = tuple(replace(item, identifier=swap(item.identifier)) for item in prompt.media)
    return replace(prompt, salt=prompt.salt and swap(prompt.salt), lora=lora, media=media)


def _without_item(offset: int, prompt: Prompt) -> Prompt:
    return replace(prompt, media=tuple(item for item in prompt.media if item.offset != offset))


def _without(positions: range, prompt: Prompt) -> Prompt:
    def cut(values: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(value for index, value in enumerate(values) if index not in positions)

    def moved(index: int) -> int:
        return index - sum(position < index for position in positions)

    media = [
        replace(m, offset=moved(m.offset), length=moved(m.offset + m.length) - moved(m.offset))
        for m in prompt.media
    ]
    kept = tuple(item for item in media if item.length)
    return replace(prompt, tokens=cut(prompt.tokens), media=kept, embeds=cut(prompt.embeds))


def _decoded_as_prompt(operations: Operations) -> Iterator[Operations]:
    """Move decoded tokens into the prompt of their request."""
    admitted: dict[str, int] = {}
    for index, operation in enumerate(operations):
        if isinstance(operation, Admit):
            admitted[operation.request] = index
        elif isinstance(operation, Extend) and operation.request in admitted:
            at = admitted.pop(operation.request)
            prompt = followed_by(operations[at].prompt, operation.tokens)
            longer = replace(operations[at], prompt=prompt, chunk=None)
            yield (*operations[:at], longer, *operations[at + 1 : index], *operations[index + 1 :])


def _renumbered(operations: Operations) -> Operations:
    """Requests numbered in their order of arrival."""
    names = dict.fromkeys(op.request for op in operations if isinstance(op, Admit))
    numbered = {name: f"r{number}" for number, name in enumerate(names, 1)}
    return tuple(
        replace(operation, request=numbered[operation.request])
        if hasattr(operation, "request")
        else operation
        for operation in operations
    )
