"""The small engine under the `engine` contract: all of it runs, with another model."""

import torch
from small_engine import Engine

from cachelaw import Adapter
from cachelaw.adapters.exact_model import ExactModel, Layer, Row
from cachelaw_spec.engine import Outcome, Output, Traits

LAYERS = (Layer(), Layer())


class Model(torch.nn.Module):
    """The exact model, with the interface of the engine's own."""

    num_layers, width = len(LAYERS), 2

    def __init__(self):
        super().__init__()
        self.exact = ExactModel(LAYERS)

    def forward(self, batch, caches):
        rows = [Row(job.start, len(job.tokens), job.table) for job in batch.jobs]
        hidden = self.exact.embed(batch.tokens, batch.positions)
        for layer, (keys, values) in enumerate(caches):
            hidden = self.exact.attend(layer, hidden, [keys, values], rows, batch.slots)
        return self.exact.logits(hidden)


class Whole:
    def __init__(self, config):
        self.model = Model()
        self.engine = Engine(self.model, config.num_blocks, config.block_size, config.max_requests)

    def send(self, send):
        self.engine.scheduler.add(send.request, send.prompt.tokens, send.max_tokens, send.stop)
        return Outcome()

    def step(self, _step):
        scheduler = self.engine.scheduler
        if not scheduler.has_work:
            return Outcome(idle=True, held={"blocks": sum(map(bool, scheduler.pool.holders))})
        results = self.engine.step()
        return Outcome(
            outputs=tuple(Output(r.name, (r.token,), r.finished, r.cached_tokens) for r in results),
            reads=self.model.exact.take_reads(),
            progress={name: request.computed for name, request in scheduler.running.items()},
        )


TRAITS = Traits(layers=LAYERS, stops=True, cached_tokens=True, reuses=True, counts_memory=True)
adapter = Adapter("engine", Whole, traits=TRAITS, engine="small_engine")
