"""The worker of our small engine: it performs the scheduler's plans on a `KVPool`."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, takewhile

import torch

from cachelaw.adapters.exact_model import ExactModel, Layer, Row, StateRow
from cachelaw_impl.kv import Batch, BatchTables, KVPool
from cachelaw_impl.prefix import MediaItem
from cachelaw_impl.scheduler import Job, Plan, Work
from cachelaw_spec import engine
from cachelaw_spec.kv import Lora, Media, exact

Sampled = dict[Hashable, tuple[int, ...]]


class Worker:
    """Equal layers form a KV group. The groups share the pool's layers, as they do its blocks."""

    def __init__(self, config: engine.Config, layers: Sequence[Layer], device: str) -> None:
        self.model, self.groups = ExactModel(layers), list(dict.fromkeys(layers))
        self.block_size, self.num_blocks = (
            config.block_size,
            max(2, config.num_blocks) * len(self.groups),
        )
        self.pool = self.make_pool(config, device)
        self.tables = [
            BatchTables(config.max_requests, config.num_blocks, config.block_size, device)
            for _ in self.groups
        ]
        self.media: dict[Hashable, Sequence[MediaItem]] = {}
        self.encoded: dict[tuple[str, int], list[int]] = {}
        self.jobs: dict[int, Job] = {}

    def make_pool(self, config: engine.Config, device: str) -> KVPool:
        return KVPool(
            num_layers=max(map(self.model.layers.count, self.groups)),
            num_blocks=self.num_blocks,
            block_size=config.block_size,
            num_heads=1,
            head_size=2,
            dtype=torch.float32,
            device=device,
            host_blocks=config.host_blocks,
        )

    def start(self, jobs: Iterable[Job]) -> None:
        self.jobs |= {job.number: job for job in jobs}

    def finish(self, numbers: Iterable[int]) -> dict[int, bool]:
        """A copy happens only now, as late as it could, and so reads whatever lies there now."""
        ended = [self.jobs.pop(number) for number in [*numbers] if number in self.jobs]
        for job in ended:
            self.pool.transfer(job.transfers)
        return {job.number: True for job in ended}

    def perform(self, plan: Plan) -> Sampled:
        """For each request that samples: its accepted drafts, and one token more."""
        self.update(plan)
        if not plan.work:
            return {}
        names, starts = [work.request for work in plan.work], [work.start for work in plan.work]
        counts = [len(work.tokens) + len(work.drafts) for work in plan.work]
        batches = [tables.step(names, starts, counts) for tables in self.tables]
        tokens, sampled = self.forward(plan.work, batches).argmax(-1).tolist(), Sampled()
        for work, end in zip(plan.work, accumulate(counts), strict=True):
            own = tokens[end - len(work.drafts) - 1 : end]
            agreed = takewhile(lambda pair: pair[0] == pair[1], zip(own, work.drafts, strict=False))
            if work.samples:
                sampled[work.request] = tuple(own[: len([*agreed]) + 1])
        return sampled

    def update(self, plan: Plan) -> None:
        for group, tables in enumerate(self.tables):
            for name in plan.dropped:
                tables.remove(name)
            for work in plan.work:
                blocks = (work.blocks, *work.other_blocks)[group]
                (tables.extend if work.length is None else tables.add)(work.request, blocks)
        for key in plan.evicted:
            self.encoded.pop(key, None)
        for item in (item for work in plan.work for item in work.encode.values()):
            number = exact.media_number(Media(item.identifier, item.offset, item.length))
            output = exact.encode(number, item.length, self.model.weights)
            self.encoded[item.identifier, item.length] = output

    def forward(self, batch: Sequence[Work], groups: Sequence[Batch]) -> torch.Tensor:
        """The logits of every token."""
        symbols = [self.symbols(work) for work in batch]
        adapters = [
            exact.adapter_number(Lora("", 0, work.lora) if work.lora else None)
            for work, own in zip(batch, symbols, strict=True)
            for _ in own
        ]
        flat = [symbol for own in symbols for symbol in own]
        hidden = self.model.embed(flat, groups[0].positions, adapters)
        for number, layer in enumerate(self.model.layers):
            tables, _, slots = groups[self.groups.index(layer)]
            own = zip(batch, symbols, tables.tolist(), strict=True)
            rows = [Row(work.start, len(each), table) for work, each, table in own]
            cache = self.pool.layer(self.model.layers[:number].count(layer))
            if layer.kind == "state":
                hidden = self.model.recur(number, hidden, cache, [*map(self.state_row, rows)])
            else:
                hidden = self.model.attend(number, hidden, cache, rows, slots)
        return self.model.logits(hidden)

    def state_row(self, row: Row) -> StateRow:
        """A state fills the block of the last position that it has consumed."""
        source = row.table[(row.start - 1) // self.block_size] if row.start else None
        target = row.table[(row.start + row.count - 1) // self.block_size]
        return StateRow(row.start, row.count, source, target)

    def symbols(self, work: Work) -> list[int]:
        symbols = [*work.tokens, *work.drafts]
        for item in self.media[work.request]:
            end = min(item.offset + item.length, work.start + len(work.tokens))
            for position in range(max(item.offset, work.start), end):
                output = self.encoded[item.identifier, item.length]
                symbols[position - work.start] = output[position - item.offset]
        return symbols
