"""The next few operations, given what the judge knows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.contracts.prefix import prompts
from cachelaw_oracle.contracts.prefix.checkpoints import branch, leave_checkpoints
from cachelaw_oracle.contracts.prefix.hybrid import (
    evict_behind_window,
    load,
    on_the_brink,
    with_connector,
)
from cachelaw_oracle.contracts.prefix.plans import longest_prompt
from cachelaw_oracle.contracts.prefix.scene import Scene, drain, one_more
from cachelaw_oracle.contracts.prefix.waiting import next_turn, run_dry
from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Operations, Plan, one_in, pick
from cachelaw_spec.kv import followed_by
from cachelaw_spec.prefix import (
    Abort,
    Admit,
    Advance,
    Commit,
    Extend,
    Preempt,
    Prompt,
    Release,
    Reset,
    Resume,
)
from cachelaw_spec.prefix.state import State


def _arrive(scene: Scene) -> Operations:
    return scene.visit(prompts.fresh(scene.draw, scene.plan))


def _come_back(scene: Scene) -> Operations:
    earlier = scene.earlier()
    options = (earlier, one_more(earlier, scene.plan.config))
    if one_in(scene.draw, 2):
        return scene.visit(prompts.resized(scene.draw, scene.plan, earlier))
    return scene.visit(prompts.tidy(pick(scene.draw, options)))


def _near_miss(scene: Scene) -> Operations:
    """A variant, which must miss, and then the unchanged prompt, which shows a hit was there."""
    same = one_more(scene.earlier(), scene.plan.config)
    return scene.visit(prompts.variant(scene.draw, scene.plan, same)) + scene.visit(same, 1)


def _other_route(scene: Scene) -> Operations:
    """The end of a text is decoded, not prompted. So is that of its variant, or it is not."""
    earlier = prompts.tidy(scene.earlier())
    if one_in(scene.draw, 2):
        earlier = prompts.fresh(scene.draw, scene.plan, pick(scene.draw, (0, 0, 1)))
    operations: Operations = ()
    for nth, text in enumerate((earlier, prompts.variant(scene.draw, scene.plan, earlier))):
        name, length = scene.new_name(nth), len(text.tokens)
        fixed = max([1, len(text.embeds), *(item.offset + item.length for item in text.media)])
        cut = pick(scene.draw, (fixed, max(fixed, length - 1), length))
        rest = text.tokens[cut:] + (1,) * (-length % scene.plan.config.block_size)
        operations += (Admit(name, replace(text, tokens=text.tokens[:cut])), Commit())
        operations += (Extend(name, rest), Commit(), Release(name))
        whole = replace(text, tokens=text.tokens[:cut] + rest)
    return operations + scene.visit(one_more(whole, scene.plan.config), 2)


def _decode_and_return(scene: Scene) -> Operations:
    """A request decodes and drafts, and the next one has all of that as its prompt."""
    name, prompt = scene.new_name(), prompts.resized(scene.draw, scene.plan, scene.earlier())
    extend, size = scene.decode(name), scene.plan.config.block_size
    if "drafts" in scene.plan.features and one_in(scene.draw, 2):  # They fill a block.
        room = size - (len(prompt.tokens) + len(extend.tokens)) % size
        extend = replace(extend, drafts=prompts.tokens(scene.draw, room))
    text = one_more(followed_by(prompt, extend.tokens + extend.drafts), scene.plan.config)
    ending = (Commit(), Release(name))[: pick(scene.draw, (0, 1, 2, 2))]
    return Admit(name, prompt), Commit(), extend, *ending, *scene.visit(text, 1)


def _interrupted(scene: Scene) -> Operations:
    """A variant is preempted or aborted, before or after its pass, and the original returns."""
    name, same = scene.new_name(), one_more(scene.earlier(), scene.plan.config)
    prompt = prompts.variant(scene.draw, scene.plan, same)
    begun = (Admit(name, prompt, scene.chunk()), Commit())[: pick(scene.draw, (1, 2))]
    endings: list[Operations] = []
    if "preempt" in scene.plan.features:
        endings += [(Preempt(name),), (Preempt(name), Resume(name, scene.chunk()))]
    if "abort" in scene.plan.features:
        endings += [(Abort(name),)]
    return begun + pick(scene.draw, endings) + scene.visit(pick(scene.draw, (same, prompt)), 1)


def _crowd(scene: Scene) -> Operations:
    """A prompt that just fits the free blocks, or just does not."""
    config, earlier = scene.plan.config, scene.earlier()
    room = scene.free_blocks() * config.block_size
    length = min(room + pick(scene.draw, (0, 1, 1, 1 + config.block_size)), config.pool_tokens)
    start = earlier if one_in(scene.draw, 2) else Prompt(())
    prompt = replace(start, tokens=(start.tokens + (3,) * length)[:length])
    return scene.visit(prompts.tidy(prompt))


def _turned_away(scene: Scene) -> Operations:
    """A refusal takes nothing, so all that had to be cached before it still has to."""
    config, (holder, large) = scene.plan.config, map(scene.new_name, (0, 1))
    too_much = Admit(large, Prompt((3,) * longest_prompt(config)))
    back = scene.visit(one_more(scene.earlier(), config), 2)
    return Admit(holder, Prompt((2,))), Commit(), too_much, Release(holder), *back


def _together(scene: Scene) -> Operations:
    """Requests that share their blocks come in one step, and are cancelled in it."""
    same, names = one_more(scene.earlier(), scene.plan.config), map(scene.new_name, (0, 1))
    admissions = [Admit(name, same, scene.chunk()) for name in names]
    return *admissions, *(Abort(each.request) for each in admissions), Commit()


def _work(scene: Scene) -> Operations:
    """One request's next turn, in the pending forward pass or the one after."""
    name = pick(scene.draw, list(scene.state.requests))
    request = scene.state.requests[name]
    turn: Operations
    if not request.running:
        turn = (Resume(name, scene.chunk()),)
    elif request.scheduled < len(request.content.tokens):
        turn = (Advance(name, scene.chunk()),)
    else:
        turn = (scene.decode(name) if "decode" in scene.plan.features else Release(name),)
    return (Commit(),) * request.in_flight + turn + (Commit(),) * pick(scene.draw, (1, 1, 0))


