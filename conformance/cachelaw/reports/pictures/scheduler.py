"""The pool's blocks, as the worker knows them from the plans."""

from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import Any

from cachelaw.reports.pictures import Frame
from cachelaw.reports.pictures.blocks import Holding, Pool
from cachelaw_oracle import History
from cachelaw_spec.scheduler import Arrive, Outcome


def frames(history: History) -> Iterator[Frame]:
    pool, groups = Pool(history.config.block_size), history.config.groups
    tokens: dict[str, tuple[int, ...]] = {}
    holdings: dict[str, list[Holding]] = {}
    for step in history.steps:
        operation, outcome = step.operation, step.observation
        if isinstance(operation, Arrive):
            tokens[operation.request] = operation.prompt.tokens + operation.answer
        if isinstance(outcome, Outcome) and outcome.plan:
            for name in outcome.plan.dropped:
                holdings.pop(name, None)
            for work in outcome.plan.work:
                name = work.request
                known = tokens.get(name, ())[: work.start + work.count]
                if work.starts or name not in holdings:
                    holdings[name] = [Holding(name, (), (), work.start) for _ in groups]
                new = zip_longest(holdings[name], (work.blocks, *work.other_blocks), fillvalue=())
                holdings[name] = [
                    _grown(old, blocks, known, group.blocks_behind(work.start))
                    for group, (old, blocks) in zip(groups, new, strict=False)
                ]
        yield pool.frame(chain.from_iterable(holdings.values()))
        if isinstance(outcome, Outcome) and outcome.report:
            for name in outcome.report.finished:
                holdings.pop(name, None)


def _grown(old: Any, blocks: Any, tokens: tuple[int, ...], behind: int) -> Holding:
    """The worker's table keeps the blocks behind a window, which the request no longer holds."""
    table = [None if index < behind else b for index, b in enumerate((*old.table, *blocks))]
    return Holding(old.request, table, tokens, old.hit_tokens)
