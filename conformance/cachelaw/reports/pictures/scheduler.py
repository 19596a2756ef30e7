"""The pool's blocks, as the worker knows them from the plans."""

from collections.abc import Iterator

from cachelaw.reports.pictures import Frame
from cachelaw.reports.pictures.blocks import Holding, Pool
from cachelaw_oracle import History
from cachelaw_spec.scheduler import Arrive, Outcome


def frames(history: History) -> Iterator[Frame]:
    pool = Pool(history.config.block_size)
    tokens: dict[str, tuple[int, ...]] = {}
    holdings: dict[str, Holding] = {}
    for step in history.steps:
        operation, outcome = step.operation, step.observation
        if isinstance(operation, Arrive):
            tokens[operation.request] = operation.prompt.tokens + operation.answer
        if isinstance(outcome, Outcome) and outcome.plan:
            for name in outcome.plan.dropped:
                holdings.pop(name, None)
            for work in outcome.plan.work:
                name = work.request
                old = holdings.get(name) if work.length is None else None
                table, hit = (old.table, old.hit_tokens) if old else ((), work.start)
                known = tokens.get(name, ())[: work.start + work.count]
                holdings[name] = Holding(name, (*table, *work.blocks), known, hit)
        yield pool.frame(holdings.values())
        if isinstance(outcome, Outcome) and outcome.report:
            for name in outcome.report.finished:
                holdings.pop(name, None)
