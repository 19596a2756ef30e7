"""The smallest engine with a cache, serving the exact model. It is its own adapter."""

from collections import deque

import torch

from cachelaw import Adapter
from cachelaw.adapters.exact_model import ExactModel, Row
from cachelaw_spec import engine
from cachelaw_spec.engine import Outcome, Output


class Engine:
    """Serves one request at a time, and reuses what it can of the last one's KV."""

    def __init__(self, config: engine.Config) -> None:
        self.model = ExactModel()
        self.kv = torch.zeros(config.num_blocks, config.block_size)
        self.table = range(config.num_blocks)
        self.computed: list[int] = []
        self.queue: deque[tuple[engine.Send, list[int]]] = deque()

    def send(self, request: engine.Send) -> Outcome:
        self.queue.append((request, list(request.prompt.tokens)))
        return Outcome()

    def step(self, _step: engine.Step) -> Outcome:
        if not self.queue:
            return Outcome(idle=True)
        request, text = self.queue[0]
        hit = max(n for n in range(len(text)) if self.computed[:n] == text[:n])

        hidden = self.model.embed(text[hit:], range(hit, len(text)))
        hidden = self.model.attend(0, hidden, self.kv, [Row(hit, len(text) - hit, self.table)])
        token = int(self.model.logits(hidden)[-1].argmax())

        self.computed = text.copy()
        text.append(token)
        finished = len(text) == len(request.prompt.tokens) + request.max_tokens
        if finished:
            self.queue.popleft()
        output = Output(request.request, (token,), finished)
        return Outcome(outputs=(output,), reads=self.model.take_reads())


adapter = Adapter("engine", Engine)
