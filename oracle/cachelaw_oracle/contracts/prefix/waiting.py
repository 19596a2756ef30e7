"""Moves that aim at what an engine keeps for a request that is not running."""

from itertools import chain

from cachelaw_oracle.contracts.prefix import prompts
from cachelaw_oracle.contracts.prefix.scene import Scene, drain
from cachelaw_oracle.search.generator import Operations, one_in, pick
from cachelaw_spec.kv import followed_by
from cachelaw_spec.prefix import Admit, Advance, Commit, Extend, Preempt, Prompt, Release, Resume


def next_turn(scene: Scene) -> Operations:
    """A session rests between two turns. Meanwhile another request may compute its next one."""
    name, size = scene.new_name(), scene.plan.config.block_size
    prompt = prompts.fresh(scene.draw, scene.plan)
    turn = prompts.tokens(scene.draw, pick(scene.draw, (1, 2, size, size + 1, 2 * size)))
    whole = followed_by(prompt, turn)
    meanwhile = scene.visit(whole, 1) if one_in(scene.draw, 2) else ()
    first = Admit(name, prompt), Commit(), Preempt(name)
    second = Resume(name, scene.chunk(), tokens=turn), Commit()
    return *first, *meanwhile, *second, *scene.visit(followed_by(whole, (1,)), 2)


def run_dry(scene: Scene) -> Operations:
    """A request decodes in a full pool until it is refused and has to wait. A twin with the same
    text overtakes it: one that decodes beside it and gets the last block, or one that is later."""
    draw, config = scene.draw, scene.plan.config
    name, stranger, twin = map(scene.new_name, range(3))
    size, spare = config.block_size, scene.state.traits.lookahead_tokens + config.lookahead
    spilling = (max(1, size - 1),) * (1 + spare)  # Spare slots then take a block ahead of need.
    prompt = Prompt(prompts.tokens(draw, pick(draw, (1, size, size + 1, *spilling))))
    own, in_step = config.blocks_for(len(prompt.tokens) + spare), one_in(draw, 2)
    taken = 2 * own - len(prompt.tokens) // size + pick(draw, (1, 1, 0)) if in_step else own
    rest = (config.num_blocks // max(1, len(config.pooled_groups)) - taken) * size - spare
    decoded = prompts.tokens(draw, own * size - len(prompt.tokens) + 1)
    if rest > 32 or len(decoded) > 8:
        return scene.visit(prompt)
    decoders, whole = (twin, name) if in_step else (name,), followed_by(prompt, decoded)
    arrivals = *(Admit(each, prompt) for each in decoders), Admit(stranger, Prompt((3,) * rest))
    steps = [(*(Extend(each, (token,)) for each in decoders), Commit()) for token in decoded]
    dry = *drain(scene.state), *arrivals, Commit(), *chain(*steps), Preempt(name)
    meanwhile = Release(stranger), Admit(twin, whole), Commit(), Release(twin)
    back = Resume(name), Commit(), Advance(name), Commit(), *scene.visit(whole, 3)
    return *dry, *meanwhile[: pick(draw, (0, 1, 3, 4))], *back
