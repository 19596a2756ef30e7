"""The pool's blocks."""

from collections.abc import Iterator

from cachelaw.reports.pictures import Frame
from cachelaw.reports.pictures.blocks import Holding, Pool
from cachelaw_oracle import History
from cachelaw_spec.prefix import Admit, Extend, Outcome, Reset, Resume


def frames(history: History) -> Iterator[Frame]:
    pool = Pool(history.config.block_size)
    tokens: dict[str, tuple[int, ...]] = {}
    hits: dict[str, int] = {}
    for step in history.steps:
        operation, outcome = step.operation, step.observation
        if not isinstance(outcome, Outcome):
            yield {}
            continue
        match operation:
            case Admit(name, prompt):
                tokens[name], hits[name] = prompt.tokens, outcome.hit_tokens
            case Resume(name, tokens=turn):
                tokens[name], hits[name] = tokens.get(name, ()) + turn, outcome.hit_tokens
            case Extend(name, decoded):
                tokens[name] += decoded
            case Reset() if not outcome.refused:
                pool.forget()
        reported = (outcome.tables, *outcome.other_tables)
        yield pool.frame(
            Holding(name, table, tokens.get(name, ()), hits.get(name, 0), group)
            for group, tables in zip(history.config.kv_groups, reported, strict=False)
            for name, table in sorted(tables.items())
        )
