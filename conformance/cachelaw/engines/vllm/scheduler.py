"""The `scheduler` contract on vLLM's `Scheduler` and `AsyncScheduler`, called as its core does."""

from dataclasses import replace
from itertools import count
from typing import Any

import vllm
from vllm.config import SchedulerConfig
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.scheduler_loop import SchedulerLoop, Tokens, table_of
from cachelaw.engines.vllm import releases
from cachelaw.engines.vllm.scheduler_setup import block_hasher, call, new_scheduler, takes
from cachelaw_spec import scheduler
from cachelaw_spec.scheduler.traits import Layouts


class VllmScheduler(SchedulerLoop):
    def __init__(self, config: scheduler.Config) -> None:
        super().__init__(config)
        self.engine = new_scheduler(config)
        self.clock = count(1)

    def add(self, arrival: scheduler.Arrive) -> bool:
        media = [
            MultiModalFeatureSpec(
                data=None,
                modality="image",
                identifier=item.identifier,
                mm_position=PlaceholderRange(offset=item.offset, length=item.length),
            )
            for item in arrival.prompt.media
        ]
        lora = arrival.prompt.lora
        request = call(
            Request,
            request_id=arrival.request,
            prompt_token_ids=list(arrival.prompt.tokens),
            sampling_params=vllm.SamplingParams(
                max_tokens=len(arrival.answer), stop_token_ids=[scheduler.STOP]
            ),
            pooling_params=None,
            eos_token_id=None,
            arrival_time=float(next(self.clock)),
            mm_features=media,
            cache_salt=arrival.prompt.salt,
            lora_request=lora and LoRARequest(lora.name, lora.id, lora.path),
            priority=arrival.priority,
            block_hasher=block_hasher(self.engine, self.config.block_size),
        )
        self.engine.add_request(request)
        return True

    def cancel(self, request: str) -> None:
        self.engine.finish_requests([request], RequestStatus.FINISHED_ABORTED)

    def forget(self, reset: scheduler.Reset) -> bool:
        done = self.engine.reset_prefix_cache(*[True] * reset.preempts)
        if done and reset.encoder:
            self.engine.reset_encoder_cache()
        return bool(done)

    def schedule(self) -> tuple[Any, scheduler.Plan] | None:
        if not self.engine.has_requests():
            return None
        output = self.engine.schedule()
        work = [
            _work(output, new.req_id, new.num_computed_tokens, new.block_ids, _length(new))
            for new in output.scheduled_new_reqs
        ]
        cached = output.scheduled_cached_reqs
        for index, name in enumerate(cached.req_ids):
            length = self.engine.requests[name].num_tokens if _resumes(cached, index) else None
            start, blocks = cached.num_computed_tokens[index], cached.new_block_ids[index]
            work.append(_work(output, name, start, blocks, length))
        preempted = getattr(output, "preempted_req_ids", None) or ()
        dropped = sorted({*output.finished_req_ids, *preempted})
        evicted = sorted(output.free_encoder_mm_hashes)
        return output, scheduler.Plan(tuple(work), tuple(dropped), tuple(evicted))

    def update(self, plan: Any, sampled: Tokens, drafts: Tokens) -> scheduler.Report:
        names = [new.req_id for new in plan.scheduled_new_reqs] + plan.scheduled_cached_reqs.req_ids
        results = call(
            ModelRunnerOutput,
            req_ids=names,
            req_id_to_index={name: index for index, name in enumerate(names)},
            sampled_token_ids=[list(sampled.get(name, ())) for name in names],
            logprobs=None,
            prompt_logprobs_dict={},
            pooler_output=[],
        )
        clients = self.engine.update_from_output(plan, results).values()
        outputs = [output for client in clients for output in client.outputs]
        if self.config.max_drafts and self.config.plans_in_flight == 1:
            # Otherwise the scheduler plans with placeholders, and the drafts stay in the worker.
            proposed = DraftTokenIds(list(drafts), [list(each) for each in drafts.values()])
            self.engine.update_draft_token_ids(proposed)
        return scheduler.Report(
            {output.request_id: tuple(output.new_token_ids) for output in outputs},
            tuple(output.request_id for output in outputs if output.finished),
        )

    def held(self) -> tuple[int, int]:
        free = self.engine.kv_cache_manager.block_pool.get_num_free_blocks()
        encoder = self.engine.encoder_cache_manager
        return self.config.num_blocks - free, encoder.cache_size - encoder.num_freeable_slots


