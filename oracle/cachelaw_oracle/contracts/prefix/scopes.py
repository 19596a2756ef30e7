"""The small worlds in which `cachelaw verify` explores vLLM's profiles of the prefix cache."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from cachelaw_oracle.core.history import Step
from cachelaw_oracle.explore.scope import Scope
from cachelaw_spec.kv import Address, Slot
from cachelaw_spec.prefix import Config, Prompt, Traits, hits
from cachelaw_spec.prefix import operations as ops
from cachelaw_spec.prefix.profiles.vllm import Pool
from cachelaw_spec.prefix.state import State

_NAMES = ("p", "q")
_TRAITS = Traits(
    prompt_visible_at="allocation", decoded_visible_at="allocation", caller_ensures_written=True
)


def _callers(
    prompts: tuple[Prompt, ...], longest: int = 0, chunk: int | None = None, preempts: bool = False
) -> Callable[[State], Iterator[ops.Operation]]:
    """Two requests at a time, each of which may decode until it has `longest` tokens."""

    def operations(state: State) -> Iterator[ops.Operation]:
        for name in [name for name in _NAMES if name not in state.requests][:1]:
            yield from (ops.Admit(name, prompt, chunk) for prompt in prompts)
        for name, request in state.requests.items():
            yield ops.Advance(name, chunk)
            if len(request.content.tokens) < longest:
                yield ops.Extend(name, (1,), (1,) * state.traits.drafts)
            if preempts:
                yield from (ops.Preempt(name), ops.Resume(name, chunk))
            yield (
                ops.Release(name) if request.running and not request.in_flight else ops.Abort(name)
            )
        yield from (ops.Commit(), ops.Reset())

    return operations


def _view(state: State, pool: Pool) -> Hashable:
    """Blocks go by their places, and requests by the order in which they came.

    Left out is what only words a violation: who wrote a slot, and what it held before. So is the
    count of blocks taken, once there has been pressure.
    """
    held = chain.from_iterable(state.blocks_of(name) for name in state.requests)
    place: dict[int | None, int] = {
        block: index for index, block in enumerate(dict.fromkeys([*held, *pool.free]))
    }
    turn = {name: index for index, name in enumerate(state.requests)}

    def placed(holding: Any) -> Hashable:
        tables = tuple(tuple(map(place.get, table)) for table in holding.tables)
        return tables, holding.scheduled, holding.published

    def located(address: Address, slot: Slot) -> Hashable:
        return place[address[0]], address[1], slot._replace(writer="")

    return (
        tuple(state.requests.values()),
        frozenset((turn[name], placed(holding)) for name, holding in pool.holdings.items()),
        frozenset(located(*item) for item in state.memory.device.items()),
        frozenset((located(at, slot), turn[slot.writer]) for at, slot in state.planned.items()),
        frozenset(
            (name, tuple(place[b] for n, b in pool.keys if n == name)) for name, _ in pool.keys
        ),
        frozenset(map(place.get, state.left_in_flight)),
        state.computed_once,
        state.under_pressure or (state.published, state.blocks_taken),
    )


def _shares_a_block(_before: State, _step: Step, after: State) -> bool:
    return sum(len(after.blocks_of(name)) for name in after.tables) > len(after.held_blocks())


def _revives_a_block(before: State, step: Step, _after: State) -> bool:
    return step.observation.hit_tokens > 0 and not before.held_blocks()


def _is_refused(_before: State, step: Step, _after: State) -> bool:
    return step.observation.refused and not isinstance(step.operation, ops.Reset)


def _is_idle(state: State) -> bool:
    return not state.requests and state.free_blocks in (None, state.config.num_blocks)


def _scope(name: str, bounds: str, operations: Any, **more: Any) -> Scope:
    scope = Scope(
        name=name,
        bounds=f"2 requests at a time, resets; {bounds}",
        profile="vllm-0.35",
        config=Config(block_size=2, num_blocks=3),
        traits=_TRAITS,
        operations=operations,
        view=_view,
        sometimes={
            "two requests share a block": _shares_a_block,
            "a free block is hit": _revives_a_block,
            "an allocation is refused": _is_refused,
        },
        recoverable={} if "max_steps" in more else {"a pool with every block free": _is_idle},
        drastic=(ops.Reset,),
    )
    return replace(scope, **more)


_SHORT, _LONG, _OTHER = Prompt((1, 1)), Prompt((1, 1, 1)), Prompt((2,) * 5)

_SHARING = _scope("sharing", "prompts of 2, 3 and 5 tokens", _callers((_SHORT, _LONG, _OTHER)))
_DECODING = _scope(
    "decoding",
    "a salt, chunks, decoding with drafts to 4 tokens, preemption",
    _callers((_SHORT, Prompt((1,) * 5), replace(_LONG, salt="s")), 4, chunk=2, preempts=True),
    traits=replace(_TRAITS, salt=True, drafts=True),
    idle=(hits.NO_STALE_NAMES,),
    max_steps=5,
)
_WINDOWS = _scope(
    "windows",
    "a full and a sliding group, chunks, preemption",
    _callers((_SHORT, _LONG, Prompt((2, 2, 2))), chunk=2, preempts=True),
    config=Config(block_size=1, num_blocks=6, windows=(None, 2)),
    traits=replace(_TRAITS, layouts=("FS",)),
    max_steps=6,
)
SCOPES = (
    _SHARING,
    _DECODING,
    _WINDOWS,
    replace(_SHARING, name="sharing-0.11", profile="vllm-0.11", deep=True),
    replace(_DECODING, name="decoding-8", max_steps=8, deep=True),
    replace(_WINDOWS, name="windows-8", max_steps=8, deep=True),
)