def _leave(scene: Scene) -> Operations:
    name = pick(scene.draw, list(scene.state.requests))
    how = pick(scene.draw, ["release", *sorted(scene.plan.features & {"abort", "preempt"})])
    if how == "release":
        return (Commit(),) * scene.state.requests[name].in_flight + (Release(name),)
    return (Abort(name) if how == "abort" else Preempt(name),)


def _reuse_name(scene: Scene) -> Operations:
    """A request's id comes back with other contents."""
    name = pick(scene.draw, list(scene.state.requests))
    prompt = prompts.variant(scene.draw, scene.plan, prompts.tidy(scene.earlier()))
    return Commit(), Release(name), Admit(name, prompt, scene.chunk())


def _reset(scene: Scene) -> Operations:
    if one_in(scene.draw, 2):
        return (*drain(scene.state), Reset(), *_come_back(scene))
    # A request is half done when the reset comes, and the same prompt follows it twice.
    name, size, text = scene.new_name(), scene.plan.config.block_size, scene.earlier()
    before: Operations = ()
    if one_in(scene.draw, 2):  # With room, and two blocks that it has to compute.
        before, text = drain(scene.state), Prompt(prompts.tokens(scene.draw, 2 * size))
    same = one_more(text, scene.plan.config)
    halfway = (*before, Admit(name, same, size), Commit(), Reset())
    return (*halfway, Advance(name), Commit(), *scene.visit(same, 1), *scene.visit(same, 2))


@composite
def moves(draw: DrawFn, plan: Plan, state: State, steps: Sequence[Step]) -> Operations:
    kinds: list[Callable[[Scene], Operations]] = [_arrive]
    if steps:
        kinds += [_arrive] * 2 + [_come_back] * 3 + [_near_miss] * 5
        kinds += [_other_route, _other_route, _decode_and_return] * ("decode" in plan.features)
        kinds += [_decode_and_return] * ("drafts" in plan.features)
        kinds += [_interrupted] * len(plan.features & {"abort", "preempt"})
        has_gaps = not all(group.reads_everything for group in plan.config.kv_groups)
        kinds += [evict_behind_window] * 3 * has_gaps + [_together] * ("abort" in plan.features)
        kinds += [load, load, on_the_brink, on_the_brink] * ("connector" in plan.features)
        kinds += [_reset] * ("reset" in plan.features) + [_turned_away] * (not state.under_pressure)
    kinds += [leave_checkpoints] * 4 * bool(plan.config.layers)
    kinds += [branch] * 4 * bool(plan.config.layers and steps)
    kinds += [next_turn] * 3 * ("sessions" in plan.features)
    kinds += [run_dry] * 2 * ({"decode", "preempt"} <= plan.features)
    kinds += [run_dry] * 4 * ("decode" in plan.features and state.traits.lookahead_tokens > 0)
    if state.requests:
        kinds += [_work] * 8 + [_leave] * (2 + len(state.requests)) + [_reuse_name, _crowd]
    scene = Scene(draw, plan, state, steps)
    move = pick(draw, kinds)(scene)
    if "priorities" in plan.features:
        move = tuple(
            replace(each, priority=pick(draw, (0, 1, 2, -1))) if isinstance(each, Admit) else each
            for each in move
        )
    return tuple(with_connector(scene, move)) if "connector" in plan.features else move
