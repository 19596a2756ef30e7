"""The `prefix` contract on vLLM's `KVCacheManager`, called as vLLM's scheduler calls it."""

import weakref
from dataclasses import replace
from functools import partial
from sys import intern
from typing import Any

import torch
from vllm.distributed.kv_events import AllBlocksCleared, BlockRemoved
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.request import RequestStatus

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.objects import count_new_objects, footprint, outlives
from cachelaw.engines.vllm import releases
from cachelaw_spec import prefix
from cachelaw_spec.prefix import Layers, Outcome


class VllmPrefix:
    def __init__(self, config: prefix.Config) -> None:
        self.config = config
        self.manager = releases.new_manager(
            config.num_blocks,
            config.block_size,
            config.windows,
            layers=config.layers,
            sparse_windows=config.sparse_windows,
            lookahead=config.lookahead,
            events=config.events,
        )
        self.gate = releases.admission_gate(config.whole_prompt_must_fit)
        self.requests: dict[str, Any] = {}
        self.copied_blocks: list[Any] = []

    def admit(self, operation: prefix.Admit) -> Outcome:
        name, config = operation.request, self.config
        self.requests[name] = releases.new_request(
            name, config.block_size, config.lookahead, **_inputs(operation.prompt)
        )
        outcome = self.resume(operation)
        if outcome.refused:
            self.manager.free(self.requests.pop(name))  # As when a waiting request is aborted.
        return outcome

    def resume(self, operation: prefix.Admit | prefix.Resume) -> Outcome:
        request = self.requests[operation.request]
        blocks, hit = releases.lookup(self.manager, request)
        external = max(0, operation.external - hit)
        waits = operation.delayed and external > 0
        count = self.chunk(request, hit + external, operation.chunk)
        granted = self.manager.allocate_slots(
            request,
            0 if waits else count,
            num_new_computed_tokens=hit,
            new_computed_blocks=blocks,
            num_lookahead_tokens=0 if waits else self.config.lookahead,
            delay_cache_blocks=waits,
            **({"num_external_computed_tokens": external} if external else {}),
            **self.gate,
        )
        if granted is None:
            return self.outcome(refused=True)
        request.status = RequestStatus.WAITING_FOR_REMOTE_KVS if waits else RequestStatus.RUNNING
        request.num_computed_tokens = hit + external + (0 if waits else count)
        return self.outcome(request, hit_tokens=hit)

    def advance(self, operation: prefix.Advance, drafts: tuple[int, ...] = ()) -> Outcome:
        request = self.requests[operation.request]
        count = self.chunk(request, request.num_computed_tokens, operation.chunk)
        request.spec_token_ids = list(drafts)
        allocate = partial(self.manager.allocate_slots, num_lookahead_tokens=self.config.lookahead)
        granted, objects = count_new_objects(allocate, request, count + len(drafts))
        request.spec_token_ids = []
        if granted is not None:
            request.num_computed_tokens += count  # Drafts count only once they come back decoded.
        return self.outcome(request, refused=granted is None, new_objects=objects)

    def chunk(self, request: Any, start: int, most: int | None) -> int:
        """With Mamba, the scheduler ends a chunk that starts inside a block with that block."""
        count: int = min(request.num_tokens - start, most or request.num_tokens)
        size = min(group.block_size for group in self.config.kv_groups)
        return min(count, -start % size or count) if self.config.state_groups else count

    def extend(self, operation: prefix.Extend) -> Outcome:
        for token in operation.tokens:
            self.requests[operation.request].append_output_token_ids(token)
        return self.advance(prefix.Advance(operation.request), operation.drafts)

    def commit(self, _operation: prefix.Commit) -> Outcome:
        self.manager.block_pool.free_blocks(self.copied_blocks)
        self.copied_blocks = []
        releases.start_step(self.manager)
        for request in self.requests.values():
            if request.status == RequestStatus.WAITING_FOR_REMOTE_KVS:
                self.manager.cache_blocks(request, request.num_computed_tokens)
                request.status = RequestStatus.RUNNING
        return self.outcome()

    def release(self, operation: prefix.Release) -> Outcome:
        return self.free(operation.request, RequestStatus.FINISHED_STOPPED)

    def abort(self, operation: prefix.Abort) -> Outcome:
        return self.free(operation.request, RequestStatus.FINISHED_ABORTED)

    def preempt(self, operation: prefix.Preempt) -> Outcome:
        request = self.requests[operation.request]
        self.manager.free(request)
        request.status, request.num_computed_tokens = RequestStatus.PREEMPTED, 0
        return self.outcome()

    def reset(self, _operation: prefix.Reset) -> Outcome:
        return self.outcome(refused=not self.manager.reset_prefix_cache())

    def free(self, name: str, status: Any) -> Outcome:
        was_full = not self.manager.block_pool.get_num_free_blocks()
        self.requests[name].status = status
        self.manager.free(self.requests[name])
        lingers = outlives(weakref.ref(self.requests[name]), partial(self.requests.pop, name))
        size = footprint(self.manager) if was_full and not self.requests else None
        return self.outcome(request_lingers=lingers, footprint=size)

    def outcome(self, scheduled: Any = None, **answer: Any) -> Outcome:
        if scheduled and self.config.state_groups:
            answer["scheduled_tokens"] = scheduled.num_computed_tokens
        ids = {name: self.manager.get_block_ids(name) for name in self.requests}
        copies, blocks = releases.take_copies(self.manager)
        self.copied_blocks += blocks
        null = self.manager.block_pool.null_block.block_id
        first, *others = (
            {
                name: tuple(None if block == null else block for block in tables[group])
                for name, tables in ids.items()
                if tables[group]
            }
            for group in self.config.groups
        )
        return Outcome(
            **answer,
            tables=first,
            other_tables=tuple(others),
            free_blocks=self.manager.block_pool.get_num_free_blocks(),
            copies=tuple(prefix.Copy("within", c.src_block_id, c.dst_block_id) for c in copies),
            events=tuple(map(_event, self.manager.take_events())),
        )


