"""Logs such as Mooncake's and Bailian's, where an id stands for each run of a prompt's tokens."""

import sqlite3
from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from cachelaw.simulation.lines import TraceFile
from cachelaw.simulation.records import Record, convert

MOONCAKE_TOKENS_PER_ID = 512
MAX_PROMPT_TOKENS = 2**24
_OWN_TOKENS = 2**30
"""An id below this is its own token. Others are numbered from here."""


class _Request(msgspec.Struct):
    hash_ids: list[int | str]
    input_length: Annotated[int, msgspec.Meta(ge=1, le=MAX_PROMPT_TOKENS)] | None = None


class HashIds:
    """Gives each id a token that no other id has."""

    TABLES = "CREATE TABLE ids (id UNIQUE)"
    HEAD = 200
    """How many records the tokens of an id are worked out from."""

    def __init__(
        self,
        file: TraceFile,
        database: sqlite3.Connection,
        head: Sequence[Record],
        tokens_per_id: int | None,
    ) -> None:
        self._file, self._database, self._given = file, database, tokens_per_id is not None
        self.tokens_per_id = tokens_per_id or self._fitting(head)

    def read(self, record: Record) -> tuple[NDArray[np.int32], int]:
        """A token for each id, and the length of the prompt."""
        (ids, length), size = self._request(record), self.tokens_per_id
        needed = -(-length // size)
        tokens = [each if _is_own_token(each) else self._numbered(ascii(each)) for each in ids]
        if self._given and len(ids) == length // size < needed:
            tokens.append(self._numbered(None))  # The log names only whole runs.
        if len(tokens) != needed:
            raise self._file.error(
                record.line,
                f"an input_length of {length} takes {needed} hash_ids of {size} tokens, and there "
                f"are {len(ids)}; --tokens-per-id says how many tokens an id stands for",
            )
        return np.array(tokens, np.int32), length

    def _request(self, record: Record) -> tuple[list[int | str], int]:
        request = convert(self._file, record, _Request, "a Mooncake request")
        if request.input_length is None and not self._given:
            raise self._file.error(record.line, "without `input_length`, give --tokens-per-id")
        length = request.input_length or len(request.hash_ids) * self.tokens_per_id
        if not 1 <= length <= MAX_PROMPT_TOKENS:
            problem = f"a prompt has from 1 to {MAX_PROMPT_TOKENS:,} tokens, not {length:,}"
            raise self._file.error(record.line, problem)
        return request.hash_ids, length

    def _fitting(self, head: Sequence[Record]) -> int:
        """The tokens of an id that the lengths leave possible. `read` refuses a record at odds."""
        sizes = range(1, MAX_PROMPT_TOKENS + 1)
        for ids, length in map(self._request, head):
            least = -(-length // max(len(ids), 1))
            beyond = -(-length // (len(ids) - 1)) if len(ids) > 1 else sizes.stop
            sizes = range(max(least, sizes.start), min(beyond, sizes.stop)) or sizes
        if MOONCAKE_TOKENS_PER_ID in sizes or MAX_PROMPT_TOKENS in sizes:
            return MOONCAKE_TOKENS_PER_ID
        likely = [2**power for power in range(24) if 2**power in sizes] or sizes
        if len(likely) > 1:
            problem = (
                f"an id could stand for {sizes[0]} to {sizes[-1]} tokens; give --tokens-per-id"
            )
            raise self._file.error(head[0].line, problem)
        return likely[0]

    def _numbered(self, name: str | None) -> int:
        """None is like no other name, nor like itself."""
        run = self._database.execute
        known = run("SELECT rowid FROM ids WHERE id = ?", (name,)).fetchone()
        number = known[0] if known else run("INSERT INTO ids VALUES (?)", (name,)).lastrowid
        return _OWN_TOKENS + int(number or 0)


def _is_own_token(name: int | str) -> bool:
    return isinstance(name, int) and 0 <= name < _OWN_TOKENS
