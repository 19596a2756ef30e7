"""A whole vLLM, with one line of its worker or front end changed. Each fault is a subject."""

import inspect
import pkgutil
import textwrap
from dataclasses import replace
from functools import cache, partial

from cachelaw.engines.vllm.engine import ADAPTERS as RIGHT

WORKER = "vllm.v1.worker.cpu"
RUNNER = f"{WORKER}.standalone_model_runner:StandaloneCPUModelRunner"
STATES = f"{WORKER}.model_states.mamba_hybrid:MambaHybridModelState"
INPUTS = "vllm.v1.engine.input_processor:InputProcessor"

# The subject, the method, its text, and what that becomes.
FAULTS = {
    "table-is-overwritten": (
        "window", f"{RUNNER}.update_requests", "overwrite=False", "overwrite=True",
    ),
    "resumed-without-its-answer": (
        "window", f"{RUNNER}.add_requests",
        "new_req_data.prefill_token_ids",
        "[*new_req_data.prompt_token_ids, *[3] * 999][: len(new_req_data.prefill_token_ids)]",
    ),
    "window-is-one-short": (
        "window", f"{WORKER}.block_table:CPUBlockTables.gather_block_tables",
        ".sub(reach)", ".sub(reach - 1)",
    ),
    "state-of-the-wrong-column": (
        "state", f"{STATES}.add_request", "num_computed_tokens - 1", "num_computed_tokens",
    ),
    "no-copy-on-write": (
        "partial-state", f"{RUNNER}.update_requests",
        "if scheduler_output.kv_cache_block_copies:", "if False:",
    ),
    "chunk-restarts-its-image": (
        "images", f"{WORKER}.encoder_runner:EncoderRunner.gather_mm_embeddings",
        "encoder_output[start_idx:end_idx]", "encoder_output[: end_idx - start_idx]",
    ),
    "encoder-output-is-kept": (
        "images", f"{RUNNER}.free_states", "self.encoder_cache.free_encoder_cache(mm_hash)", "pass",
    ),
    "old-embeddings-are-served": (
        "images", f"{RUNNER}.reset_encoder_cache",
        "self.encoder_cache.reset_encoder_cache()", "pass",
    ),
    "row-keeps-its-adapter": (
        "lora", f"{WORKER}.lora_utils:LoraState.add_request",
        "self.lora_ids[req_index] = NO_LORA_ID", "pass",
    ),
    "store-is-not-awaited": (
        "offload",
        "vllm.distributed.kv_transfer.kv_connector.v1.offloading.worker"
        ":OffloadingConnectorWorker.handle_preemptions",
        "self.worker.make_compute_wait(jobs_to_flush)", "pass",
    ),
    "load-is-reported-early": (
        "simple-offload",
        "vllm.v1.simple_kv_offload.worker:SimpleCPUOffloadWorker._poll_stream_events",
        "if not event.query():", "if is_store and not event.query():",
    ),
    "salt-is-dropped": (
        "window", f"{INPUTS}.process_inputs", 'decoder_input.get("cache_salt")', "None",
    ),
    "image-is-known-by-its-length": (
        "images", f"{INPUTS}.process_inputs",
        "identifier=self._get_mm_identifier(",
        "identifier=(lambda *_: str(decoder_mm_positions[modality][idx].length))(",
    ),
    "every-answer-is-the-first": (
        "window", "vllm.v1.engine.output_processor:RequestState._new_completion_output",
        "index=self.request_index", "index=0",
    ),
    "first-answer-ends-the-stream": (
        "window", "vllm.v1.engine.parallel_sampling:ParentRequest.get_outputs",
        "finished = not self.child_requests", "finished = completion_output.finished()",
    ),
    "reset-spares-the-host": (
        "offload", "vllm.v1.engine.llm_engine:LLMEngine.reset_prefix_cache",
        "reset_running_requests, reset_connector\n", "reset_running_requests, False\n",
    ),
    "finished-row-stays": (
        "window", f"{RUNNER}.finish_requests",
        "finished_req_ids = scheduler_output.finished_req_ids",
        "finished_req_ids = set(sorted(scheduler_output.finished_req_ids)[:1])",
    ),
}  # fmt: skip


@cache
def plant(method, text, replacement):
    """Each subject is checked in a process of its own, so a fault is never taken out again."""
    owner, _, name = method.rpartition(".")
    kind = pkgutil.resolve_name(owner)
    function = inspect.unwrap(getattr(kind, name))
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(text) == 1, f"{method} has changed"
    source = source.replace(text, replacement).replace("super()", f"super({kind.__name__}, self)")
    defined = {}
    exec(compile(source, inspect.getfile(function), "exec"), function.__globals__, defined)
    setattr(kind, name, defined[name])


def _open(right, change, config):
    plant(*change)
    return right.open(config)


def _planted(name, subject, *change):
    [right] = [each for each in RIGHT if each.subject == subject]
    return replace(right, subject=name, open=partial(_open, right, change))


ADAPTERS = [_planted(name, *fault) for name, fault in FAULTS.items()]
