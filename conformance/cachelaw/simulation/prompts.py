"""A log of requests as prompts. Each record is read by the fields that it has."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from cachelaw.errors import InputError
from cachelaw.simulation.chats import Layout, Message, Tokenizer, turns_of
from cachelaw.simulation.hash_ids import MAX_PROMPT_TOKENS, HashIds
from cachelaw.simulation.lines import MARKS, TraceFile
from cachelaw.simulation.records import Record, convert, read_records
from cachelaw.simulation.scratch import scratch_database

TOKEN_FIELDS = ("prompt_token_ids", "input_ids", "token_ids", "tokens", "prompt_tokens", "prompt")
_TokenIds = list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]]
_NEEDED = "a request needs `hash_ids`, token ids, a `prompt`, `messages` or `conversations`"
_ONLY_LENGTHS = f"it has lengths but no prefixes, so nothing says what could be reused; {_NEEDED}"


class Prompt(NamedTuple):
    """Each unit stands for a run of equal tokens. The last run is cut to `length`."""

    units: NDArray[np.int32]
    tokens_per_unit: int
    length: int
    salt: str | None = None
    """Prompts share only if this is equal."""

    def tokens(self) -> NDArray[np.int32]:
        return self.units.repeat(self.tokens_per_unit)[: self.length]


class _Text(msgspec.Struct):
    messages: list[Message] | None = None
    conversations: list[Message] | None = None
    conversation: list[Message] | None = None
    input: str | list[Message] | None = None
    prompt: str | list[str] | None = None
    tools: Any = None
    system: Any = None
    instructions: Any = None


class Log:
    """Iterating gives the prompts. After that, `notes` says how they were read."""

    def __init__(
        self, file: TraceFile, tokenizer: str | None = None, tokens_per_id: int | None = None
    ) -> None:
        self._file, self._tokenizer, self._layout = file, Tokenizer(tokenizer), Layout()
        self._tokens_per_id = tokens_per_id
        self._shapes: dict[str, None] = {}

    @property
    def notes(self) -> list[str]:
        notes = [f"Read as {'; '.join(self._shapes)}."]
        if count := self._layout.media_parts:
            notes.append(f"{count:,} images, sounds or files count as a few tokens each.")
        return notes

    def __iter__(self) -> Iterator[Prompt]:
        file = self._file
        if not re.match(rf"[\s{MARKS}]*([\[{{]|$)", file.head):
            number, text = next(iter(file))
            lengths = re.search("tokens|length", text, re.IGNORECASE)
            raise file.error(number, _ONLY_LENGTHS if lengths else f"it is not JSON; {_NEEDED}")
        records = read_records(file)
        head = list(islice(records, 1))
        if head and _has_hash_ids(head[0].value):
            yield from self._of_hash_ids([*head, *islice(records, HashIds.HEAD - 1)], records)
            return
        if self._tokens_per_id and head:
            raise InputError(f"--tokens-per-id is for `hash_ids`, and {file.name} has none")
        for record in chain(head, records):
            try:
                yield from self._of_request(record)
            except RecursionError:
                raise file.error(record.line, "it is nested too deeply") from None

    def _of_hash_ids(self, head: list[Record], rest: Iterable[Record]) -> Iterator[Prompt]:
        with scratch_database(HashIds.TABLES) as database:
            ids = HashIds(self._file, database, head, self._tokens_per_id)
            self._shapes[f"hash_ids of {ids.tokens_per_id:,} tokens"] = None
            for record in chain(head, rest):
                units, length = ids.read(record)
                yield Prompt(units, ids.tokens_per_id, length)

    def _of_request(self, record: Record) -> Iterator[Prompt]:
        line, request = record
        if isinstance(request, list):
            request = {"tokens": request}
        if not isinstance(request, dict):
            raise self._file.error(line, f"it is not an object or a list; {_NEEDED}")
        if isinstance(request.get("body"), dict):  # A line of an OpenAI batch.
            request = request["body"]
        apart = (request.get("model"), request.get("cache_salt"))
        for tokens in self._tokens(line, request):
            if not 1 <= len(tokens) <= MAX_PROMPT_TOKENS:
                problem = (
                    f"a prompt has from 1 to {MAX_PROMPT_TOKENS:,} tokens, not {len(tokens):,}"
                )
                raise self._file.error(line, problem)
            yield Prompt(tokens, 1, len(tokens), ascii(apart) if any(apart) else None)

    def _tokens(self, line: int, request: dict[str, Any]) -> Iterator[NDArray[np.int32]]:
        for field in TOKEN_FIELDS:
            value = request.get(field)
            if isinstance(value, list) and (field.endswith("ids") or not _is_text(value)):
                self._shapes["token ids"] = None
                for each in value if value and isinstance(value[0], list) else [value]:
                    ids = convert(self._file, Record(line, each), _TokenIds, "a list of token ids")
                    yield np.array(ids, np.int32)
                return
        for pieces in self._texts(line, request):
            yield np.concatenate([self._tokenizer.encode(piece) for piece in pieces])

    def _texts(self, line: int, request: dict[str, Any]) -> Iterator[list[str]]:
        text = convert(self._file, Record(line, request), _Text, "a request")
        system, turns = text.system or text.instructions, text.conversations or text.conversation
        messages = text.messages or text.input
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        if text.prompt is not None and not text.messages:
            self._shapes["text prompts"] = None
            yield from (
                [[text.prompt]] if isinstance(text.prompt, str) else ([p] for p in text.prompt)
            )
        elif messages:
            self._shapes["chat requests"] = None
            yield self._layout.chat(text.tools, system, messages)
        elif turns or text.conversations == []:  # ShareGPT has empty ones.
            self._shapes["conversations, each turn a request right after the last"] = None
            yield from (
                self._layout.chat(text.tools, system, each) for each in turns_of(turns or [])
            )
        else:
            lengths = any(re.search("tokens|len", name, re.IGNORECASE) for name in request)
            raise self._file.error(line, _ONLY_LENGTHS if lengths else _NEEDED)


def _is_text(values: list[Any]) -> bool:
    return bool(values) and isinstance(values[0], str)


def _has_hash_ids(value: Any) -> bool:
    return isinstance(value, dict) and "hash_ids" in value


def read_prompts(file: TraceFile) -> Iterator[NDArray[np.int32]]:
    """The tokens of each prompt of a log that needs no tokenizer."""
    return (prompt.tokens() for prompt in Log(file))
