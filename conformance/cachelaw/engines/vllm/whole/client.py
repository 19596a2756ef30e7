"""The operations of `engine`, as calls of vLLM's `LLMEngine`."""

import gc
import itertools
import os
from typing import Any

from vllm import LLMEngine, SamplingParams
from vllm.distributed.kv_transfer import ensure_kv_transfer_shutdown
from vllm.lora.request import LoRARequest
from vllm.sampling_params import RequestOutputKind

from cachelaw.engines.vllm.whole import copies, files
from cachelaw.engines.vllm.whole.settings import Variant, vllm_config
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

    def send(self, send: spec.Send) -> Outcome:
        [rendered] = self._engine.renderer.render_cmpl([_prompt(send.prompt)])
        self._engine.add_request(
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
        outputs = [
            Output(
                request=each.request_id,
                tokens=tuple(answer.token_ids),
                finished=answer.finished(),
                cached_tokens=each.num_cached_tokens,
                answer=answer.index,
            )
            for each in (self._engine.step() if self._has_work() else ())
            for answer in each.outputs
        ]
        idle = not self._has_work()
        return Outcome(
            outputs=tuple(outputs),
            idle=idle,
            held=self._held() if idle else {},
            reads=self._model.take_reads(),
            progress=self._progress(),
        )

    def abort(self, abort: spec.Abort) -> Outcome:
        self._engine.abort_request([abort.request])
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

    def _held(self) -> dict[str, int]:
        scheduler = self._core.scheduler
        pool, encoder = scheduler.kv_cache_manager.block_pool, scheduler.encoder_cache_manager
        return {
            "blocks": pool.num_gpu_blocks - 1 - pool.get_num_free_blocks(),
            "encoder tokens": encoder.cache_size - encoder.num_freeable_slots,
            "requests in the scheduler": len(scheduler.requests),
            "requests in the worker": len(self._runner.req_states.req_id_to_index),
            "requests in the front end": self._engine.get_num_unfinished_requests(),
        }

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
