"""The engine's end of the wire: it turns calls into calls of Python adapters."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, cast

import msgspec

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.blame import explain, locate, raised_by_engine
from cachelaw.formats import codec
from cachelaw.wire import messages
from cachelaw.wire.pausing import Pauser
from cachelaw.wire.prebuilt import Prebuilt
from cachelaw_spec import Contract, contracts
from cachelaw_spec.contract import is_offered, operation_name

_CALLS: msgspec.json.Decoder[messages.Call] = msgspec.json.Decoder(messages.Call)


class Server:
    def __init__(self, adapters: Sequence[Adapter], *, prebuilds: bool = True) -> None:
        self._adapters = {(adapter.contract, adapter.subject): adapter for adapter in adapters}
        self._contract: Contract | None = None
        self._cache: object = None
        self._pauser = Pauser()
        self._wait: Callable[[], None] | None = None
        self._prebuilds, self._after_call = prebuilds, lambda: None
        self._prebuilt: Prebuilt | None = None

    def serve(
        self, calls: BinaryIO, replies: BinaryIO, after_call: Callable[[], None] = lambda: None
    ) -> None:
        """Answer calls until they end. Only here can an operation be paused."""

        def send(reply: bytes) -> None:
            replies.write(reply + b"\n")
            replies.flush()

        def wait() -> None:
            send(msgspec.json.encode(messages.Paused()))
            calls.readline()

        self._wait, self._after_call = wait, after_call
        for line in calls:
            send(self.answer(line))
            after_call()

    def answer(self, line: bytes) -> bytes:
        try:
            call = _CALLS.decode(line)
            if relayed := self._relay(call, line):
                return relayed
            reply = self._reply(call)
        except (ValueError, RecursionError) as error:
            reply = messages.Error(_printable(f"the call is malformed: {error}"))
        return msgspec.json.encode(reply)

    def close(self) -> None:
        """Let go of the open cache, through its `close` if it has one."""
        cache, self._cache = self._cache, None
        if close := getattr(cache, "close", None):
            close()
        prebuilt, self._prebuilt = self._prebuilt, None
        if prebuilt:
            prebuilt.close()

    def renew(self) -> bool:
        """Make the open cache as good as new, through its `renew`. False if that does not work."""
        with suppress(Exception):  # It may lack one, or have failed in its last history.
            cast(Any, self._cache).renew()
            return True
        return False

    def _relay(self, call: messages.Call, line: bytes) -> bytes | None:
        """The reply of an engine with the trait `prebuilt`, which lives in other processes."""
        if not isinstance(call, messages.Open):
            performs = isinstance(call, messages.Perform)
            return self._prebuilt.answer(line) if self._prebuilt and performs else None
        adapter = self._adapters.get((call.contract, call.subject))
        if not (adapter and self._prebuilds and is_prebuilt(adapter)):
            return None
        if not (self._prebuilt and self._prebuilt.opening == line and self._prebuilt.open_again()):
            self.close()
            self._prebuilt = Prebuilt(Server([adapter], prebuilds=False), line, self._after_call)
        return self._prebuilt.opened

    def _reply(self, call: messages.Call) -> messages.Reply:
        if isinstance(call, messages.Describe):
            subjects = [_describe(adapter) for adapter in self._adapters.values()]
            return messages.Described(messages.FORMAT, subjects)
        if isinstance(call, messages.Resume):
            return messages.Error("no operation is paused")
        return self._open(call) if isinstance(call, messages.Open) else self._step(call)

    def _open(self, call: messages.Open) -> messages.Reply:
        if (call.contract, call.subject) not in self._adapters:
            return messages.Error(f"there is no subject {call.subject!r} for {call.contract!r}")
        self._contract = contract = contracts()[call.contract]
        config: Any = codec.decode(call.config, contract.config)
        place = [call.directory] if isinstance(call, messages.Join) else []
        try:
            self.close()
            self._cache = self._adapters[call.contract, call.subject].open(config, *place)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return messages.Error(f"opening a cache with {config} failed with {explain(error)}")
        traits = self._adapters[call.contract, call.subject].traits
        names = [operation_name(kind) for kind in contract.operations if is_offered(kind, traits)]
        if missing := [name for name in names if not callable(getattr(self._cache, name, None))]:
            return messages.Error(f"the adapter has no method for {', '.join(missing)}")
        return messages.Opened()

    def _step(self, call: messages.Perform) -> messages.Reply:
        if self._contract is None or self._cache is None:
            return messages.Error("no cache is open")
        operation = codec.decode_operation(self._contract, call.operation)
        name, kind = call.operation["op"], self._contract.operations[type(operation)]
        run = partial(getattr(self._cache, name), operation)
        if isinstance(call, messages.Pause) and self._wait:
            run = partial(self._pauser.run, run, name, call.at, self._wait)
        try:
            observation = run()
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A Rust panic is not an Exception.
            if raised_by_engine(error, self._cache):
                message, where = _printable(str(error)[:500]), _printable(locate(error))
                return messages.Raised(type(error).__name__, message, where)
            reason = _printable(explain(error, self._cache))
            return messages.Error(f"the adapter's `{name}` failed with {reason}")
        if not isinstance(observation, kind):
            wrong = type(observation).__name__
            return messages.Error(f"the adapter's `{name}` returned {wrong}, not {kind.__name__}")
        try:
            return messages.Observed(codec.encode(observation))
        except TypeError as error:
            return messages.Error(f"the answer of the adapter's `{name}` cannot be sent: {error}")


def is_prebuilt(adapter: Adapter) -> bool:
    return getattr(adapter.traits, "prebuilt", False)


def _describe(adapter: Adapter) -> messages.SubjectDescription:
    return messages.SubjectDescription(
        engine=str(adapter.engine),
        version=str(adapter.version),
        contract=adapter.contract,
        subject=adapter.subject,
        traits=codec.encode(adapter.traits),
        profile=adapter.profile,
        decides=dict(adapter.decides) or msgspec.UNSET,
    )


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
