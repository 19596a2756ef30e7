"""A Mooncake trace as prompts."""

import sqlite3
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from cachelaw.simulation.lines import TraceFile
from cachelaw.simulation.mooncake import read_requests
from cachelaw.simulation.scratch import scratch_database

TOKENS_PER_ID = 512
MAX_PROMPT_TOKENS = 2**24
_OWN_TOKENS = 2**30
"""An id below this is its own token. Others are numbered from here."""


class Prompt(NamedTuple):
    """Each unit stands for a run of equal tokens. The last run is cut to `length`."""

    units: NDArray[np.int32]
    tokens_per_unit: int
    length: int

    def tokens(self) -> NDArray[np.int32]:
        return self.units.repeat(self.tokens_per_unit)[: self.length]


class _Request(msgspec.Struct):
    input_length: Annotated[int, msgspec.Meta(ge=1, le=MAX_PROMPT_TOKENS)]
    hash_ids: list[int | str]


def read_log(file: TraceFile) -> Iterator[Prompt]:
    """Each hash id stands for 512 times a token that no other id has."""
    with scratch_database("CREATE TABLE ids (id UNIQUE)") as ids:
        for number, request in read_requests(file, file, _Request):
            length, needed = request.input_length, -(-request.input_length // TOKENS_PER_ID)
            if needed != len(request.hash_ids):
                raise file.error(
                    number,
                    f"an input_length of {length} takes {needed} hash_ids of {TOKENS_PER_ID} "
                    f"tokens, and there are {len(request.hash_ids)}",
                )
            units = [_token(ids, each) for each in request.hash_ids]
            yield Prompt(np.array(units, np.int32), TOKENS_PER_ID, length)


def read_prompts(file: TraceFile) -> Iterator[NDArray[np.int32]]:
    return (prompt.tokens() for prompt in read_log(file))


def _token(ids: sqlite3.Connection, name: int | str) -> int:
    if isinstance(name, int) and 0 <= name < _OWN_TOKENS:
        return name
    key = (ascii(name),)
    known = ids.execute("SELECT rowid FROM ids WHERE id = ?", key).fetchone()
    number = known[0] if known else ids.execute("INSERT INTO ids VALUES (?)", key).lastrowid
    return _OWN_TOKENS + int(number or 0)
