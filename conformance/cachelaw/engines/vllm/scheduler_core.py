"""vLLM's `Scheduler` and `AsyncScheduler`, called as its core does, with its worker's order."""

from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
import vllm
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

from cachelaw.adapters.scheduler_loop import SchedulerLoop, Tokens
from cachelaw.engines.vllm import releases
from cachelaw.engines.vllm.releases import call, since
from cachelaw.engines.vllm.scheduler_grammars import Grammars
from cachelaw.engines.vllm.scheduler_pacing import Pacing
from cachelaw.engines.vllm.scheduler_plans import Plans
from cachelaw.engines.vllm.scheduler_setup import block_hasher, new_scheduler
from cachelaw_spec import scheduler

_SAMPLES: Any = np.array if since("0.11.1") and not since("0.12.0") else list


class VllmScheduler(SchedulerLoop):
    """A subclass with a KV connector names it in `transfer_config`, and plays its worker half in
    `flush`, `start_loads` and `finish_step`."""

    def __init__(self, config: scheduler.Config) -> None:
        super().__init__(config)
        self.engine = new_scheduler(config, self.transfer_config())
        self.plans = Plans(self.engine, config)
        self._pacing = Pacing(self.engine, config)
        self._grammars = Grammars(config)
        self._last_drafts: Tokens = {}
        self._clock = count(1)
        self._lengths: dict[str, int] = {}
        """How many tokens each request has, as its client knows."""
        self._sessions: set[str] = set()

    def transfer_config(self) -> dict[str, Any] | None:
        """The arguments of a `KVTransferConfig`."""
        return None

    def flush(self, output: Any) -> None:
        """The connector's `handle_preemptions`."""

    def start_loads(self, output: Any) -> None:
        """The connector's `start_load_kv`."""

    def run_model(self, output: Any, plan: scheduler.Plan) -> None:
        """The forward pass, with the connector's calls for each layer."""

    def finish_step(self, output: Any) -> Any:
        """The connector's `wait_for_save`, and then its `KVConnectorOutput`."""

    def request_for(self, arrival: scheduler.Arrive) -> Any:
        """The next input of a session is only what comes after the tokens that it keeps."""
        name, prompt = arrival.request, arrival.prompt
        kept = self._lengths[name] - 1 if name in self._sessions else 0
        media = [
            MultiModalFeatureSpec(
                data=None,
                modality="image",
                identifier=item.identifier,
                mm_position=PlaceholderRange(offset=item.offset, length=item.length),
            )
            for item in (() if kept else prompt.media)
        ]
        lora, reports_hits = prompt.lora, "events for hits" in self.config.options
        return call(
            Request,
            request_id=name,
            prompt_token_ids=list(prompt.tokens[kept:]),
            sampling_params=vllm.SamplingParams(
                max_tokens=len(arrival.answer),
                stop_token_ids=[scheduler.STOP],
                extra_args={"kv_cache_report_mode": "full"} if reports_hits else None,
                **self._grammars.settings(arrival),
            ),
            pooling_params=None,
            eos_token_id=None,
            arrival_time=float(next(self._clock)),
            mm_features=media,
            cache_salt=prompt.salt,
            lora_request=lora and LoRARequest(lora.name, lora.id, lora.path),
            priority=arrival.priority,
            block_hasher=block_hasher(self.engine),
            resumable=arrival.session,
        )

    def add(self, arrival: scheduler.Arrive) -> bool:
        request = self.request_for(arrival)
        self._grammars.start_compiling(request)
        self.engine.add_request(request)
        self._lengths[arrival.request] = len(arrival.prompt.tokens)
        if arrival.session:
            self._sessions.add(arrival.request)
        return True

    def cancel(self, request: str) -> None:
        self.engine.finish_requests([request], RequestStatus.FINISHED_ABORTED)

    def forget(self, reset: scheduler.Reset) -> bool:
        """A reset that preempts refuses by raising, if something else than a running request
        holds blocks. The core passes that on to the caller, and goes on."""
        done, others_hold = False, self.engine.connector is not None or self._sessions
        with suppress(*[RuntimeError] * bool(reset.preempts and others_hold)):
            done = call(
                type(self.engine).reset_prefix_cache,
                self=self.engine,
                reset_running_requests=reset.preempts,
                reset_connector=self.engine.connector is not None,
            )
        if done and reset.encoder:
            self.engine.reset_encoder_cache()
        return bool(done)

    def schedule(self) -> tuple[Any, scheduler.Plan] | None:
        has_work = getattr(self.engine, "should_schedule", self.engine.has_requests)
        if not has_work():
            self._grammars.finish_compiling()  # The core would wait for that.
        if not has_work():
            return None
        output = self._pacing.schedule()
        self._grammars.finish_compiling()
        plan = self.plans.translate(output)
        return (output, self._execute(output, plan)), plan

    def _execute(self, output: Any, plan: scheduler.Plan) -> Any:
        """What the GPU model runner does to memory, in the order of this release."""
        first_runner = not getattr(self.engine, "use_v2_model_runner", releases.since("0.35.0"))
        flushes_first = first_runner or releases.since("0.36.0")
        loads_first = getattr(output, "has_sync_kv_loads", True)
        if flushes_first:
            self.flush(output)
        self.device.zero(getattr(output, "new_block_ids_to_zero", None) or ())
        self.device.copy(getattr(output, "kv_cache_block_copies", None) or ())
        if self.config.state_groups and self.engine.connector is not None:
            self.device.move_states()
        if not flushes_first:
            self.flush(output)
        if loads_first:
            self.start_loads(output)
        self.run_model(output, plan)
        self.device.forward()
        if not loads_first:
            self.start_loads(output)
        return self.finish_step(output)

    def update(self, plan: Any, sampled: Tokens, drafts: Tokens) -> scheduler.Report:
        output, transfers = plan
        self._grammars.before_sampling(self.engine, output, self._last_drafts)
        self._last_drafts = drafts
        names = [new.req_id for new in output.scheduled_new_reqs]
        names += output.scheduled_cached_reqs.req_ids
        results = call(
            ModelRunnerOutput,
            req_ids=names,
            req_id_to_index={name: index for index, name in enumerate(names)},
            sampled_token_ids=[_SAMPLES(sampled.get(name, ())) for name in names],
            logprobs=None,
            prompt_logprobs_dict={},
            pooler_output=[],
            kv_connector_output=transfers,
        )
        clients = self.engine.update_from_output(output, results).values()
        told = [each for client in clients for each in client.outputs]
        if self.config.max_drafts and self.config.plans_in_flight == 1:
            # Otherwise the scheduler plans with placeholders, and the drafts stay in the worker.
            proposed = DraftTokenIds(list(drafts), [list(each) for each in drafts.values()])
            self.engine.update_draft_token_ids(proposed)
        for each in told:
            self._lengths[each.request_id] += len(each.new_token_ids)
        failed = tuple(each.request_id for each in told if str(each.finish_reason) == "error")
        return scheduler.Report(
            {each.request_id: tuple(each.new_token_ids) for each in told if each.new_token_ids},
            tuple(e.request_id for e in told if e.finished and e.request_id not in failed),
            failed,
        )

    def held(self) -> tuple[int, int]:
        free = self.engine.kv_cache_manager.block_pool.get_num_free_blocks()
        encoder = self.engine.encoder_cache_manager
        return self.config.num_blocks - free, encoder.cache_size - encoder.num_freeable_slots
