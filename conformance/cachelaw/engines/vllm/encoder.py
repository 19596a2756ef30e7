"""vLLM's encoder cache managers, called as its scheduler calls them."""

from functools import partial
from typing import Any

from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.core import encoder_cache_manager as managers

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.vllm.releases import VERSION, new_request, since
from cachelaw_spec import encoder as spec

_ANY_COMPUTE = 2**62
_BLOCK_SIZE = 2**30  # No block is ever full, so none is hashed.
_SIZES = {"encoder.key-has-one-size": "The adapter compares the sizes, as the scheduler would."}


class VllmEncoder:
    def __init__(self, kind: type, traits: spec.Traits, config: spec.Config) -> None:
        self.manager, self.traits = kind(cache_size=config.capacity_embeds), traits
        self.requests: dict[str, Any] = {}
        self.allocated: dict[str, list[int]] = {}

    def arrive(self, operation: spec.Arrive) -> spec.Space:
        features, offset = [], 0
        for item in operation.items:
            place = PlaceholderRange(offset=offset, length=item.size)
            features.append(
                MultiModalFeatureSpec(
                    data=None, modality="image", identifier=item.key, mm_position=place
                )
            )
            offset += item.size
        self.requests[operation.request] = new_request(
            operation.request, _BLOCK_SIZE, prompt_token_ids=[0], mm_features=features
        )
        return self.space()

    def lookup(self, operation: spec.Lookup) -> spec.Found:
        request, position = self.requests[operation.request], operation.position
        rejected = False
        if self.traits.checks_sizes:
            cached = self.manager.get_cached_num_encoder_embeds(request, position)
            rejected = cached not in (None, request.get_num_encoder_embeds(position))
        hit = not rejected and self.manager.check_and_update_cache(request, position)
        return spec.Found(hit=hit, free_embeds=self.manager.num_free_slots)

    def admit(self, operation: spec.Admit) -> spec.Admission:
        left = _ANY_COMPUTE if operation.compute_left is None else operation.compute_left
        request, before = self.requests[operation.request], self.keys()
        admitted = self.manager.can_allocate(request, operation.position, left, operation.promised)
        return spec.Admission(
            admitted=admitted, evicted=before - self.keys(), free_embeds=self.manager.num_free_slots
        )

    def allocate(self, operation: spec.Allocate) -> spec.Space:
        self.manager.allocate(self.requests[operation.request], operation.position)
        self.allocated.setdefault(operation.request, []).append(operation.position)
        return self.space()

    def release(self, operation: spec.Release) -> spec.Space:
        """In every step, the scheduler frees each consumed input that the manager still lists."""
        request = self.requests[operation.request]
        if operation.position in self.manager.get_cached_input_ids(request):
            self.manager.free_encoder_input(request, operation.position)
        return self.space()

    def release_all(self, operation: spec.ReleaseAll) -> spec.Space:
        self.manager.free(self.requests[operation.request])
        return self.space()

    def rollback(self, operation: spec.Rollback) -> spec.Undone:
        name = operation.request
        if undone := self.manager.try_rollback_allocations(
            self.requests[name], self.allocated[name]
        ):
            del self.allocated[name]
        return spec.Undone(undone=undone, free_embeds=self.manager.num_free_slots)

    def end_step(self, _operation: spec.EndStep) -> spec.Freed:
        self.allocated.clear()
        keys = frozenset(self.manager.get_freed_mm_hashes())
        return spec.Freed(keys=keys, free_embeds=self.manager.num_free_slots)

    def reset(self, _operation: spec.Reset) -> spec.Space:
        self.manager.reset()
        return self.space()

    def space(self) -> spec.Space:
        return spec.Space(free_embeds=self.manager.num_free_slots)

    def keys(self) -> frozenset[str]:
        return frozenset(self.manager.cached if self.traits.reuses else ())


def _adapter(subject: str, kind: type, profile: str | None, **traits: bool) -> Adapter:
    declared = spec.Traits(resets=hasattr(kind, "reset"), reports_space=True, **traits)
    open_cache = partial(VllmEncoder, kind, declared)
    return Adapter(
        "encoder",
        open_cache,
        traits=declared,
        profile=profile,
        subject=subject,
        version=VERSION,
        decides=_SIZES if declared.checks_sizes else {},
    )


ADAPTERS = [
    _adapter(
        "shared",
        managers.EncoderCacheManager,
        # Earlier, an item that a request repeats falls idle too soon, and so out of its turn.
        "longest-idle" if since("0.30.0") else None,
        checks_sizes=hasattr(managers.EncoderCacheManager, "get_cached_num_encoder_embeds"),
        rolls_back=hasattr(managers.EncoderCacheManager, "try_rollback_allocations"),
    )
]
if hasattr(managers, "EncoderDecoderCacheManager"):  # From 0.13.
    ADAPTERS.append(
        _adapter(
            "encoder-decoder",
            managers.EncoderDecoderCacheManager,
            "encoder-decoder" if since("0.15.0") else None,  # Earlier, it reports a step too soon.
            reuses=False,
            checks_sizes=False,
        )
    )
