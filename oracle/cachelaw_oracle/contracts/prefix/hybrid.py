"""Moves that aim at sliding windows, several groups and a connector."""

from collections.abc import Iterator
from dataclasses import replace

from cachelaw_oracle.contracts.prefix import prompts
from cachelaw_oracle.contracts.prefix.plans import longest_prompt
from cachelaw_oracle.contracts.prefix.scene import Scene, one_more
from cachelaw_oracle.search.generator import Operations, one_in, pick
from cachelaw_spec.prefix import Abort, Admit, Advance, Commit, Prompt, Release, Resume


def evict_behind_window(scene: Scene) -> Operations:
    """Blocks fall behind a window, a stranger evicts some or just none, and the text comes back."""
    config, draw, name = scene.plan.config, scene.draw, scene.new_name()
    size, room = config.block_size, longest_prompt(config)
    whole = prompts.tokens(draw, min(room, pick(draw, (3, 4, 5, 6)) * size + 1))
    prompt = Prompt(whole[: max(1, len(whole) - pick(draw, (0, 0, size, 2 * size)))])
    chunk = pick(draw, (1, 2, 2, 3)) * size + pick(draw, (0, 0, 1))
    turns = (Advance(name, chunk), Commit()) * ((len(prompt.tokens) - 1) // chunk)
    operations: Operations = (Admit(name, prompt, chunk), Commit(), *turns, Release(name))
    spare = scene.free_blocks() - len(prompt.tokens) // size + pick(draw, (0, 0, 1, 2))
    return operations + _stranger(scene, spare) + _back(scene, whole)


def on_the_brink(scene: Scene) -> Operations:
    """A request needs new blocks just when those that it hits are the next to be evicted."""
    config, name, count = scene.plan.config, scene.new_name(), pick(scene.draw, (1, 1, 2))
    whole = prompts.tokens(scene.draw, (count + 1) * config.block_size + pick(scene.draw, (0, 1)))
    first = (Admit(name, Prompt(whole[: count * config.block_size])), Commit(), Release(name))
    return first + _stranger(scene, scene.free_blocks() - count) + _back(scene, whole)


def _stranger(scene: Scene, blocks: int) -> Operations:
    """A request that shares nothing, unless it would be too long to be worth its time."""
    name, length = scene.new_name(1), blocks * scene.state.config.block_size
    prompt = Prompt((32 + len(scene.steps) % 200,) * length)
    return (Admit(name, prompt), Commit(), Release(name)) * (0 < length <= 32)


def _back(scene: Scene, tokens: tuple[int, ...]) -> Operations:
    has_external = "connector" in scene.plan.features and one_in(scene.draw, 2)
    name, external = scene.new_name(2), (len(tokens) - 1) * has_external
    return Admit(name, Prompt(tokens), external=external), Commit(), Release(name)


def load(scene: Scene) -> Operations:
    """The same prompt comes while a connector loads it, or once that is done or given up."""
    name = scene.new_name()
    prompt = one_more(prompts.fresh(scene.draw, scene.plan), scene.plan.config)
    meanwhile = pick(scene.draw, ((), (), (Commit(),), (Abort(name),)))
    loading = Admit(name, prompt, external=len(prompt.tokens) - 1, delayed=True)
    return loading, *meanwhile, *scene.visit(prompt, 1)


def with_connector(scene: Scene, move: Operations) -> Iterator[object]:
    """A connector has some or nearly all of a text, of one request in three."""
    for operation in move:
        local = isinstance(operation, Admit | Resume) and not operation.external
        if not local or not one_in(scene.draw, 3):
            yield operation
            continue
        known = scene.state.requests.get(operation.request)
        text = operation.prompt if isinstance(operation, Admit) else known and known.content
        size, last = scene.plan.config.block_size, len(text.tokens) - 1 if text else 0
        external = min(last, pick(scene.draw, (size, 2 * size, last - last % size, last, 1)))
        yield replace(operation, external=external, delayed=one_in(scene.draw, 2))
