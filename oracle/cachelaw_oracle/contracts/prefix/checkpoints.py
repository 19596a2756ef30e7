"""Moves that aim at recurrent state, and at hits that end inside a block."""

from itertools import pairwise

from cachelaw_oracle.contracts.prefix import prompts
from cachelaw_oracle.contracts.prefix.scene import Scene, one_more
from cachelaw_oracle.search.generator import Operations, one_in, pick
from cachelaw_spec.kv import common_block_size, followed_by, prefix_of
from cachelaw_spec.prefix import Admit, Advance, Commit, Extend, Prompt, Release


def _in_chunks(scene: Scene, name: str, prompt: Prompt) -> Operations:
    """A prefill that stops at the last boundary of some kind, or beside it, and perhaps before."""
    config, length = scene.plan.config, len(prompt.tokens)
    sizes = [config.block_size, *(group.block_size for group in config.kv_groups)]
    size = pick(scene.draw, [*sizes, common_block_size(config.kv_groups)])
    last = config.kv_groups[0].decided_by(length - 1 + bool(config.lookahead)) // size * size
    stops = {last + pick(scene.draw, (0, 0, 0, 0, 1, -1)), pick(scene.draw, (0, last - size, 1))}
    cuts = [0, *sorted(stop for stop in stops if 0 < stop < length), length]
    first, *rest = (end - start for start, end in pairwise(cuts))
    turns = [step for chunk in rest for step in (Advance(name, chunk), Commit())]
    return Admit(name, prompt, first), Commit(), *turns


def leave_checkpoints(scene: Scene) -> Operations:
    """A text comes back at some moment of its first request's life, alone or twice in one step."""
    draw, name = scene.draw, scene.new_name()
    prompt = one_more(prompts.fresh(draw, scene.plan), scene.plan.config)
    decoded = prompts.tokens(draw, pick(draw, (0, 0, 1, 2, 3, 5)))
    decoding = [step for token in decoded for step in (Extend(name, (token,)), Commit())]
    life = (*_in_chunks(scene, name, prompt), *decoding, Release(name))
    moment = pick(draw, (len(life), len(life), *range(1, len(life))))
    back = one_more(followed_by(prompt, decoded), scene.plan.config)
    others = [prompt, back, back, prompts.variant(draw, scene.plan, back)]
    sibling = (Admit(scene.new_name(1), pick(draw, others), scene.chunk()),) * one_in(draw, 2)
    visit = scene.visit(pick(draw, others), 2)
    return *life[:moment], *sibling, *visit, *life[moment:], *scene.visit(back, 3)


def branch(scene: Scene) -> Operations:
    """A text parts from an earlier one, and the earlier one comes back: it must be unharmed."""
    earlier = one_more(scene.earlier(), scene.plan.config)
    shared = prefix_of(earlier, max(1, len(earlier.tokens) - pick(scene.draw, (1, 1, 2, 3))))
    other = prompts.tidy(followed_by(shared, (3,) * pick(scene.draw, (1, 2, 4))))
    name = scene.new_name()
    return *_in_chunks(scene, name, other), Release(name), *scene.visit(earlier, 1)
