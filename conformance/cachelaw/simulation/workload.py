"""The prompts of a trace, kept on disk to be replayed many times, and what they have in common.

Every block of every prompt has a name, a 64-bit hash of all the tokens up to its end. The table
`stretches` holds each name once, in rows of consecutive blocks that the same request used last. A
new prompt takes its known blocks out of those rows and puts all its blocks in one. So it costs a
few rows however long it is, and it learns which earlier requests it reuses.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from cachelaw.simulation.prompts import Prompt
from cachelaw.simulation.scratch import scratch_database

_TABLES = """
CREATE TABLE prompts (request INTEGER PRIMARY KEY, length, tokens_per_unit, units);
CREATE TABLE stretches (first INTEGER PRIMARY KEY, request, names);
"""


class Workload:
    """Requests are numbered from 0."""

    def __init__(self, database: sqlite3.Connection, block_size: int) -> None:
        self._database, self.block_size = database, block_size
        self._weights = _mixed(np.arange(1, block_size + 1, dtype=np.uint64)) | np.uint64(1)
        self.requests = self.prompt_tokens = self.longest_prompt = 0
        self.ceiling = 0
        """The hit tokens of a pool that never evicts."""

    def add(self, prompt: Prompt) -> None:
        row = (self.requests, prompt.length, prompt.tokens_per_unit, prompt.units.tobytes())
        self._database.execute("INSERT INTO prompts VALUES (?, ?, ?, ?)", row)
        names = self._names(prompt.tokens())
        known = 0
        while known < len(names) and (count := self._take_over(names[known:])):
            known += count
        self._keep(names, self.requests)
        # The last token is always computed.
        self.ceiling += min(known, (prompt.length - 1) // self.block_size) * self.block_size
        self.requests += 1
        self.prompt_tokens += prompt.length
        self.longest_prompt = max(self.longest_prompt, prompt.length)

    def prompts(self) -> Iterator[Prompt]:
        rows = self._database.execute("SELECT * FROM prompts ORDER BY request")
        for _, length, tokens_per_unit, units in rows:
            yield Prompt(np.frombuffer(units, np.int32), tokens_per_unit, length)

    def _names(self, tokens: NDArray[np.int32]) -> NDArray[np.int64]:
        count, size = len(tokens) // self.block_size, self.block_size
        blocks = tokens[: count * size].astype(np.uint64).reshape(count, size) @ self._weights
        placed = _mixed(blocks + _mixed(np.arange(1, count + 1, dtype=np.uint64) << np.uint64(32)))
        return placed.cumsum().view(np.int64)

    def _take_over(self, names: NDArray[np.int64]) -> int:
        """Take the first of these blocks from the stretch that begins with them. Says how many."""
        key = (names.item(0),)
        row = self._database.execute("SELECT * FROM stretches WHERE first = ?", key).fetchone()
        if row is None:
            return 0
        request, stretch = row[1], np.frombuffer(row[2], np.int64)
        count = int(np.count_nonzero(stretch[: len(names)] == names[: len(stretch)]))
        self._database.execute("DELETE FROM stretches WHERE first = ?", key)
        self._keep(stretch[count:], request)
        return count

    def _keep(self, names: NDArray[np.int64], request: int) -> None:
        if len(names):
            row = (names.item(0), request, names.tobytes())
            self._database.execute("INSERT INTO stretches VALUES (?, ?, ?)", row)


@contextmanager
def empty_workload(block_size: int) -> Iterator[Workload]:
    with scratch_database(_TABLES) as database:
        yield Workload(database, block_size)


def _mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The last step of SplitMix64, after which each bit depends on all."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values