def _length(new: Any) -> int:
    """From 0.35, a preempted request comes back as a new one, with all its tokens."""
    return len(getattr(new, "prefill_token_ids", None) or new.prompt_token_ids)


def _resumes(cached: Any, index: int) -> bool:
    """Before that, it may come back among those that the worker knows."""
    if hasattr(cached, "resumed_req_ids"):
        return cached.req_ids[index] in cached.resumed_req_ids
    return hasattr(cached, "resumed_from_preemption") and cached.resumed_from_preemption[index]


def _work(output: Any, name: str, start: int, blocks: Any, length: int | None) -> scheduler.Work:
    drafts = len(output.scheduled_spec_decode_tokens.get(name, ()))
    first, *others = map(table_of, blocks or [()])
    return scheduler.Work(
        name,
        start,
        output.num_scheduled_tokens[name] - drafts,
        drafts,
        first,
        length,
        tuple(output.scheduled_encoder_inputs.get(name, ())),
        tuple(others),
    )


def _try_every_call(traits: scheduler.Traits) -> None:
    """An API that changed may fail deep inside vLLM. It must do so now, and not as a finding."""
    depth, drafts = max(traits.plans_in_flight), int(traits.drafts)
    layers = (scheduler.Layers(), scheduler.Layers("sliding", 2))
    config = scheduler.Config(2, 16, 8, 2, 0, True, depth, drafts, max_item_tokens=2)
    loop = VllmScheduler(replace(config, layers=layers, max_loras=1))
    lora, image = scheduler.Lora("name", 1, "path"), scheduler.Media("image", 0, 2)
    prompt = scheduler.Prompt((0, 0, 1), "salt", lora, (image,))
    loop.arrive(scheduler.Arrive("finishes", prompt, (1, 2, 3)))
    loop.arrive(scheduler.Arrive("aborted", prompt, (1, 2, 3)))
    loop.step(scheduler.Step(("aborted",)))
    for _ in range(8):
        loop.step(scheduler.Step())
    loop.reset(scheduler.Reset(traits.reset_preempts, traits.resets_encoder))


_WINDOWS: Layouts = (("full", "sliding"), ("sliding", "full"), ("sliding",))
_TWO_WINDOWS: Layouts = (("full", "sliding", "sliding"),)
_SYNC = scheduler.Traits(
    salt=True,
    priorities=True,
    drafts=True,
    media=True,
    whole_items=True,
    sizes_encoder_cache=releases.since("0.35.0"),
    reset_preempts=takes(Scheduler.reset_prefix_cache, "reset_running_requests"),
    resets_encoder=hasattr(Scheduler, "reset_encoder_cache"),
    lora=True,
    layouts=_WINDOWS + (_TWO_WINDOWS if releases.MIXES_WINDOWS else ()),
)
_ASYNC = replace(
    _SYNC,
    drafts=releases.since("0.11.1"),
    drafts_must_fit=True,
    plans_in_flight=(2, 3) if takes(SchedulerConfig, "async_scheduling_depth") else (2,),
)
_try_every_call(_SYNC)
_try_every_call(_ASYNC)

ADAPTERS = [
    Adapter("scheduler", VllmScheduler, subject=subject, traits=traits, version=releases.VERSION)
    for subject, traits in {"sync": _SYNC, "async": _ASYNC}.items()
]
