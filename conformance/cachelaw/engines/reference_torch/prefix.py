"""The `prefix` contract on `PrefixCache`, `BatchTables` and `KVPool` together.

A stand-in for the model writes each position's `stamp` into every layer of every group, and reads
them all back.
"""

from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import version
from itertools import product
from typing import Any

import torch

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.devices import asked_device
from cachelaw.engines.reference.prefix import HYBRID_TRAITS, TRAITS, ReferencePrefix
from cachelaw_impl.kv import BatchTables, KVPool
from cachelaw_impl.prefix import Transfer
from cachelaw_spec import prefix
from cachelaw_spec.prefix import Outcome, Prompt, prefix_of, stamp

LAYERS, MAX_REQUESTS = 2, 256
DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn)


class ReferenceTensors(ReferencePrefix):
    def __init__(self, config: prefix.Config) -> None:
        super().__init__(config, publish="commit")
        self.device = asked_device()
        self.dtype = DTYPES[(config.num_blocks + config.block_size) % len(DTYPES)]
        self.pool = KVPool(
            num_layers=LAYERS,
            num_blocks=config.num_blocks,
            block_size=config.block_size,
            num_heads=1,
            head_size=4 // self.dtype.itemsize,
            dtype=self.dtype,
            device=self.device,
            host_blocks=config.host_blocks,
        )
        self.block_size = config.block_size
        self.tables = [
            BatchTables(MAX_REQUESTS, config.num_blocks, config.block_size, self.device)
            for _ in self.groups
        ]
        self.sent: dict[str, int] = {}  # How many blocks of each table.
        self.contents: dict[str, Prompt] = {}
        self.scheduled: dict[str, int] = {}
        self.batch: dict[str, tuple[int, tuple[int, ...]]] = {}  # First position, and drafts.

    def admit(self, operation: prefix.Admit) -> Outcome:
        self.contents[operation.request] = operation.prompt
        outcome = super().admit(operation)
        return self.plan(operation.request, outcome, outcome.hit_tokens, operation.chunk)

    def resume(self, operation: prefix.Resume) -> Outcome:
        outcome = super().resume(operation)
        return self.plan(operation.request, outcome, outcome.hit_tokens, operation.chunk)

    def advance(self, operation: prefix.Advance) -> Outcome:
        name = operation.request
        return self.plan(name, super().advance(operation), self.scheduled[name], operation.chunk)

    def extend(self, operation: prefix.Extend) -> Outcome:
        name, content = operation.request, self.contents[operation.request]
        self.contents[name] = replace(content, tokens=content.tokens + operation.tokens)
        outcome = super().extend(operation)
        return self.plan(name, outcome, self.scheduled[name], None, operation.drafts)

    def commit(self, operation: prefix.Commit) -> Outcome:
        batch = {name: work for name, work in self.batch.items() if name in self.running}
        self.batch = {}
        read_back = self.forward(batch) if batch else {}
        return replace(super().commit(operation), read_back=read_back)

    def plan(
        self,
        name: str,
        outcome: Outcome,
        start: int,
        chunk: int | None,
        drafts: tuple[int, ...] = (),
    ) -> Outcome:
        if not outcome.refused:
            length = len(self.contents[name].tokens)
            self.scheduled[name] = min(start + (chunk or length), length)
            self.batch[name] = (start, drafts)
        return outcome

    def forward(self, batch: dict[str, tuple[int, tuple[int, ...]]]) -> dict[str, tuple[int, ...]]:
        stamps, counts = [], []
        for name, (start, drafts) in batch.items():
            text = replace(self.contents[name], tokens=self.contents[name].tokens + drafts)
            ends = range(start + 1, self.scheduled[name] + len(drafts) + 1)
            stamps += [stamp(prefix_of(text, end)) for end in ends]
            counts.append(len(ends))
        starts = [start for start, _ in batch.values()]
        steps = [tables.step(list(batch), starts, counts) for tables in self.tables]
        words = torch.tensor(stamps, device=self.device).int()[:, None, None]
        found, held = [], []
        for group, layer in product(self.groups, range(LAYERS)):
            first = 2 * (group * LAYERS + layer)
            masks = (first, first + 1)  # So that mixing up groups, layers or halves shows.
            rows = ((words ^ mask).view(self.dtype) for mask in masks)
            self.pool.write(layer, steps[group].slots, *rows)
            for half, mask in zip(self.pool.gather(layer, steps[group].tables), masks, strict=True):
                found.append((half.view(torch.int32).flatten(1) ^ mask).long() & 0xFFFFFFFF)
                held.append(self.in_window(batch, group, found[-1].shape[1]))
        agree = ((torch.stack(found) == found[0]) | ~torch.stack(held)).all(0)
        agreed = torch.where(agree, found[0], -1).tolist()
        return {
            name: tuple(row[: self.scheduled[name]])
            for name, row in zip(batch, agreed, strict=True)
        }

    def in_window(self, names: Iterable[str], group: int, width: int) -> torch.Tensor:
        """Which positions of each request the group holds. The others' entries are stale."""
        gaps = [self.table(name, group).count(None) * self.block_size for name in names]
        return (torch.arange(width) >= torch.tensor(gaps)[:, None]).to(self.device)

    def transfers(self) -> list[Transfer]:
        self.pool.transfer(transfers := super().transfers())
        return transfers

    def outcome(self, **answer: Any) -> Outcome:
        outcome = super().outcome(**answer)
        for group, tables in enumerate(self.tables):
            for name in self.sent.keys() - outcome.tables.keys():
                tables.remove(name)
            for name in outcome.tables:
                table = self.cache.block_table(name, group)
                if name in self.sent:
                    tables.extend(name, table[self.sent[name] :])
                else:
                    tables.add(name, table)
        self.sent = {name: len(table) for name, table in outcome.tables.items()}
        return outcome


ADAPTERS = [
    Adapter(
        "prefix",
        ReferenceTensors,
        subject="tensors",
        traits=replace(
            TRAITS,
            layouts=("F", "F", "F", "FS", "SF", "S"),
            max_lookahead=HYBRID_TRAITS.max_lookahead,
            reads_back=True,
            prompt_visible_at="commit",
            decoded_visible_at="commit",
            caller_ensures_written=False,
        ),
        version=version("cachelaw"),
    )
]
