"""Our encoder caches."""

from functools import partial
from importlib.metadata import version

from cachelaw.adapters.adapter import Adapter
from cachelaw_impl.encoder import EncoderCache, EncoderDecoderCache, SizeConflictError
from cachelaw_spec import encoder as spec


class ReferenceEncoder:
    def __init__(self, kind: type[EncoderCache], config: spec.Config) -> None:
        self.cache = kind(config.capacity_embeds)
        self.requests: dict[str, tuple[spec.Item, ...]] = {}
        self.allocated: dict[str, list[int]] = {}

    def arrive(self, operation: spec.Arrive) -> spec.Space:
        self.requests[operation.request] = operation.items
        return self.space()

    def lookup(self, operation: spec.Lookup) -> spec.Found:
        item = self.requests[operation.request][operation.position]
        try:
            hit = self.cache.lookup(operation.request, operation.position, item.key, item.size)
        except SizeConflictError:
            hit = False
        return spec.Found(hit=hit, free_embeds=self.cache.free_embeds)

    def admit(self, operation: spec.Admit) -> spec.Admission:
        item, before = self.requests[operation.request][operation.position], list(self.cache)
        admitted = self.cache.admit(
            item.size, compute_left=operation.compute_left, promised=operation.promised
        )
        evicted = frozenset(str(key) for key in before if key not in self.cache)
        free = self.cache.free_embeds
        return spec.Admission(admitted=admitted, evicted=evicted, free_embeds=free)

    def allocate(self, operation: spec.Allocate) -> spec.Space:
        item = self.requests[operation.request][operation.position]
        self.cache.allocate(operation.request, operation.position, item.key, item.size)
        self.allocated.setdefault(operation.request, []).append(operation.position)
        return self.space()

    def release(self, operation: spec.Release) -> spec.Space:
        self.cache.release(operation.request, operation.position)
        return self.space()

    def release_all(self, operation: spec.ReleaseAll) -> spec.Space:
        self.cache.release_all(operation.request)
        return self.space()

    def rollback(self, operation: spec.Rollback) -> spec.Undone:
        if undone := self.cache.rollback(operation.request, self.allocated[operation.request]):
            del self.allocated[operation.request]
        return spec.Undone(undone=undone, free_embeds=self.cache.free_embeds)

    def end_step(self, _operation: spec.EndStep) -> spec.Freed:
        self.allocated.clear()
        keys = frozenset(map(str, self.cache.end_step()))
        return spec.Freed(keys=keys, free_embeds=self.cache.free_embeds)

    def reset(self, _operation: spec.Reset) -> spec.Space:
        self.cache.reset()
        return self.space()

    def space(self) -> spec.Space:
        return spec.Space(free_embeds=self.cache.free_embeds)


def adapters(presenter: type[ReferenceEncoder]) -> list[Adapter]:
    return [
        Adapter(
            "encoder",
            partial(presenter, kind),
            traits=spec.CONTRACT.profiles[profile].traits,
            profile=profile,
            subject=subject,
            version=version("cachelaw"),
        )
        for subject, kind, profile in (
            ("shared", EncoderCache, "longest-idle"),
            ("encoder-decoder", EncoderDecoderCache, "encoder-decoder"),
        )
    ]


ADAPTERS = adapters(ReferenceEncoder)
