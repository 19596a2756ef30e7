"""The operations of `engine`, as calls of vLLM's `LLMEngine`."""

import gc
import itertools
import os
from collections.abc import Iterator
from typing import Any

from vllm import LLMEngine, SamplingParams
from vllm.distributed.kv_transfer import ensure_kv_transfer_shutdown
from vllm.lora.request import LoRARequest
from vllm.sampling_params import RequestOutputKind

from cachelaw.engines.vllm.whole import copies, files, memory
from cachelaw.engines.vllm.whole.settings import ABORT_BY_NAME, Variant, vllm_config
from cachelaw.engines.vllm.whole.start import SCRATCH
from cachelaw_spec import engine as spec
from cachelaw_spec.engine import Outcome, Output
from cachelaw_spec.kv import Lora, Prompt, exact

_ENGINES_PER_COLLECTION = 200
_closed = itertools.count(1)


class Client:
    """One new engine, with its front end, core and worker in this process."""

    def __init__(self, variant: Variant, config: spec.Config) -> None:
        self._engine = LLMEngine.from_vllm_config(
            vllm_config(variant, config), disable_log_stats=True
        )
        self._engine.engine_core._finalizer.detach()  # See `close`.
        self._core = self._engine.engine_core.engine_core
        self._runner = self._core.model_executor.driver_worker.model_runner
        self._model = self._runner.get_model().exact
        self._model.take_reads()
        self._arrivals = itertools.count()
        self._aborts_by_name = ABORT_BY_NAME in config.options
        self._ids: dict[str, str] = {}  # vLLM's own, by the client's name.
        self._unfinished: dict[str, set[int]] = {}

    def send(self, send: spec.Send) -> Outcome:
        [rendered] = self._engine.renderer.render_cmpl([_prompt(send.prompt)])
        self._unfinished[send.request] = set(range(send.answers))
        self._ids[send.request] = self._engine.add_request(
            send.request,
            rendered,
            _sampling(send),
            arrival_time=float(next(self._arrivals)),
            lora_request=send.prompt.lora and _adapter(send.prompt.lora),
            priority=send.priority,
        )
        return Outcome()

    def step(self, step: spec.Step) -> Outcome:
        """As the loop of a server's core does, it steps only while there is work."""
        if not step.holds_copies:
            copies.land_all()
        replies = self._engine.step() if self._has_work() else ()
        outputs = tuple(output for reply in replies for output in self._outputs(reply))
        idle = not self._has_work()
        parts = self._engine.output_processor, self._core.scheduler, self._runner
        return Outcome(
            outputs=outputs,
            idle=idle,
            held=memory.held(*parts) if idle else {},
            reads=self._model.take_reads(),
            progress=self._progress(),
        )

    def abort(self, abort: spec.Abort) -> Outcome:
        """When a client hangs up, a server aborts by vLLM's own id."""
        if self._aborts_by_name:
            self._engine.abort_request([abort.request])
        else:
            self._engine.abort_request([self._ids[abort.request]], internal=True)
        return Outcome()

    def reset(self, reset: spec.Reset | spec.ChangeWeights) -> Outcome:
        try:
            done = self._engine.reset_prefix_cache(reset.preempts, reset_connector=True)
        except RuntimeError as error:
            # This is how vLLM turns down a preempting reset while a transfer holds blocks.
            if self._core.scheduler.connector is None or "not supported yet" not in str(error):
                raise
            done = False
        return Outcome(refused=not done)

    def change_weights(self, change: spec.ChangeWeights) -> Outcome:
        if not (outcome := self.reset(change)).refused:
            self._engine.reset_encoder_cache()
            self._model.weights = change.version
        return outcome

    def load_adapter(self, load: spec.LoadAdapter) -> Outcome:
        self._engine.add_lora(_adapter(load.lora))
        return Outcome()

    def unload_adapter(self, unload: spec.UnloadAdapter) -> Outcome:
        self._engine.remove_lora(unload.lora.id)
        return Outcome()

    def close(self) -> None:
        """vLLM's own shutdown collects the whole heap twice, at 30 times the cost of a start."""
        self._engine.renderer.shutdown()
        self._core.scheduler.shutdown()
        ensure_kv_transfer_shutdown()
        copies.forget()
        if next(_closed) % _ENGINES_PER_COLLECTION == 0:
            gc.unfreeze()  # Each start freezes all that there is, and collects the rest.

    def _has_work(self) -> bool:
        return bool(self._core.scheduler.has_requests() or self._core.batch_queue)

    def _outputs(self, reply: Any) -> Iterator[Output]:
        """A server ends its stream with a finished reply, and so ends every answer."""
        name, unfinished = reply.request_id, self._unfinished[reply.request_id]
        for answer in reply.outputs:
            if finished := answer.finished():
                unfinished.discard(answer.index)
            tokens = tuple(answer.token_ids)
            yield Output(name, tokens, finished, reply.num_cached_tokens, answer.index)
        if reply.finished:
            yield from (Output(name, finished=True, answer=each) for each in sorted(unfinished))

    def _progress(self) -> dict[str, int]:
        states = self._engine.output_processor.request_states
        return {
            states[each.request_id].external_req_id: each.num_computed_tokens
            for each in self._core.scheduler.running
            if each.request_id in states
        }


def _prompt(prompt: Prompt) -> dict[str, Any]:
    """A client sends one placeholder for an item, and vLLM's processor makes the rest."""
    expanded = {at for x in prompt.media for at in range(x.offset + 1, x.offset + x.length)}
    tokens = [token for at, token in enumerate(prompt.tokens) if at not in expanded]
    sent: dict[str, Any] = {"prompt_token_ids": tokens}
    if prompt.salt is not None:
        sent["cache_salt"] = prompt.salt
    if prompt.media:
        sent["multi_modal_data"] = {"image": [files.picture(each) for each in prompt.media]}
    return sent


def _sampling(send: spec.Send) -> Any:
    """An odd stop token is sent as a string, which the front end finds, and not the core."""
    stop: dict[str, Any] = {}
    if send.stop is not None:
        stop = (
            {"stop": [files.word(send.stop)]} if send.stop % 2 else {"stop_token_ids": [send.stop]}
        )
    return SamplingParams(
        n=send.answers,
        max_tokens=send.max_tokens,
        temperature=0 if send.answers == 1 else 1,  # vLLM refuses several greedy answers.
        output_kind=RequestOutputKind.DELTA,
        **stop,
    )


def _adapter(lora: Lora) -> Any:
    folder = SCRATCH / f"adapters-{os.getpid()}" / str(exact.adapter_number(lora))
    if not folder.exists():
        files.write_adapter(folder, lora)
    return LoRARequest(lora.name, lora.id, str(folder))