def _event(event: Any) -> prefix.Event:
    if isinstance(event, AllBlocksCleared):
        return prefix.Event("cleared")
    keys, group = tuple(map(_key, event.block_hashes)), getattr(event, "group_idx", None) or 0
    if isinstance(event, BlockRemoved):
        return prefix.Event("removed", keys, group=group)
    parent = None if event.parent_block_hash is None else _key(event.parent_block_hash)
    return prefix.Event("stored", keys, parent, tuple(event.token_ids), group)


def _key(block_hash: int | bytes) -> int | str:
    return block_hash.hex() if isinstance(block_hash, bytes) else block_hash


def _inputs(prompt: prefix.Prompt) -> dict[str, Any]:
    """A prompt as the arguments of a `Request`.

    vLLM hashes a pickle, which shows whether two equal strings in a block are one object. Interning
    keeps that from depending on where a history came from.
    """
    salt = prompt.salt and intern(prompt.salt)
    inputs: dict[str, Any] = {"prompt_token_ids": list(prompt.tokens), "cache_salt": salt}
    if prompt.embeds:
        rows = torch.tensor(prompt.embeds, dtype=torch.float32)[:, None]
        inputs |= {"prompt_token_ids": None, "prompt_embeds": rows}
    if lora := prompt.lora:
        inputs["lora_request"] = LoRARequest(intern(lora.name), lora.id, intern(lora.path))
    inputs["mm_features"] = [
        MultiModalFeatureSpec(
            data=None,
            modality="image",
            identifier=intern(item.identifier),
            mm_position=PlaceholderRange(offset=item.offset, length=item.length),
        )
        for item in prompt.media
    ]
    return inputs


