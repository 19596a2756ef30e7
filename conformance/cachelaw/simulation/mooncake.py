"""Mooncake's traces: one JSON object a line, each a request."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from cachelaw.simulation.lines import Line, TraceFile

Request = TypeVar("Request", bound=msgspec.Struct)


def read_requests(
    file: TraceFile, lines: Iterable[Line], kind: type[Request]
) -> Iterator[tuple[int, Request]]:
    """Each line's number and its request. Fields that `kind` does not name are passed over."""
    decoder = msgspec.json.Decoder(kind)
    for number, text in lines:
        try:
            request = decoder.decode(text.encode(errors="surrogateescape"))
        except msgspec.ValidationError as error:
            raise file.error(number, f"not a Mooncake request: {error}") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise file.error(number, f"not one whole JSON object: {error}") from None
        yield number, request
