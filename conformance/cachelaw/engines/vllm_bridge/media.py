"""The `media` contract on the bridge, with two senders and two receivers in four processes.

The senders are driven by vLLM's own merge, and requests travel in vLLM's own encoding.
"""

import os
from importlib.metadata import version
from typing import Any

import cachelaw.engines.vllm  # noqa: F401 - it chooses vLLM's platform, so it comes first

# isort: split
from vllm.multimodal.cache import MultiModalCacheMissError
from vllm.multimodal.inputs import MultiModalFeatureSpec
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.reference.media import SHARED_TRAITS, stored_in, temporary_cache
from cachelaw.engines.vllm.media_front_end import carried, labels, prepare
from cachelaw.engines.vllm_bridge.processes import Remote
from cachelaw.formats import codec
from cachelaw_impl.media.vllm import SharedReceiverCache, SharedSenderCache
from cachelaw_impl.shared import SharedCache
from cachelaw_spec import media as spec
from cachelaw_spec.media import Config, Outcome


class _End:
    """One process: a front end or a worker."""

    def join(self, directory: str, config: Any) -> None:
        self.config = codec.decode(config, Config)
        self.cache = SharedCache(directory, evictor=False)
        self.sender = SharedSenderCache(self.cache)
        self.receiver = SharedReceiverCache(self.cache, in_worker=True)

    def send(self, operation: Any) -> Any:
        send = codec.decode(operation, spec.Send)
        with self.sender.leasing(send.request):
            features, processed, notes = prepare(self.sender, self.config, send)
        return MsgpackEncoder().encode(features), processed, carried(features), notes

    def read(self, frames: list[bytes]) -> Any:
        features = MsgpackDecoder(list[MultiModalFeatureSpec]).decode(list(map(bytearray, frames)))
        try:
            return labels(self.receiver.get_and_update_features(features), self.config), []
        except MultiModalCacheMissError as error:
            return [], error.mm_hashes

    def release(self, request: str) -> None:
        self.sender.release(request)

    def clear(self, sends: bool) -> None:
        (self.sender if sends else self.receiver).clear_cache()

    def leave(self) -> None:
        self.cache.close()


_ends: dict[int, list[Remote]] = {}


def _processes() -> list[Remote]:
    """Forking vLLM takes longer than a history, so a worker keeps its four."""
    ends = _ends.get(os.getpid(), [])
    ends = [end for end in ends if end.is_alive()]
    _ends[os.getpid()] = ends + [Remote(_End) for _ in range(4 - len(ends))]
    return _ends[os.getpid()]


class BridgeMedia:
    def __init__(self, config: Config) -> None:
        ends = _processes()
        self.senders, self.receivers = ends[:2], ends[2 : 2 + config.receivers]
        self.cache = temporary_cache(config)
        self.requests: dict[str, tuple[Remote, list[bytes]]] = {}
        for end in (*self.senders, *self.receivers):
            end.call("join", str(self.cache.directory), codec.encode(config))

    def send(self, operation: spec.Send) -> Outcome:
        sender = self.senders[operation.sender]
        frames, processed, inline, notes = sender.call("send", codec.encode(operation))
        self.requests[operation.request] = sender, frames
        return self.outcome(
            processed=frozenset(processed), carried=frozenset(inline), notes=tuple(notes)
        )

    def deliver(self, _operation: spec.Deliver) -> Outcome:
        return self.outcome()

    def run(self, operation: spec.Run | spec.Resume) -> Outcome:
        _, frames = self.requests[operation.request]
        answers = [receiver.call("read", frames) for receiver in self.receivers]
        if missed := frozenset(key for _, keys in answers for key in keys):
            self.finish(spec.Finish(operation.request))
            return self.outcome(missed=missed)
        return self.outcome(payloads=tuple(tuple(found) for found, _ in answers))

    resume = run

    def finish(self, operation: spec.Finish | spec.Reject) -> Outcome:
        sender, _ = self.requests.pop(operation.request)
        sender.call("release", operation.request)
        return self.outcome()

    reject = finish

    def reset(self, _operation: spec.Reset) -> Outcome:
        """As in vLLM, only the front end that is asked for it hears of a reset."""
        self.senders[0].call("clear", True)
        for receiver in self.receivers:
            receiver.call("clear", False)
        return self.outcome()

    def outcome(self, **seen: Any) -> Outcome:
        return Outcome(stored=stored_in(self.cache), **seen)

    def close(self) -> None:
        for end in (*self.senders, *self.receivers):
            if end.is_alive():
                end.call("leave")
        self.cache.close()


ADAPTERS = [
    Adapter("media", BridgeMedia, subject="lmdb", traits=SHARED_TRAITS, version=version("cachelaw"))
]
