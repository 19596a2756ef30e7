"""The next few operations, given what the judge knows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.generator import Operations, Plan, one_in, pick
from cachelaw_oracle.history import Step
from cachelaw_oracle.prefix import prompts
from cachelaw_oracle.prefix.plans import longest_prompt
from cachelaw_spec.prefix import (
    Abort,
    Admit,
    Advance,
    Commit,
    Config,
    Extend,
    Preempt,
    Prompt,
    Release,
    Reset,
    Resume,
)
from cachelaw_spec.prefix.garbage import TURNOVERS
from cachelaw_spec.prefix.identity import followed_by
from cachelaw_spec.prefix.state import State, held_blocks, running


@dataclass(frozen=True)
class Scene:
    """What a move is drawn from."""

    draw: DrawFn
    plan: Plan
    state: State
    steps: Sequence[Step]

    def new_name(self, nth: int = 0) -> str:
        return f"r{len(self.steps) + nth}"

    def chunk(self) -> int | None:
        size = self.plan.config.block_size
        sizes = (None, 1, size, size + 1, 2 * size)
        return pick(self.draw, sizes) if "chunks" in self.plan.features else None

    def earlier(self) -> Prompt:
        """Something that the cache has seen, most often lately."""
        seen = contents(self.steps)
        if not seen:
            return prompts.fresh(self.draw, self.plan)
        return pick(self.draw, seen + seen[-2:] * 2)

    def decode(self, name: str) -> Extend:
        count = pick(self.draw, (1, 1, 2, self.plan.config.block_size))
        drafts = pick(self.draw, (0, 1, 2, 4)) if "drafts" in self.plan.features else 0
        drawn = prompts.tokens(self.draw, count + drafts)
        return Extend(name, drawn[:count], drawn[count:])

    def visit(self, prompt: Prompt, nth: int = 0) -> Operations:
        """A request that arrives, and either stays or runs to its end."""
        name = self.new_name(nth)
        stay = pick(self.draw, ("finish", "finish", "run", "wait"))
        if stay == "finish":
            return Admit(name, prompt), Commit(), Release(name)
        return (Admit(name, prompt, self.chunk()), Commit())[: 2 if stay == "run" else 1]


def contents(steps: Sequence[Step]) -> list[Prompt]:
    """Every prompt so far, and every text that decoding or drafting made of one."""
    seen: list[Prompt] = []
    current: dict[str, Prompt] = {}
    for operation in (step.operation for step in steps):
        if isinstance(operation, Admit):
            current[operation.request] = operation.prompt
            seen.append(operation.prompt)
        elif isinstance(operation, Extend):
            content = followed_by(current[operation.request], operation.tokens)
            current[operation.request] = content
            seen.append(followed_by(content, operation.drafts))
    return seen


def _one_more(prompt: Prompt, config: Config) -> Prompt:
    """With one more token, or its lookahead, every full block of a prompt can hit."""
    room = min(max(1, config.lookahead), config.pool_tokens - len(prompt.tokens))
    return prompts.tidy(followed_by(prompt, (1,) * room))


def _arrive(scene: Scene) -> Operations:
    return scene.visit(prompts.fresh(scene.draw, scene.plan))


def _come_back(scene: Scene) -> Operations:
    earlier = scene.earlier()
    options = (earlier, _one_more(earlier, scene.plan.config))
    if one_in(scene.draw, 2):
        return scene.visit(prompts.resized(scene.draw, scene.plan, earlier))
    return scene.visit(prompts.tidy(pick(scene.draw, options)))


def _twins(scene: Scene) -> Operations:
    """A near twin, which must miss, and then the unchanged prompt, which shows a hit was there."""
    same = _one_more(scene.earlier(), scene.plan.config)
    return scene.visit(prompts.twin(scene.draw, scene.plan, same)) + scene.visit(same, 1)


def _other_route(scene: Scene) -> Operations:
    """The end of a text is decoded, not prompted. So is that of its near twin, or it is not."""
    earlier = prompts.tidy(scene.earlier())
    if one_in(scene.draw, 2):
        earlier = prompts.fresh(scene.draw, scene.plan, pick(scene.draw, (0, 0, 1)))
    operations: Operations = ()
    for nth, text in enumerate((earlier, prompts.twin(scene.draw, scene.plan, earlier))):
        name, length = scene.new_name(nth), len(text.tokens)
        fixed = max([1, len(text.embeds), *(item.offset + item.length for item in text.media)])
        cut = pick(scene.draw, (fixed, max(fixed, length - 1), length))
        rest = text.tokens[cut:] + (1,) * (-length % scene.plan.config.block_size)
        operations += (Admit(name, replace(text, tokens=text.tokens[:cut])), Commit())
        operations += (Extend(name, rest), Commit(), Release(name))
        whole = replace(text, tokens=text.tokens[:cut] + rest)
    return operations + scene.visit(_one_more(whole, scene.plan.config), 2)


def _decode_and_return(scene: Scene) -> Operations:
    """A request decodes and drafts, and the next one has all of that as its prompt."""
    name, prompt = scene.new_name(), prompts.resized(scene.draw, scene.plan, scene.earlier())
    extend = scene.decode(name)
    text = _one_more(followed_by(prompt, extend.tokens + extend.drafts), scene.plan.config)
    ending = (Commit(), Release(name))[: pick(scene.draw, (0, 1, 2, 2))]
    return Admit(name, prompt), Commit(), extend, *ending, *scene.visit(text, 1)


def _interrupted(scene: Scene) -> Operations:
    """A near twin is preempted or aborted, before or after its pass, and the original returns."""
    name, same = scene.new_name(), _one_more(scene.earlier(), scene.plan.config)
    prompt = prompts.twin(scene.draw, scene.plan, same)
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
    room = _free_blocks(scene) * config.block_size
    length = min(room + pick(scene.draw, (0, 1, 1, 1 + config.block_size)), config.pool_tokens)
    start = earlier if one_in(scene.draw, 2) else Prompt(())
    prompt = replace(start, tokens=(start.tokens + (3,) * length)[:length])
    return scene.visit(prompts.tidy(prompt))


def _erode(scene: Scene) -> Operations:
    """A long prompt ends, a stranger evicts a little of it or just none, and it comes back."""
    config, draw, name, other = scene.plan.config, scene.draw, *map(scene.new_name, (0, 1))
    size, room = config.block_size, longest_prompt(config)
    whole = prompts.tokens(draw, min(room, pick(draw, (3, 4, 5, 6)) * size + 1))
    prompt = Prompt(whole[: max(1, len(whole) - pick(draw, (0, 0, size, 2 * size)))])
    chunk = pick(draw, (1, 2, 2, 3)) * size + pick(draw, (0, 0, 1))
    turns = (Advance(name, chunk), Commit()) * ((len(prompt.tokens) - 1) // chunk)
    operations: Operations = (Admit(name, prompt, chunk), Commit(), *turns, Release(name))
    spare = _free_blocks(scene) - len(prompt.tokens) // size + pick(draw, (0, 0, 1, 2))
    if 0 < spare * size <= 32:
        operations += (Admit(other, Prompt((3,) * spare * size)), Commit(), Release(other))
    supplied = "connector" in scene.plan.features and one_in(draw, 2)
    back = Admit(scene.new_name(2), Prompt(whole), external=(len(whole) - 1) * supplied)
    return *operations, back, Commit(), Release(back.request)


def _free_blocks(scene: Scene) -> int:
    """For each group."""
    config = scene.state.config
    return (config.num_blocks - len(held_blocks(scene.state))) // len(config.windows)


def _together(scene: Scene) -> Operations:
    """Requests that share their blocks come in one step, and are cancelled in it."""
    same, names = _one_more(scene.earlier(), scene.plan.config), map(scene.new_name, (0, 1))
    admissions = [Admit(name, same, scene.chunk()) for name in names]
    return *admissions, *(Abort(each.request) for each in admissions), Commit()


def _load(scene: Scene) -> Operations:
    """The same prompt comes while a connector loads it, or once that is done or given up."""
    name, prompt = (
        scene.new_name(),
        _one_more(prompts.fresh(scene.draw, scene.plan), scene.plan.config),
    )
    meanwhile = pick(scene.draw, ((), (), (Commit(),), (Abort(name),)))
    load = Admit(name, prompt, external=len(prompt.tokens) - 1, delayed=True)
    return load, *meanwhile, *scene.visit(prompt, 1)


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
    prompt = prompts.twin(scene.draw, scene.plan, prompts.tidy(scene.earlier()))
    return Commit(), Release(name), Admit(name, prompt, scene.chunk())


def _reset(scene: Scene) -> Operations:
    if one_in(scene.draw, 2):
        return (*_drain(scene.state), Reset(), *_come_back(scene))
    # A request is half done when the reset comes, and the same prompt follows it twice.
    name, same = scene.new_name(), _one_more(scene.earlier(), scene.plan.config)
    halfway = (Admit(name, same, scene.plan.config.block_size), Commit(), Reset())
    return (*halfway, Advance(name), Commit(), *scene.visit(same, 1), *scene.visit(same, 2))


def _drain(state: State) -> Operations:
    return (Commit(), *map(Release, running(state)))


@composite
def moves(draw: DrawFn, plan: Plan, state: State, steps: Sequence[Step]) -> Operations:
    kinds: list[Callable[[Scene], Operations]] = [_arrive]
    if steps:
        kinds += [_arrive] * 2 + [_come_back] * 3 + [_twins] * 5
        kinds += [_other_route, _other_route, _decode_and_return] * ("decode" in plan.features)
        kinds += [_interrupted] * len(plan.features & {"abort", "preempt"})
        kinds += [_erode] * 3 * any(plan.config.windows) + [_together] * ("abort" in plan.features)
        kinds += [_load] * 2 * ("connector" in plan.features)
        kinds += [_reset] * ("reset" in plan.features)
    if state.requests:
        kinds += [_work] * 8 + [_leave] * (2 + len(state.requests)) + [_reuse_name, _crowd]
    scene = Scene(draw, plan, state, steps)
    move = pick(draw, kinds)(scene)
    if "priorities" in plan.features:
        move = tuple(
            replace(each, priority=pick(draw, (0, 1, 2, -1))) if isinstance(each, Admit) else each
            for each in move
        )
    return tuple(_with_connector(scene, move)) if "connector" in plan.features else move


def _with_connector(scene: Scene, move: Operations) -> Iterator[object]:
    """A connector has some or nearly all of a text, of one request in three."""
    for operation in move:
        if (
            not isinstance(operation, Admit | Resume)
            or operation.external
            or not one_in(scene.draw, 3)
        ):
            yield operation
            continue
        known = scene.state.requests.get(operation.request)
        text = operation.prompt if isinstance(operation, Admit) else known and known.content
        size, last = scene.plan.config.block_size, len(text.tokens) - 1 if text else 0
        external = min(last, pick(scene.draw, (size, 2 * size, last - last % size, last, 1)))
        yield replace(operation, external=external, delayed=one_in(scene.draw, 2))


def probes(state: State, steps: Sequence[Step]) -> Iterator[Operations]:
    """Fill the pool, which shows leaks and the order of eviction, and see that it still caches.

    If hits are still owed, also ask for the oldest text, which the first probe has evicted.
    """
    config, unseen = state.config, Prompt((4,) * state.config.block_size)
    turnovers, waiting = 1, [name for name in state.requests if name not in running(state)]
    if state.traits.counts_objects and config.pool_tokens <= 16 and len(steps) % 4 == 0:
        turnovers += TURNOVERS
    fills = [_fill(config, turn) for turn in range(turnovers)]
    reuse = (Admit("new", unseen), Commit(), Admit("again", _one_more(unseen, config)))
    yield (*_drain(state), *map(Abort, waiting), *chain(*fills), *reuse)
    if not state.under_pressure:
        yield tuple(Admit("probe", _one_more(text, config)) for text in contents(steps)[:1])


def _fill(config: Config, turn: int) -> Operations:
    name = f"fill{turn}"
    return Admit(name, Prompt((5 + turn,) * longest_prompt(config))), Commit(), Release(name)
