"""The suite's end of the wire: an engine's subjects, each with a driver for the oracle."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import msgspec

from cachelaw.adapters.adapter import Adapter, check_decides
from cachelaw.engines import load_adapters
from cachelaw.errors import EngineError, ThreadsLostError
from cachelaw.formats import codec
from cachelaw.formats.histories import Origin
from cachelaw.wire import messages
from cachelaw.wire.meter import Cover
from cachelaw.wire.program import Executed, Program, quote
from cachelaw.wire.transport import LOAD_SECONDS, InProcess, Job, Supervised, Transport
from cachelaw_oracle import Subject
from cachelaw_spec import Contract, contracts
from cachelaw_spec.universal import Crashed, Hung, Raised

DEFAULT_TIMEOUT_SECONDS = 10.0
START_TIMEOUTS = 3
"""How many times an operation's allowance a program gets to start, or to open a cache."""

Engine = str | Program | tuple[Adapter, ...]
"""A name to import, a program to run, or adapters that are already in this process."""

_REPLIES: msgspec.json.Decoder[messages.Reply] = msgspec.json.Decoder(messages.Reply)


@dataclass(frozen=True)
class LoadedSubject:
    engine: str
    version: str
    name: str
    profile: str | None
    subject: Subject
    transport: Transport = field(default_factory=lambda: InProcess(()), compare=False)
    decides: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def title(self) -> str:
        return self.engine if self.version == "unknown" else f"{self.engine} {self.version}"

    @property
    def origin(self) -> Origin:
        return Origin(self.engine, self.version, self.subject.contract.name, self.name)

    def __str__(self) -> str:
        return f"{self.title}, {self.subject.contract.name}, {self.name}"


@dataclass(frozen=True)
class _Link:
    transport: Transport
    step_seconds: float
    start_seconds: float
    calls: list[messages.Call] = field(default_factory=list, init=False)
    """Those that the open cache has had."""

    def ask(self, call: messages.Call, seconds: float, hang_expected: bool = False) -> Any:
        """A reply that fits the call, or `Crashed` or `Hung`."""
        encoded = msgspec.json.encode(call)
        if isinstance(call, messages.Open):
            self.calls.clear()
        self.calls.append(call)
        line = self.transport.exchange(encoded, seconds)
        if isinstance(line, Hung) and self.transport.threads.missing and not hang_expected:
            self._suspect_the_fork(seconds)
        if not isinstance(line, bytes):
            return line
        try:
            reply = _REPLIES.decode(line)
        except (ValueError, RecursionError) as error:
            raise _bad_reply(call, line, str(error)) from None
        if isinstance(reply, messages.Error):
            raise EngineError(reply.message or "it replied with `error`, and no message")
        if not isinstance(reply, messages.ANSWERS[type(call)]):
            raise _bad_reply(call, line, f"it is `{messages.tag(type(reply))}`")
        return reply

    def _suspect_the_fork(self, seconds: float) -> None:
        """Return only if the last call also hangs in a process that has loaded the engine itself.

        The calls of a race cannot be made again, so there the fork is always blamed.
        """
        threads, (*earlier, last) = self.transport.threads, self.calls
        threads.needed = True
        if not isinstance(self.calls[0], messages.Join):
            for call in earlier:
                opens = isinstance(call, messages.Open)
                allowed = self.start_seconds if opens else self.step_seconds
                self.transport.exchange(msgspec.json.encode(call), allowed)
            if isinstance(self.transport.exchange(msgspec.json.encode(last), seconds), Hung):
                threads.needed = False
                return
        raise ThreadsLostError("the threads that it starts at import did not survive a fork")

    def insist(self, call: messages.Describe | messages.Open) -> Any:
        """Outside an operation, a crash or a hang is no finding."""
        name, reply = messages.tag(type(call)), Hung()
        if self.transport.threads.missing:  # A fork that waits for a lost thread would take long.
            reply = self.ask(call, START_TIMEOUTS * self.step_seconds)
        if isinstance(reply, Hung):
            reply = self.ask(call, self.start_seconds)
        if isinstance(reply, Crashed) and isinstance(call, messages.Open):
            reply = self.ask(call, self.start_seconds)  # The last cache may have died when dropped.
        if isinstance(reply, Crashed):
            raise EngineError(f"`{name}` got no reply: {reply.how}")
        if isinstance(reply, Hung):
            hint = isinstance(self.transport, Executed)
            advice = "; flush standard output after each line, or raise --timeout" if hint else ""
            raise EngineError(f"`{name}` got no reply in {self.start_seconds:g} s{advice}")
        return reply


