"""What the moves have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

from hypothesis.strategies import DrawFn

from cachelaw_oracle.contracts.prefix import prompts
from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Operations, Plan, pick
from cachelaw_spec.kv import followed_by
from cachelaw_spec.prefix import Admit, Commit, Config, Extend, Prompt, Release, Resume
from cachelaw_spec.prefix.state import State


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

    def free_blocks(self) -> int:
        """For each group."""
        config = self.state.config
        return (config.num_blocks - len(self.state.held_in_pool())) // max(
            1, len(config.pooled_groups)
        )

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
        elif isinstance(operation, Resume) and operation.tokens:
            current[operation.request] = followed_by(current[operation.request], operation.tokens)
            seen.append(current[operation.request])
    return seen


def one_more(prompt: Prompt, config: Config) -> Prompt:
    """With one more token, or its lookahead, every full block of a prompt can hit."""
    room = min(max(1, config.lookahead), config.pool_tokens - len(prompt.tokens))
    return prompts.tidy(followed_by(prompt, (1,) * room))


def drain(state: State) -> Operations:
    return (Commit(), *map(Release, state.running()))
