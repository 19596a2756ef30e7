"""The `prefix` contract on `cachelaw_impl.prefix`."""

from importlib.metadata import version

import numpy as np

from cachelaw.adapter import Adapter
from cachelaw_impl.prefix import Allocation, MediaItem, PrefixCache
from cachelaw_spec import prefix
from cachelaw_spec.prefix import Outcome


class ReferencePrefix:
    def __init__(self, cache: PrefixCache) -> None:
        self.cache = cache
        self.running: set[str] = set()

    def admit(self, operation: prefix.Admit) -> Outcome:
        prompt = operation.prompt
        allocation = self.cache.admit(
            operation.request,
            prompt.tokens,
            chunk=operation.chunk,
            salt=prompt.salt,
            lora=prompt.lora and (prompt.lora.name, prompt.lora.path),
            media=[MediaItem(item.identifier, item.offset, item.length) for item in prompt.media],
            embeds=np.array(prompt.embeds, np.float32)[:, None] if prompt.embeds else None,
        )
        return self.allocated(operation.request, allocation)

    def advance(self, operation: prefix.Advance) -> Outcome:
        name = operation.request
        return self.allocated(name, self.cache.advance(name, operation.chunk))

    def extend(self, operation: prefix.Extend) -> Outcome:
        name, drafts = operation.request, len(operation.drafts)
        return self.allocated(name, self.cache.extend(name, operation.tokens, drafts=drafts))

    def resume(self, operation: prefix.Resume) -> Outcome:
        name = operation.request
        return self.allocated(name, self.cache.resume(name, operation.chunk))

    def commit(self, _operation: prefix.Commit) -> Outcome:
        self.cache.commit()
        return self.outcome()

    def release(self, operation: prefix.Release | prefix.Abort) -> Outcome:
        self.cache.release(operation.request)
        self.running.discard(operation.request)
        return self.outcome()

    abort = release

    def preempt(self, operation: prefix.Preempt) -> Outcome:
        self.cache.preempt(operation.request)
        self.running.remove(operation.request)
        return self.outcome()

    def reset(self, _operation: prefix.Reset) -> Outcome:
        return self.outcome(refused=not self.cache.reset())

    def allocated(self, name: str, allocation: Allocation | None) -> Outcome:
        if allocation is None:
            return self.outcome(refused=True)
        self.running.add(name)
        return self.outcome(hit_tokens=allocation.hit_tokens)

    def outcome(self, *, refused: bool = False, hit_tokens: int = 0) -> Outcome:
        return Outcome(
            refused=refused,
            hit_tokens=hit_tokens,
            tables={name: tuple(self.cache.block_table(name).tolist()) for name in self.running},
            free_blocks=self.cache.num_free_blocks,
        )


ADAPTERS = [
    Adapter(
        "prefix",
        lambda config: ReferencePrefix(PrefixCache(config.num_blocks, config.block_size)),
        subject="full-attention",
        traits=prefix.CONTRACT.profiles["vllm-0.35"].traits,
        profile="vllm-0.35",
        version=version("cachelaw"),
    )
]
