"""The adapter. It stands where SGLang's front end does, and talks to the scheduler by messages."""

import tempfile
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from sglang.srt.managers import io_struct
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.utils import DynamicGradMode

from cachelaw.engines.sglang.whole import device, process
from cachelaw.engines.sglang.whole.settings import Setup
from cachelaw_spec import engine
from cachelaw_spec.engine import Outcome, Output


class SglangEngine:
    def __init__(self, config: engine.Config, setup: Setup) -> None:
        self._scheduler, self._inbox, self._outbox = process.build(setup, config)
        self._inbox.on_empty = lambda: setattr(self._scheduler, "gracefully_exit", True)
        self._model = self._scheduler.tp_worker.model_runner.model.exact
        self._has_priorities = config.priorities
        self._replies: list[Any] = []

    def send(self, operation: engine.Send) -> Outcome:
        stops = None if operation.stop is None else [operation.stop]
        sampling = SamplingParams(
            max_new_tokens=operation.max_tokens, temperature=0, stop_token_ids=stops
        )
        sampling.normalize(None)
        message = io_struct.TokenizedGenerateReqInput(
            rid=_id(operation.request),
            input_ids=array("q", operation.prompt.tokens),
            cache_salt=operation.prompt.salt,
            priority=operation.priority if self._has_priorities else None,
            sampling_params=sampling,
            stream=True,
            return_logprob=False,
            logprob_start_len=-1,
            top_logprobs_num=0,
            **dict.fromkeys(("input_text", "input_embeds", "mm_inputs")),
            **dict.fromkeys(("token_type_ids", "token_ids_logprob")),
        )
        io_struct.sock_send(self._inbox, message)
        return Outcome()

    def abort(self, operation: engine.Abort) -> Outcome:
        io_struct.sock_send(self._inbox, io_struct.AbortReq(rid=_id(operation.request)))
        return Outcome()

    def step(self, operation: engine.Step) -> Outcome:
        """SGLang's own loop runs, and is told to leave once it has read its messages."""
        if not operation.holds_copies:
            device.land_copies()
        scheduler = self._scheduler
        scheduler.gracefully_exit = False
        scheduler.run_event_loop()
        is_idle = scheduler.is_fully_idle()
        running = [req for req in scheduler.collect_inflight_reqs() if not req.finished()]
        return Outcome(
            outputs=self._outputs(),
            idle=is_idle,
            held=self._held() if is_idle else {},
            reads=self._model.take_reads(),
            progress={_name(req.rid): req.kv.kv_committed_len for req in running},
        )

    def reset(self, operation: engine.Reset) -> Outcome:
        with self._paused(operation.preempts):
            flushed = self._ask(io_struct.FlushCacheReqInput())
        return Outcome(outputs=self._outputs(), refused=not flushed.success)

    def change_weights(self, operation: engine.ChangeWeights) -> Outcome:
        """The front end would hold the update back until the scheduler is idle or paused."""
        with self._paused(operation.preempts):
            if is_free := self._scheduler.is_fully_idle(ignore_waiting=operation.preempts):
                self._load_weights(operation.version)
        return Outcome(outputs=self._outputs(), refused=not is_free)

    def _load_weights(self, version: int) -> None:
        with tempfile.TemporaryDirectory(prefix="cachelaw-") as folder:
            weights = {"version": torch.tensor(version)}
            safetensors.torch.save_file(weights, Path(folder, "model.safetensors"))
            update = io_struct.UpdateWeightFromDiskReqInput(model_path=folder, load_format="auto")
            if not (reply := self._ask(update)).success:
                raise RuntimeError(reply.message)

    @contextmanager
    def _paused(self, retracts: bool) -> Iterator[None]:
        if retracts:
            io_struct.sock_send(self._inbox, io_struct.PauseGenerationReqInput(mode="retract"))
        self._deliver()
        yield
        if retracts:
            resume = io_struct.ContinueGenerationReqInput(torch_empty_cache=False)
            io_struct.sock_send(self._inbox, resume)

    def _ask(self, message: Any) -> Any:
        io_struct.sock_send(self._inbox, message)
        self._deliver()
        return self._replies.pop()

    def _deliver(self) -> None:
        """The scheduler handles its messages now, as it would at the start of a turn."""
        with DynamicGradMode(), torch.cpu.stream(self._scheduler.schedule_stream):
            self._scheduler.ingest_requests()
        self._receive()

    def _receive(self) -> None:
        while self._outbox.messages:
            self._replies.append(io_struct.sock_recv(self._outbox))

    def _outputs(self) -> tuple[Output, ...]:
        self._receive()
        replies, self._replies = self._replies, []
        return tuple(output for reply in replies for output in _outputs_of(reply))

    def _held(self) -> dict[str, int]:
        rows = self._scheduler.req_to_token_pool
        pools = self._scheduler.pool_stats_observer.get_pool_stats()
        return {
            "slots": pools.full_num_used,
            "window slots": sum(window.num_used for window in pools.windows),
            "states": pools.mamba_num_used or 0,
            "request rows": rows.size - rows.available_size(),
        }


def _id(request: str) -> str:
    """An abort takes every request whose id begins with the one that it names."""
    return f"{len(request)}:{request}"


def _name(rid: str) -> str:
    return rid.partition(":")[2]


def _outputs_of(reply: Any) -> Iterator[Output]:
    if isinstance(reply, io_struct.AbortReq):
        yield Output(_name(reply.rid), finished=True)
    elif isinstance(reply, io_struct.BatchTokenIDOutput):
        for row, rid in enumerate(reply.rids):
            start, end = reply.output_ids_offsets[row : row + 2]
            stats = reply.request_stats and reply.request_stats[row]
            yield Output(
                _name(rid),
                tuple(reply.output_ids_flat[start:end]),
                finished=reply.finished_reasons[row] is not None,
                cached_tokens=stats.cached_tokens if stats else None,
            )
