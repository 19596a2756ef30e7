"""The `prefix` contract on SGLang's default cache, called as SGLang's scheduler calls it.

Each request is a `ScheduleBatch` of its own, so SGLang itself evicts, allocates and writes the
request's row of slots.
"""

import weakref
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from sglang.srt.mem_cache.common import evict_from_tree_cache

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.objects import footprint, outlives, stranded_bytes
from cachelaw.engines.sglang import IS_LEGACY, VERSION
from cachelaw.engines.sglang.subjects import MAX_RUNNING, Setup
from cachelaw_spec import prefix
from cachelaw_spec.prefix import Outcome

if IS_LEGACY and not TYPE_CHECKING:
    from cachelaw.engines.sglang import legacy as api
else:
    from cachelaw.engines.sglang import current as api


@dataclass
class _Entry:
    request: Any
    running: bool = False
    batch: Any = None
    """The batch that the request decodes in, once all of its prefill has been given slots."""


class SglangPrefix:
    def __init__(self, config: prefix.Config, setup: Setup) -> None:
        self.config, self.cache = config, api.new_cache(setup, config)
        self.rows = self.cache.req_to_token_pool
        self.allocator = self.cache.token_to_kv_pool_allocator
        self.entries: dict[str, _Entry] = {}
        self.prefilling: dict[str, None] = {}

    def admit(self, operation: prefix.Admit) -> Outcome:
        self.entries[operation.request] = _Entry(api.new_request(operation, self.cache))
        outcome = self.resume(prefix.Resume(operation.request, operation.chunk))
        if outcome.refused:
            del self.entries[operation.request]
        return outcome

    def resume(self, operation: prefix.Resume) -> Outcome:
        if sum(entry.running for entry in self.entries.values()) == MAX_RUNNING:
            raise ValueError(f"this adapter runs at most {MAX_RUNNING} requests at once")
        request = self.entries[operation.request].request
        request.init_next_round_input(self.cache)
        api.lock(request, self.cache)
        if self.prefill(operation.request, operation.chunk):
            return self.outcome(hit_tokens=api.prefix_length(request))
        api.unlock(request, self.cache)
        return self.outcome(refused=True)

    def advance(self, operation: prefix.Advance) -> Outcome:
        entry = self.entries[operation.request]
        if entry.batch is not None:
            return self.outcome(refused=not self.decode(entry, operation.chunk))
        return self.outcome(refused=not self.prefill(operation.request, operation.chunk))

    def extend(self, operation: prefix.Extend) -> Outcome:
        self.entries[operation.request].request.output_ids.extend(operation.tokens)
        return self.advance(prefix.Advance(operation.request))

    def prefill(self, name: str, chunk: int | None) -> bool:
        """The scheduler's budget reserves for output too. Here, whatever fits is admitted."""
        entry, request = self.entries[name], self.entries[name].request
        start, length = api.prefix_length(request), request.seqlen
        end = min(start + (chunk or length), length)
        if self.new_blocks(start, end) > self.free_blocks():
            return False
        if entry.running:
            request.init_next_round_input()
        batch = api.new_batch(request, self.cache, end)
        batch.prepare_for_extend()
        entry.running, entry.batch = True, batch if end == length else None
        self.prefilling[name] = None
        return True

    def decode(self, entry: _Entry, chunk: int | None) -> bool:
        """One decode step for each token, after one check of the memory for them all."""
        (_, start), length = api.row_of(entry.request), entry.request.seqlen
        end = min(start + (chunk or length), length)
        slots = self.new_blocks(start, end) * self.config.block_size
        evict_from_tree_cache(self.cache, slots)
        if self.allocator.available_size() < slots:
            return False
        for _ in range(start, end):
            entry.batch.prepare_for_decode()
        return True

    def commit(self, _operation: prefix.Commit) -> Outcome:
        api.checkpoint([self.entries[name].request for name in self.prefilling], self.cache)
        self.prefilling.clear()
        return self.outcome()

    def release(self, operation: prefix.Release) -> Outcome:
        self.entries[operation.request].request.finished_reason = api.FINISHED
        return self.finish(operation.request, keep=True)

    def abort(self, operation: prefix.Abort) -> Outcome:
        return self.finish(operation.request, keep=False)

    def preempt(self, operation: prefix.Preempt) -> Outcome:
        self.free(operation.request, keep=False)
        self.entries[operation.request].request.reset_for_retract()
        return self.outcome()

    def reset(self, _operation: prefix.Reset) -> Outcome:
        self.cache.reset()
        self.rows.clear()
        self.allocator.clear()
        return self.outcome()

    def free(self, name: str, *, keep: bool) -> None:
        entry = self.entries[name]
        self.prefilling.pop(name, None)
        if entry.running:
            entry.running, entry.batch = False, None
            self.allocator.free_group_begin()
            api.release(entry.request, self.cache, keep=keep)
            self.allocator.free_group_end()

    def finish(self, name: str, *, keep: bool) -> Outcome:
        was_full = not self.free_blocks()
        self.free(name, keep=keep)
        request = weakref.ref(self.entries[name].request)
        lingers = outlives(request, partial(self.entries.pop, name))
        size = footprint(self.cache) if was_full and not self.entries else None
        root = None if self.entries else api.root_of(self.cache)
        stranded = None if root is None else stranded_bytes(root)
        return self.outcome(request_lingers=lingers, footprint=size, stranded_bytes=stranded)

    def new_blocks(self, start: int, end: int) -> int:
        return self.config.blocks_for(end) - self.config.blocks_for(start)

    def free_blocks(self) -> int:
        slots: int = self.allocator.available_size() + self.cache.evictable_size()
        return slots // self.config.block_size

    def outcome(self, **answer: Any) -> Outcome:
        page, slots, tables = self.config.block_size, self.rows.req_to_token.numpy(), {}
        for name, entry in self.entries.items():
            if entry.running:
                row, length = api.row_of(entry.request)
                tables[name] = tuple((slots[row, :length:page] // page).tolist())
        events = api.take_events(self.cache) if self.config.events else ()
        return Outcome(**answer, tables=tables, free_blocks=self.free_blocks(), events=events)


def _try_every_call(setup: Setup) -> None:
    """An API that changed may fail deep inside SGLang. It must do so now, and not as a finding."""
    for block_size in setup.traits.block_sizes[:2]:
        cache = SglangPrefix(prefix.Config(block_size, 8, events=setup.traits.events), setup)
        media = (prefix.Media("image", 0, 1),) if setup.traits.media else ()
        prompt = prefix.Prompt((0, 1, 2), "salt", prefix.Lora("name", 1, "path"), media)
        cache.admit(prefix.Admit("first", prompt, chunk=2))
        cache.commit(prefix.Commit())
        cache.advance(prefix.Advance("first"))
        cache.commit(prefix.Commit())
        cache.extend(prefix.Extend("first", (3,)))
        cache.commit(prefix.Commit())
        cache.preempt(prefix.Preempt("first"))
        cache.resume(prefix.Resume("first"))
        cache.commit(prefix.Commit())
        cache.release(prefix.Release("first"))
        cache.reset(prefix.Reset())


for _setup in api.SETUPS:
    _try_every_call(_setup)

_ADMISSION = "The adapter admits a prefill whenever SGLang counts enough free or evictable pages."
_DECIDES = {
    "prefix.what-fits-is-admitted": _ADMISSION,
    "prefix.pool-is-recovered": _ADMISSION,
    "prefix.refusal-is-harmless": "The adapter refuses before it asks SGLang for any slot.",
    "prefix.idle-reset-succeeds": "The cache cannot refuse a reset, so the adapter reports none.",
}
ADAPTERS = [
    Adapter(
        "prefix",
        partial(SglangPrefix, setup=setup),
        subject=setup.name,
        traits=setup.traits,
        profile=setup.profile,
        version=VERSION,
        decides=_DECIDES,
    )
    for setup in api.SETUPS
]
