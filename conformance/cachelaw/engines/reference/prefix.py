"""The `prefix` contract on `cachelaw_impl.prefix`."""

import weakref
from collections.abc import Callable
from dataclasses import astuple, replace
from functools import partial
from importlib.metadata import version
from typing import Any, Literal

import numpy as np

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.objects import count_new_objects, footprint, outlives
from cachelaw_impl.policy import POLICIES
from cachelaw_impl.prefix import Allocation, EvictionOrder, Layers, MediaItem, PrefixCache, Transfer
from cachelaw_spec import prefix
from cachelaw_spec.prefix import Outcome

Publish = Literal["allocation", "commit"]


class ReferencePrefix:
    def __init__(
        self,
        config: prefix.Config,
        publish: Publish = "allocation",
        policy: Callable[[], str | EvictionOrder] = lambda: "lru",
    ) -> None:
        # The laws hold under any policy of the host, so each size of pool tries another.
        policies = list(POLICIES.values())
        host = policies[(config.pool_tokens + config.host_blocks) % len(policies)]
        self.cache = PrefixCache(
            config.num_blocks,
            config.block_size,
            [Layers(*astuple(each)) for each in config.layers] or config.windows,
            lookahead=config.lookahead,
            publish=publish,
            whole_prompt_must_fit=config.whole_prompt_must_fit,
            host=host(config.host_blocks) if config.host_blocks else None,
            events=config.events,
            policy=policy(),
        )
        self.groups = config.groups
        self.states: dict[str, weakref.ref[Any]] = {}
        self.running: set[str] = set()

    def admit(self, operation: prefix.Admit) -> Outcome:
        prompt = operation.prompt
        allocation = self.cache.admit(
            operation.request,
            prompt.tokens,
            salt=prompt.salt,
            lora=repr((prompt.lora.name, prompt.lora.path)) if prompt.lora else None,
            media=[MediaItem(item.identifier, item.offset, item.length) for item in prompt.media],
            embeds=np.array(prompt.embeds, np.float32)[:, None] if prompt.embeds else None,
            priority=operation.priority,
            **self.options(operation),
        )
        if allocation:
            self.states[operation.request] = weakref.ref(self.cache._running[operation.request])
        return self.started(operation.request, allocation)

    def resume(self, operation: prefix.Resume) -> Outcome:
        allocation = self.cache.resume(operation.request, **self.options(operation))
        return self.started(operation.request, allocation)

    def options(self, operation: prefix.Admit | prefix.Resume) -> dict[str, Any]:
        return {name: getattr(operation, name) for name in ("chunk", "external", "delayed")}

    def advance(self, operation: prefix.Advance) -> Outcome:
        return self.grow(self.cache.advance, operation.request, operation.chunk)

    def extend(self, operation: prefix.Extend) -> Outcome:
        name, tokens, drafts = operation.request, operation.tokens, len(operation.drafts)
        if len(tokens) == 1 and not drafts:
            return self.grow(self.cache.append, name, tokens[0])
        return self.grow(partial(self.cache.extend, drafts=drafts), name, tokens)

    def commit(self, _operation: prefix.Commit) -> Outcome:
        for name in [name for name in self.cache._running if self.cache.is_loading(name)]:
            self.cache.finish_load(name)
        self.cache.commit()
        return self.outcome()

    def release(self, operation: prefix.Release | prefix.Abort) -> Outcome:
        name, was_full = operation.request, not self.cache.num_free_blocks
        self.running.discard(name)
        lingers = outlives(self.states.pop(name), partial(self.cache.release, name))
        size = footprint(self.cache) if was_full and not self.states else None
        return self.outcome(request_lingers=lingers, footprint=size)

    abort = release

    def preempt(self, operation: prefix.Preempt) -> Outcome:
        self.cache.preempt(operation.request)
        self.running.remove(operation.request)
        return self.outcome()

    def reset(self, _operation: prefix.Reset) -> Outcome:
        return self.outcome(refused=not self.cache.reset())

    def started(self, name: str, allocation: Allocation | None) -> Outcome:
        if allocation is None:
            return self.outcome(refused=True)
        self.running.add(name)
        return self.outcome(hit_tokens=allocation.hit_tokens)

    def grow(self, call: Callable[..., Allocation | None], *arguments: Any) -> Outcome:
        allocation, objects = count_new_objects(call, *arguments)
        return self.outcome(refused=allocation is None, new_objects=objects)

    def transfers(self) -> list[Transfer]:
        return self.cache.take_transfers()

    def table(self, name: str, group: int) -> tuple[int | None, ...]:
        return tuple(block or None for block in self.cache.block_table(name, group).tolist())

    def outcome(self, **answer: Any) -> Outcome:
        copies = tuple(
            prefix.Copy("offload", block, slot) if to_host else prefix.Copy("load", slot, block)
            for to_host, block, slot in self.transfers()
        )
        first, *others = (
            {name: self.table(name, group) for name in self.running} for group in self.groups
        )
        return Outcome(
            **answer,
            tables=first,
            other_tables=tuple(others),
            free_blocks=self.cache.num_free_blocks,
            copies=copies,
            events=tuple(prefix.Event(**event._asdict()) for event in self.cache.take_events()),
        )


ReferenceHybrid = ReferencePrefix

_VLLM = prefix.CONTRACT.profiles["vllm-0.35"].traits
TRAITS = replace(_VLLM, host_tier=True, counts_objects=True, events=True, announces_duplicates=True)
HYBRID_TRAITS = replace(
    TRAITS,
    block_sizes=(1, 2, 2, 3, 4),
    layouts=("FS", "FS", "SF", "S", "F", "FSS", "SFT", "ST"),
    connector=True,
    max_lookahead=2,
)
_FULL, _STATE, _WIDE = prefix.Layers(), prefix.Layers("state"), prefix.Layers(scale=2)
STATE_TRAITS = replace(
    TRAITS,
    block_sizes=(1, 2, 2),
    connector=True,
    events=False,
    prompt_visible_at="commit",
    decoded_visible_at="commit",
    caller_ensures_written=False,
    models=(
        (_FULL, _STATE),
        (_STATE,),
        (_WIDE, _STATE),
        (prefix.Layers("state", scale=2), _FULL, prefix.Layers("sliding", 3)),
        (_WIDE, prefix.Layers("sliding", 5, 3)),
        (_FULL, prefix.Layers("chunked-local", 4)),
        (prefix.Layers("chunked-local", 3),),
    ),
)

ADAPTERS = [
    Adapter(
        "prefix",
        ReferencePrefix,
        subject=subject,
        traits=traits,
        profile="vllm-0.35",
        version=version("cachelaw"),
    )
    for subject, traits in (("full-attention", TRAITS), ("hybrid", HYBRID_TRAITS))
]
ADAPTERS.append(
    replace(
        ADAPTERS[0],
        open=partial(ReferencePrefix, publish="commit"),
        subject="state",
        traits=STATE_TRAITS,
        profile=None,
    )
)
