"""The `prefix` contract on vLLM's `KVCacheManager`, called as vLLM's scheduler calls it."""

import weakref
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.request import RequestStatus

from cachelaw.adapter import Adapter
from cachelaw.engines.vllm import releases
from cachelaw.objects import count_new_objects, footprint, outlives
from cachelaw_spec import prefix
from cachelaw_spec.prefix import Outcome


class VllmPrefix:
    def __init__(self, config: prefix.Config) -> None:
        self.block_size = config.block_size
        self.manager = releases.new_manager(config.num_blocks, config.block_size)
        self.gate = releases.admission_gate(config.whole_prompt_must_fit)
        self.requests: dict[str, Any] = {}

    def admit(self, operation: prefix.Admit) -> Outcome:
        name = operation.request
        self.requests[name] = releases.new_request(
            name, self.block_size, **_inputs(operation.prompt)
        )
        outcome = self.resume(prefix.Resume(name, operation.chunk))
        if outcome.refused:
            del self.requests[name]
        return outcome

    def resume(self, operation: prefix.Resume) -> Outcome:
        request = self.requests[operation.request]
        blocks, hit = releases.lookup(self.manager, request)
        count = min(request.num_tokens - hit, operation.chunk or request.num_tokens)
        granted = self.manager.allocate_slots(
            request, count, num_new_computed_tokens=hit, new_computed_blocks=blocks, **self.gate
        )
        if granted is None:
            return self.outcome(refused=True)
        request.status, request.num_computed_tokens = RequestStatus.RUNNING, hit + count
        return self.outcome(hit_tokens=hit)

    def advance(self, operation: prefix.Advance, drafts: tuple[int, ...] = ()) -> Outcome:
        request = self.requests[operation.request]
        count = request.num_tokens - request.num_computed_tokens
        count = min(count, operation.chunk or count)
        request.spec_token_ids = list(drafts)
        granted, objects = count_new_objects(
            self.manager.allocate_slots, request, count + len(drafts)
        )
        request.spec_token_ids = []
        if granted is not None:
            request.num_computed_tokens += count  # Drafts count only once they come back decoded.
        return self.outcome(refused=granted is None, new_objects=objects)

    def extend(self, operation: prefix.Extend) -> Outcome:
        for token in operation.tokens:
            self.requests[operation.request].append_output_token_ids(token)
        return self.advance(prefix.Advance(operation.request), operation.drafts)

    def commit(self, _operation: prefix.Commit) -> Outcome:
        releases.start_step(self.manager)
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

    def outcome(self, **answer: Any) -> Outcome:
        tables = {name: tuple(self.manager.get_block_ids(name)[0]) for name in self.requests}
        return Outcome(
            **answer,
            tables={name: table for name, table in tables.items() if table},
            free_blocks=self.manager.block_pool.get_num_free_blocks(),
        )


def _inputs(prompt: prefix.Prompt) -> dict[str, Any]:
    """A prompt as the arguments of a `Request`."""
    inputs: dict[str, Any] = {"prompt_token_ids": list(prompt.tokens), "cache_salt": prompt.salt}
    if prompt.embeds:
        rows = torch.tensor(prompt.embeds, dtype=torch.float32)[:, None]
        inputs |= {"prompt_token_ids": None, "prompt_embeds": rows}
    if lora := prompt.lora:
        inputs["lora_request"] = LoRARequest(lora.name, lora.id, lora.path)
    inputs["mm_features"] = [
        MultiModalFeatureSpec(
            data=None,
            modality="image",
            identifier=item.identifier,
            mm_position=PlaceholderRange(offset=item.offset, length=item.length),
        )
        for item in prompt.media
    ]
    return inputs


def _try_every_call() -> None:
    """An API that changed may fail deep inside vLLM. It must do so now, and not as a finding."""
    cache = VllmPrefix(prefix.Config(block_size=2, num_blocks=8, whole_prompt_must_fit=True))
    media = (prefix.Media("image", 0, 1),)
    prompt = prefix.Prompt((0, 1, 2), "salt", prefix.Lora("name", 1, "path"), media)
    cache.admit(prefix.Admit("first", prompt))
    cache.commit(prefix.Commit())
    cache.extend(prefix.Extend("first", (3,), drafts=(4,)))
    cache.commit(prefix.Commit())
    cache.preempt(prefix.Preempt("first"))
    cache.resume(prefix.Resume("first"))
    cache.commit(prefix.Commit())
    cache.release(prefix.Release("first"))
    cache.admit(prefix.Admit("aborted", prompt))
    cache.abort(prefix.Abort("aborted"))
    cache.reset(prefix.Reset())
    if releases.CACHES_PROMPT_EMBEDS:
        cache.admit(prefix.Admit("second", prefix.Prompt((0, 0), embeds=(1, 2))))


_try_every_call()

ADAPTERS = [
    Adapter(
        "prefix",
        VllmPrefix,
        subject="full-attention",
        traits=replace(
            prefix.CONTRACT.profiles[releases.PREFIX_PROFILE].traits,
            counts_objects=True,
            gates_whole_prompts=releases.GATES_WHOLE_PROMPTS,
            embeds=releases.CACHES_PROMPT_EMBEDS,
        ),
        profile=releases.PREFIX_PROFILE,
        version=releases.VERSION,
    )
]
