"""A small inference engine: paged KV, a prefix cache, preemption, and a toy transformer.

    python examples/small_engine/small_engine.py

It knows nothing of cachelaw, and has no reset and no abort. A step is all prefills or all decodes,
a prompt is never cut into chunks, and the worker keeps nothing between steps but the KV.
"""

from collections import OrderedDict, deque
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import nn


@dataclass(eq=False)
class Request:
    name: str
    tokens: list[int]
    """The prompt, and then the answer so far."""
    max_length: int
    stop: int | None = None
    table: list[int] = field(default_factory=list)
    computed: int = 0
    """How many of its tokens have KV."""
    cached_tokens: int | None = None
    """The hit that it first started with."""

    @property
    def finished(self) -> bool:
        return len(self.tokens) == self.max_length or self.tokens[-1] == self.stop


class BlockPool:
    """A full block is cached under all the tokens up to its end, until it is given out again."""

    def __init__(self, num_blocks: int, block_size: int) -> None:
        self.block_size = block_size
        self.holders = [0] * num_blocks
        self.free = OrderedDict.fromkeys(range(num_blocks))  # The longest unused is first.
        self.cached: dict[tuple[int, ...], int] = {}
        self.keys: dict[int, tuple[int, ...]] = {}

    def look_up(self, tokens: list[int]) -> list[int]:
        """The cached blocks at the start of a text. Its last token is always left to compute."""
        hit = []
        for end in range(self.block_size, len(tokens), self.block_size):
            block = self.cached.get(tuple(tokens[:end]))
            if block is None:
                break
            hit.append(block)
        return hit

    def admit(self, request: Request) -> bool:
        """Give a request its hit, and blocks for the rest. False if there is no room."""
        hit = self.look_up(request.tokens)
        revived = sum(block in self.free for block in hit)
        if self.blocks_for(request) - len(hit) > len(self.free) - revived:
            return False
        for block in hit:
            self.hold(block)
        request.table, request.computed = hit, len(hit) * self.block_size
        return self.grow(request)

    def grow(self, request: Request) -> bool:
        """Give a request a slot for each of its tokens. False if there is no room."""
        missing = self.blocks_for(request) - len(request.table)
        if missing > len(self.free):
            return False
        for _ in range(missing):
            block = next(iter(self.free))
            if block in self.keys:
                del self.cached[self.keys.pop(block)]
            self.hold(block)
            request.table.append(block)
        return True

    def publish(self, request: Request) -> None:
        """Offer the blocks whose KV is complete. Of two with the same text, the first stays."""
        for index in range(request.computed // self.block_size):
            key = tuple(request.tokens[: (index + 1) * self.block_size])
            if key not in self.cached:
                self.cached[key] = request.table[index]
                self.keys[request.table[index]] = key

    def release(self, request: Request) -> None:
        """The deepest blocks are freed first, so that they are evicted first."""
        for block in reversed(request.table):
            self.holders[block] -= 1
            if not self.holders[block]:
                self.free[block] = None
        request.table, request.computed = [], 0

    def hold(self, block: int) -> None:
        self.free.pop(block, None)
        self.holders[block] += 1

    def blocks_for(self, request: Request) -> int:
        return -(-len(request.tokens) // self.block_size)


class Job(NamedTuple):
    """One request's share of a step: all that the worker is told of it."""

    name: str
    start: int
    tokens: list[int]
    table: list[int]


class Result(NamedTuple):
    name: str
    token: int
    finished: bool
    cached_tokens: int | None


class Scheduler:
    """Starts waiting requests if any fit, and otherwise decodes one token for each that runs."""

    def __init__(self, num_blocks: int, block_size: int, max_requests: int) -> None:
        self.pool = BlockPool(num_blocks, block_size)
        self.max_requests, self.max_length = max_requests, num_blocks * block_size
        self.waiting: deque[Request] = deque()
        self.running: dict[str, Request] = {}

    @property
    def has_work(self) -> bool:
        return bool(self.waiting or self.running)

    def add(self, name: str, prompt: list[int], max_tokens: int, stop: int | None = None) -> None:
        if len(prompt) + max_tokens > self.max_length:
            raise ValueError(f"a request has at most {self.max_length} tokens")
        self.waiting.append(Request(name, list(prompt), len(prompt) + max_tokens, stop))

    def schedule(self) -> list[Job]:
        return [
            Job(each.name, each.computed, each.tokens[each.computed :], list(each.table))
            for each in self.prefills() or self.decodes()
        ]

    def prefills(self) -> list[Request]:
        started: list[Request] = []
        tokens_left = self.max_length
        while self.waiting and len(self.running) < self.max_requests:
            request = self.waiting[0]
            if len(request.tokens) > tokens_left or not self.pool.admit(request):
                break
            if request.cached_tokens is None:
                request.cached_tokens = request.computed
            tokens_left -= len(request.tokens) - request.computed
            self.running[request.name] = self.waiting.popleft()
            started.append(request)
        return started

    def decodes(self) -> list[Request]:
        """The youngest requests give way, and start again later from whatever is still cached."""
        queue, served = deque(self.running.values()), []
        while queue:
            if self.pool.grow(queue[0]):
                served.append(queue.popleft())
            else:
                victim = self.running.pop(queue.pop().name)
                self.pool.release(victim)
                self.waiting.appendleft(victim)
        return served

    def update(self, sampled: dict[str, int]) -> list[Result]:
        results = []
        for name, token in sampled.items():
            request = self.running[name]
            request.computed = len(request.tokens)
            self.pool.publish(request)
            request.tokens.append(token)
            if request.finished:
                self.pool.release(self.running.pop(name))
            results.append(Result(name, token, request.finished, request.cached_tokens))
        return results


class Batch(NamedTuple):
    """A step's jobs, with their tokens side by side."""

    jobs: list[Job]
    tokens: torch.Tensor
    positions: torch.Tensor
    slots: torch.Tensor


class Attention(nn.Module):
    """One head, over a cache of [key or value, block, offset, width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, hidden: torch.Tensor, batch: Batch, cache: torch.Tensor) -> torch.Tensor:
        queries, keys, values = self.project(hidden).chunk(3, dim=-1)
        cache.flatten(1, 2)[:, batch.slots] = torch.stack([keys, values])
        outputs = []
        counts = [len(job.tokens) for job in batch.jobs]
        for job, query in zip(batch.jobs, queries.split(counts), strict=True):
            end = job.start + len(job.tokens)
            keys, values = cache[:, job.table].flatten(1, 2)[:, :end]
            seen = torch.arange(end) <= torch.arange(job.start, end)[:, None]
            outputs.append(nn.functional.scaled_dot_product_attention(query, keys, values, seen))
        return self.output(torch.cat(outputs))


class Transformer(nn.Module):
    """Its weights are random, so it talks nonsense."""

    num_layers, width = 2, 16

    def __init__(self, vocabulary: int = 256, max_length: int = 1024) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, self.width)
        self.positions = nn.Embedding(max_length, self.width)
        self.layers = nn.ModuleList(Attention(self.width) for _ in range(self.num_layers))
        self.norm = nn.LayerNorm(self.width)
        self.head = nn.Linear(self.width, vocabulary)

    def forward(self, batch: Batch, caches: torch.Tensor) -> torch.Tensor:
        """The logits of every token."""
        hidden = self.tokens(batch.tokens) + self.positions(batch.positions)
        for layer, cache in zip(self.layers, caches, strict=True):
            hidden = hidden + layer(self.norm(hidden), batch, cache)
        return self.head(self.norm(hidden))


class Worker:
    def __init__(self, model: nn.Module, num_blocks: int, block_size: int) -> None:
        self.model, self.block_size = model, block_size
        self.caches = torch.zeros(model.num_layers, 2, num_blocks, block_size, model.width)

    def prepare(self, jobs: list[Job]) -> Batch:
        tokens, positions, slots = [], [], []
        for job in jobs:
            for position, token in enumerate(job.tokens, job.start):
                index, offset = divmod(position, self.block_size)
                tokens.append(token)
                positions.append(position)
                slots.append(job.table[index] * self.block_size + offset)
        return Batch(jobs, *torch.tensor([tokens, positions, slots]))

    @torch.no_grad()
    def run(self, jobs: list[Job]) -> dict[str, int]:
        """The next token of each request, greedily."""
        tokens = self.model(self.prepare(jobs), self.caches).argmax(dim=-1).tolist()
        ends = accumulate(len(job.tokens) for job in jobs)
        return {job.name: tokens[end - 1] for job, end in zip(jobs, ends, strict=True)}


class Engine:
    def __init__(
        self, model: nn.Module, num_blocks: int = 16, block_size: int = 4, max_requests: int = 4
    ) -> None:
        self.scheduler = Scheduler(num_blocks, block_size, max_requests)
        self.worker = Worker(model, num_blocks, block_size)

    def step(self) -> list[Result]:
        jobs = self.scheduler.schedule()
        return self.scheduler.update(self.worker.run(jobs)) if jobs else []

    def generate(self, prompts: list[list[int]], max_tokens: int) -> list[list[int]]:
        answers: dict[str, list[int]] = {str(number): [] for number in range(len(prompts))}
        for name, prompt in zip(answers, prompts, strict=True):
            self.scheduler.add(name, prompt, max_tokens)
        while self.scheduler.has_work:
            for result in self.step():
                answers[result.name].append(result.token)
        return list(answers.values())


if __name__ == "__main__":
    torch.manual_seed(0)
    system = list(range(10, 30))
    for answer in Engine(Transformer()).generate([[*system, n] for n in range(5)], max_tokens=8):
        print(answer)