@contextmanager
def connect(
    engine: Engine,
    wanted: Sequence[str] = (),
    *,
    in_process: bool = False,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    path: Sequence[str] = (),
    cover: Cover | None = None,
) -> Iterator[list[LoadedSubject]]:
    """Load an engine, and yield its subjects for the wanted contracts, or for all."""
    transport: Transport
    start_seconds = max(LOAD_SECONDS, timeout_seconds)
    if isinstance(engine, Program):
        transport, start_seconds = Executed(engine), START_TIMEOUTS * timeout_seconds
    elif isinstance(engine, tuple):
        transport = InProcess(engine)
    elif in_process:
        transport = InProcess(load_adapters(engine, wanted), cover)
    else:
        transport = Supervised(Job(engine, tuple(wanted), cover), path)
    with closing(transport):
        link = _Link(transport, timeout_seconds, start_seconds)
        reply: messages.Described = link.insist(messages.Describe(messages.FORMAT))
        if reply.format != messages.FORMAT:
            raise EngineError(f"it speaks protocol {reply.format}, not {messages.FORMAT}")
        described = [each for each in reply.subjects if not wanted or each.contract in wanted]
        if len({(each.contract, each.subject) for each in described}) < len(described):
            raise EngineError("two of its subjects for one contract have the same name")
        yield [_subject(each, link, not isinstance(transport, InProcess)) for each in described]


def recorded_subject(described: messages.SubjectDescription, spawns: bool) -> LoadedSubject:
    """A subject as a report describes it, with no engine behind it."""
    return _subject(described, _Link(InProcess(()), 0, 0), spawns)


def _subject(described: messages.SubjectDescription, link: _Link, spawns: bool) -> LoadedSubject:
    name, claimed = described.subject, described.profile
    if not (contract := contracts().get(described.contract)):
        raise EngineError(f"no contract {described.contract!r}; there are {', '.join(contracts())}")
    if claimed is not None and claimed not in contract.profiles:
        known = ", ".join(contract.profiles)
        raise EngineError(f"no profile {claimed!r}; {contract.name} has {known}")
    try:
        traits: Any = codec.decode(described.traits, contract.traits)
    except ValueError as error:
        raise EngineError(f"the traits of {name!r} are wrong: {error}") from None
    try:
        check_decides(contract, decides := described.decides or {})
    except ValueError as error:
        raise EngineError(f"in the subject {name!r}, {error}") from None
    profile = contract.profiles[claimed] if claimed else None
    spawn = partial(_WireProcess, link, contract, name) if spawns else None
    subject = Subject(contract, traits, profile, _WireDriver(link, contract, name), spawn)
    return LoadedSubject(
        described.engine, described.version, name, claimed, subject, link.transport, decides
    )


class _WireDriver:
    def __init__(self, link: _Link, contract: Contract, name: str) -> None:
        self._link, self._contract, self._name = link, contract, name
        self._usual_seconds = 0.0

    def open(self, config: Any) -> None:
        self._link.insist(messages.Open(self._contract.name, self._name, codec.encode(config)))

    def step(self, operation: Any, *, hurried: bool = False) -> Any:
        call, seconds = messages.Perform(codec.encode_operation(operation)), self._link.step_seconds
        brief = min(seconds, max(0.02, 50 * self._usual_seconds))
        started = time.monotonic()
        reply = self._link.ask(call, brief if hurried else seconds, hurried)
        if isinstance(reply, messages.Observed):
            self._usual_seconds += (time.monotonic() - started - self._usual_seconds) / 16
        return self._observation(operation, call, reply)

    def _observation(self, operation: Any, call: messages.Call, reply: Any) -> Any:
        if isinstance(reply, Crashed | Hung):
            return reply
        if isinstance(reply, messages.Raised):
            return Raised(reply.exception, reply.message, reply.where)
        try:
            return codec.decode(reply.observation, self._contract.operations[type(operation)])
        except (ValueError, RecursionError) as error:
            problem = f"in its observation, {error}"
            raise _bad_reply(call, msgspec.json.encode(reply), problem) from None

    def restart(self) -> None:
        self._link.transport.restart()


class _WireProcess(_WireDriver):
    def __init__(self, link: _Link, contract: Contract, name: str) -> None:
        super().__init__(replace(link, transport=link.transport.another()), contract, name)
        self._paused: Any = None

    def join(self, config: Any, directory: str) -> None:
        call = messages.Join(self._contract.name, self._name, codec.encode(config), directory)
        self._link.insist(call)

    def pause(self, operation: Any, at: float) -> Any:
        call, self._paused = messages.Pause(codec.encode_operation(operation), at), operation
        reply = self._link.ask(call, self._link.step_seconds)
        paused = isinstance(reply, messages.Paused)
        return None if paused else self._observation(operation, call, reply)

    def resume(self) -> Any:
        call = messages.Resume()
        return self._observation(self._paused, call, self._link.ask(call, self._link.step_seconds))

    def close(self) -> None:
        self._link.transport.close()


def _bad_reply(call: messages.Call, line: bytes, problem: str) -> EngineError:
    name = call.operation["op"] if isinstance(call, messages.Perform) else messages.tag(type(call))
    expected = " or ".join(f"`{messages.tag(kind)}`" for kind in messages.ANSWERS[type(call)])
    return EngineError(
        f"`{name}` was answered with {quote(line)}, "
        f"where a valid {expected} reply was expected: {problem}"
    )
