"""The prompts of a trace, kept on disk to be replayed many times, and what they have in common.

Every block of every prompt has a name, a 64-bit hash of all the tokens up to its end. The table
`stretches` holds each name once, in rows of consecutive blocks that the same request used last. A
new prompt takes its known blocks out of those rows and puts all its blocks in one. So it costs a
few rows however long it is, and it learns which earlier requests it reuses.
"""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from cachelaw.simulation.prompts import Prompt
from cachelaw.simulation.scratch import scratch_database

_TABLES = """
CREATE TABLE prompts (request INTEGER PRIMARY KEY, length, tokens_per_unit, salt, units);
CREATE TABLE stretches (first INTEGER PRIMARY KEY, request, names);
CREATE TABLE reuses (request, later, blocks, PRIMARY KEY (request, later)) WITHOUT ROWID;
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
        units, tokens_per_unit, length, salt = prompt
        row = (self.requests, length, tokens_per_unit, salt, units.tobytes())
        self._database.execute("INSERT INTO prompts VALUES (?, ?, ?, ?, ?)", row)
        names = self._names(prompt)
        known, most = 0, (length - 1) // self.block_size  # The last token is always computed.
        while known < len(names) and (found := self._take_over(names[known:])):
            earlier, count = found
            if (hit := min(count, most - known)) > 0:
                reuse = (earlier, self.requests, hit)
                self._database.execute("INSERT INTO reuses VALUES (?, ?, ?)", reuse)
                self.ceiling += hit * self.block_size
            known += count
        self._keep(names, self.requests)
        self.requests += 1
        self.prompt_tokens += length
        self.longest_prompt = max(self.longest_prompt, length)

    def prompts(self) -> Iterator[Prompt]:
        rows = self._database.execute("SELECT * FROM prompts ORDER BY request")
        for _, length, tokens_per_unit, salt, units in rows:
            yield Prompt(np.frombuffer(units, np.int32), tokens_per_unit, length, salt)

    def reuses(self, request: int) -> dict[int, int]:
        """Each later request that is the next to use some of this one's blocks, and how many."""
        query = "SELECT later, blocks FROM reuses WHERE request = ?"
        return dict(self._database.execute(query, (request,)))

    def _names(self, prompt: Prompt) -> NDArray[np.int64]:
        count, size = prompt.length // self.block_size, self.block_size
        blocks = prompt.tokens()[: count * size].astype(np.uint64).reshape(count, size)
        salt = np.frombuffer(hashlib.sha256(ascii(prompt.salt).encode()).digest()[:8], np.uint64)
        places = _mixed(np.arange(count, dtype=np.uint64) + salt)
        return _mixed(blocks @ self._weights + places).cumsum().view(np.int64)

    def _take_over(self, names: NDArray[np.int64]) -> tuple[int, int] | None:
        """Take blocks from the stretch that begins as these do. Says whose, and how many."""
        key = (names.item(0),)
        row = self._database.execute("SELECT * FROM stretches WHERE first = ?", key).fetchone()
        if row is None:
            return None
        request, stretch = row[1], np.frombuffer(row[2], np.int64)
        count = int(np.count_nonzero(stretch[: len(names)] == names[: len(stretch)]))
        self._database.execute("DELETE FROM stretches WHERE first = ?", key)
        self._keep(stretch[count:], request)
        return request, count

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
