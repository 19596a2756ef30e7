"""The adapter. It stands where SGLang's front end does, and talks to the scheduler by messages."""

import tempfile
from array import array
from collections.abc import Iterator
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
            outputs=_outputs(self._replies()),
            idle=is_idle,
            held=self._held() if is_idle else {},
            reads=self._model.take_reads(),
            progress={_name(req.rid): req.kv.kv_committed_len for req in running},
        )

    def reset(self, operation: engine.Reset) -> Outcome:
        replies = self._pause(operation.preempts) + self._ask(io_struct.FlushCacheReqInput())
        return self._conclude(operation.preempts, replies, refused=not replies[-1].success)

    def change_weights(self, operation: engine.ChangeWeights) -> Outcome:
        """The front end would hold the update back until the scheduler is idle or paused."""
        replies = self._pause(operation.preempts)
        if not self._scheduler.is_fully_idle(ignore_waiting=operation.preempts):
            return self._conclude(operation.preempts, replies, refused=True)
        with tempfile.TemporaryDirectory(prefix="cachelaw-") as folder:
            weights = {"version": torch.tensor(operation.version)}
            safetensors.torch.save_file(weights, Path(folder, "model.safetensors"))
            update = io_struct.UpdateWeightFromDiskReqInput(model_path=folder, load_format="auto")
            replies += self._ask(update)
        if not replies[-1].success:
            raise RuntimeError(replies[-1].message)
        return self._conclude(operation.preempts, replies, refused=False)

    def _pause(self, retracts: bool) -> list[Any]:
        return self._ask(*[io_struct.PauseGenerationReqInput(mode="retract")] * retracts)

    def _conclude(self, paused: bool, replies: list[Any], refused: bool) -> Outcome:
        replies += self._ask(
            *[io_struct.ContinueGenerationReqInput(torch_empty_cache=False)] * paused
        )
        return Outcome(outputs=_outputs(replies), refused=refused)

    def _ask(self, *messages: Any) -> list[Any]:
        """The scheduler handles these and all earlier ones now, as at the start of a turn."""
        for message in messages:
            io_struct.sock_send(self._inbox, message)
        with DynamicGradMode(), torch.cpu.stream(self._scheduler.schedule_stream):
            self._scheduler.ingest_requests()
        return self._replies()

    def _replies(self) -> list[Any]:
        return [io_struct.sock_recv(self._outbox) for _ in range(len(self._outbox.messages))]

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


def _outputs(replies: list[Any]) -> tuple[Output, ...]:
    return tuple(output for reply in replies for output in _outputs_of(reply))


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