def _try_every_call(
    config: prefix.Config, lora: prefix.Lora | None = None, external: int = 0
) -> None:
    """An API that changed may fail deep inside vLLM. It must do so now, and not as a finding."""
    cache = VllmPrefix(config)
    media = (prefix.Media("image", 0, 1),)
    prompt = prefix.Prompt((0, 1, 2), "salt", lora, media)
    cache.admit(prefix.Admit("first", prompt))
    cache.commit(prefix.Commit())
    cache.extend(prefix.Extend("first", (3,), drafts=(4,) * (not config.layers)))
    cache.commit(prefix.Commit())
    cache.preempt(prefix.Preempt("first"))
    cache.resume(prefix.Resume("first"))
    cache.commit(prefix.Commit())
    cache.release(prefix.Release("first"))
    cache.reset(prefix.Reset())
    cache.admit(prefix.Admit("aborted", prompt, external=external, delayed=True))
    cache.commit(prefix.Commit())
    cache.abort(prefix.Abort("aborted"))
    if releases.CACHES_PROMPT_EMBEDS:
        cache.admit(prefix.Admit("second", prefix.Prompt((0, 0), embeds=(1, 2))))


_try_every_call(prefix.Config(2, 8, whole_prompt_must_fit=True), prefix.Lora("name", 1, "path"))
_try_every_call(
    prefix.Config(2, 16, windows=(None, 3), sparse_windows=True, lookahead=1, events=True),
    external=2 * releases.TAKES_EXTERNAL_TOKENS,
)

TRAITS = replace(
    prefix.CONTRACT.profiles[releases.PREFIX_PROFILE].traits,
    counts_objects=True,
    gates_whole_prompts=releases.GATES_WHOLE_PROMPTS,
    embeds=releases.CACHES_PROMPT_EMBEDS,
    events=True,
    announces_duplicates=True,
)
HYBRID_TRAITS = replace(
    TRAITS,
    lora=False,  # With objects, left to the other subject: groups change neither.
    counts_objects=False,
    block_sizes=(1, 2, 2, 3, 4),
    layouts=("FS", "FS", "SF", "S", "F", "FSS", *("SFT", "ST") * releases.MIXES_WINDOWS),
    sparse_windows=releases.SPARSE_WINDOWS,
    connector=releases.TAKES_EXTERNAL_TOKENS,
    max_lookahead=2 if releases.KEYS_LOOKAHEAD else 1,
    shortens_hits=not releases.KEYS_LOOKAHEAD,
    events=releases.EVENTS_NAME_GROUPS,
)
_FULL, _STATE = Layers(), Layers("state")
_WIDE, _WIDE_STATE = Layers(scale=2), Layers("state", scale=2)
STATE_TRAITS = replace(
    HYBRID_TRAITS,
    block_sizes=(1, 2, 2),
    layouts=("FS",),
    models=(
        (_FULL, _STATE),
        (_STATE, _FULL, _STATE),
        (_STATE,),
        (_WIDE, _WIDE_STATE),  # With `prefix_match_unit`.
        (_FULL, _WIDE_STATE),
        (_WIDE, _STATE),
        (_FULL, Layers("sliding", 3), _WIDE_STATE),
        (_FULL, Layers("chunked-local", 4)),
        (_WIDE, Layers("sliding", 4, scale=3)),
    ),
    events=False,
    connector=False,  # Its scheduler cuts the hit first, so that is checked under `scheduler`.
)
if releases.COPIES_ON_WRITE:
    for _layers in STATE_TRAITS.models:
        _try_every_call(prefix.Config(1, 32, layers=_layers))

ADAPTERS = [
    Adapter(
        "prefix", VllmPrefix, subject=name, traits=traits, profile=profile, version=releases.VERSION
    )
    for name, traits, profile in (
        ("full-attention", TRAITS, releases.PREFIX_PROFILE),
        ("hybrid", HYBRID_TRAITS, releases.HYBRID_PROFILE),
        *[("state", STATE_TRAITS, None)] * releases.COPIES_ON_WRITE,
    )
]
