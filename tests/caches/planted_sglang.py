"""Faults planted in SGLang's scheduler and caches, each by one edit of one function.

Run in SGLang's environment, it searches each until a law breaks, and prints a line of JSON for it.
"""

import inspect
import json
import pkgutil
import sys
import textwrap
from dataclasses import dataclass, replace
from functools import partial

SCHEDULER = "managers.scheduler:Scheduler"
RUNNER = "model_executor.model_runner:ModelRunner._maybe_execute_deferred_mamba_cow_and_clear"


@dataclass(frozen=True)
class Fault:
    subject: str
    law: str
    function: str
    old: str
    new: str


FAULTS = {
    "new-weights-keep-the-cache": Fault(
        "overlap",
        "answer-is-exact",
        "managers.scheduler_components.weight_updater:"
        "SchedulerWeightUpdaterManager.flush_cache_after_weight_update",
        "if recv_req.flush_cache and",
        "if False and",
    ),
    "the-salt-is-dropped": Fault(
        "normal",
        "hit-is-earned",
        f"{SCHEDULER}._handle_generate_request",
        "cache_salt=recv_req.cache_salt",
        "cache_salt=None",
    ),
    "a-retracted-request-is-lost": Fault(
        "overlap",
        "requests-finish",
        f"{SCHEDULER}.update_running_batch",
        "self._add_request_to_queue(req, is_retracted=True)",
        "pass",
    ),
    "a-retraction-repeats-the-answer": Fault(
        "mixed",
        "answer-is-exact",
        "managers.req:Req.reset_for_retract",
        "self.prefix_len = 0",
        "self.prefix_len = self.send_token_offset = 0",
    ),
    "an-abort-keeps-its-lock": Fault(
        "overlap",
        "everything-is-freed",
        "mem_cache.common:release_kv_cache",
        "tree_cache.unlock(req.lock)",
        "type(req.finished_reason).__name__ == 'FINISH_ABORT' or tree_cache.unlock(req.lock)",
    ),
    "the-window-is-freed-early": Fault(
        "sliding",
        "answer-is-exact",
        "managers.schedule_batch:ScheduleBatch.maybe_evict_swa",
        "req, req.seqlen - 1, eviction_interval",
        "req, req.seqlen + 2, eviction_interval",
    ),
    "a-new-state-is-not-cleared": Fault(
        "mamba", "answer-is-exact", RUNNER, "mamba_clear_indices) > 0", "mamba_clear_indices) > 9"
    ),
    "a-hit-does-not-restore-its-state": Fault(
        "mamba", "answer-is-exact", RUNNER, "cow_src_indices) > 0", "cow_src_indices) > 9"
    ),
    "a-pass-does-not-wait-for-its-load": Fault(
        "hicache",
        "answer-is-exact",
        "managers.cache_controller:LayerDoneCounter.wait_until",
        "self.events[self.consumer_index].wait(threshold)",
        "pass",
    ),
    "a-write-back-is-not-waited-for": Fault(
        "hicache-write-back",
        "answer-is-exact",
        "mem_cache.unified_radix_cache:UnifiedRadixCache._fence_write_back_on_streams",
        ".wait_event(ack.finish_event)",
        "",
    ),
}


def plant(fault):
    function = inspect.unwrap(pkgutil.resolve_name(f"sglang.srt.{fault.function}"))
    source = textwrap.dedent(inspect.getsource(function))
    assert fault.old in source, f"SGLang has changed: {fault}"
    edited = "from __future__ import annotations\n" + source.replace(fault.old, fault.new)
    module = compile(edited, function.__code__.co_filename, "exec")
    [function.__code__] = [x for x in module.co_consts if inspect.iscode(x)]


def open_with(fault, open_engine, config):
    plant(fault)
    return open_engine(config)


def __getattr__(name):
    """The adapters need SGLang, and the list above does not."""
    if name != "ADAPTERS":
        raise AttributeError(name)
    from cachelaw.engines.sglang.engine import ADAPTERS

    right = {adapter.subject: adapter for adapter in ADAPTERS}
    return [
        replace(right[x.subject], subject=name, open=partial(open_with, x, right[x.subject].open))
        for name, x in FAULTS.items()
    ]


def main(seed, names, **options):
    from cachelaw.wire.client import connect
    from cachelaw_oracle import search

    with connect(f"{__file__}:ADAPTERS", timeout_seconds=60, **options) as subjects:
        for each in (each for each in subjects if each.name in (names or FAULTS)):
            law = f"engine.{FAULTS[each.name].law}"

            def is_caught(tally, law=law):
                return law in dict(tally.findings.keys())

            tally = search(each.subject, seed, watch=is_caught, shrinks=False, subjects=8)
            print(json.dumps([each.name, tally.histories, [*tally.findings]]), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
