"""The suite's end of the wire: an engine's subjects, each with a driver for the oracle."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec

from cachelaw import codec
from cachelaw.errors import EngineError
from cachelaw.wire import messages
from cachelaw.wire.transport import LOAD_SECONDS, InProcess, Supervised, Transport
from cachelaw_oracle import Subject
from cachelaw_spec import Contract, contracts
from cachelaw_spec.universal import Crashed, Hung, Raised

DEFAULT_TIMEOUT_SECONDS = 10.0
_REPLIES: msgspec.json.Decoder[messages.Reply] = msgspec.json.Decoder(messages.Reply)


@dataclass(frozen=True)
class LoadedSubject:
    engine: str
    version: str
    name: str
    profile: str | None
    subject: Subject

    def __str__(self) -> str:
        version = "" if self.version == "unknown" else f" {self.version}"
        return f"{self.engine}{version}, {self.subject.contract.name}, {self.name}"


@contextmanager
def connect(
    engine: str,
    wanted: Sequence[str] = (),
    *,
    in_process: bool = False,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
) -> Iterator[list[LoadedSubject]]:
    """Load an engine, and yield its subjects for the wanted contracts, or for all."""
    with closing((InProcess if in_process else Supervised)(engine, wanted)) as transport:
        reply = _ask(transport, messages.Describe(), LOAD_SECONDS)
        if not isinstance(reply, messages.Described):
            raise _unexpected("describe", reply)
        if reply.format != messages.FORMAT:
            raise EngineError(f"it speaks protocol {reply.format}, not {messages.FORMAT}")
        yield [_subject(transport, each, timeout_seconds) for each in reply.subjects]


def _subject(
    transport: Transport, described: messages.SubjectDescription, timeout_seconds: float
) -> LoadedSubject:
    contract = contracts()[described.contract]
    try:
        traits: Any = codec.decode(described.traits, contract.traits)
    except ValueError as error:
        raise EngineError(f"the traits of {described.subject!r} are wrong: {error}") from None
    profile = contract.profiles[described.profile] if described.profile else None
    driver = _WireDriver(transport, contract, described.subject, timeout_seconds)
    subject = Subject(contract, traits, profile, driver)
    return LoadedSubject(
        described.engine, described.version, described.subject, described.profile, subject
    )


class _WireDriver:
    def __init__(self, transport: Transport, contract: Contract, name: str, seconds: float) -> None:
        self._transport, self._contract, self._name = transport, contract, name
        self._seconds = seconds
        self._usual_seconds = 0.0

    def open(self, config: Any) -> None:
        call = messages.Open(self._contract.name, self._name, codec.encode(config))
        reply = _ask(self._transport, call, max(LOAD_SECONDS, self._seconds))
        if isinstance(reply, Crashed):  # The last cache may have died only as it was dropped.
            reply = _ask(self._transport, call, max(LOAD_SECONDS, self._seconds))
        if not isinstance(reply, messages.Opened):
            raise _unexpected("open", reply)

    def step(self, operation: Any, *, hurried: bool = False) -> Any:
        call = messages.Step(codec.encode_operation(operation))
        brief = min(self._seconds, max(0.02, 50 * self._usual_seconds))
        started = time.monotonic()
        match reply := _ask(self._transport, call, brief if hurried else self._seconds):
            case Crashed() | Hung():
                return reply
            case messages.Raised():
                return Raised(reply.exception, reply.message, reply.where)
            case messages.Observed():
                self._usual_seconds += (time.monotonic() - started - self._usual_seconds) / 16
                try:
                    kind = self._contract.operations[type(operation)]
                    return codec.decode(reply.observation, kind)
                except ValueError as error:
                    problem = f"the answer to `{call.operation['op']}` is malformed: {error}"
                    raise EngineError(problem) from None
        raise _unexpected(call.operation["op"], reply)

    def restart(self) -> None:
        self._transport.restart()


def _ask(
    transport: Transport, call: messages.Call, seconds: float
) -> messages.Reply | Crashed | Hung:
    line = transport.exchange(msgspec.json.encode(call), seconds)
    if not isinstance(line, bytes):
        return line
    try:
        return _REPLIES.decode(line)
    except msgspec.DecodeError as error:
        raise EngineError(f"the reply {line[:200]!r} breaks the protocol: {error}") from None


def _unexpected(call: str, reply: messages.Reply | Crashed | Hung) -> EngineError:
    match reply:
        case messages.Error(message):
            return EngineError(message)
        case Crashed(how):
            return EngineError(f"{how} during `{call}`")
        case Hung():
            return EngineError(f"`{call}` did not return")
    return EngineError(f"`{call}` was answered with {reply}")
