"""What an idle vLLM still holds, in its front end, its scheduler and its worker."""

from typing import Any


def held(front_end: Any, scheduler: Any, runner: Any) -> dict[str, int]:
    pool, books = scheduler.kv_cache_manager.block_pool, scheduler.encoder_cache_manager
    in_worker = {*runner.req_states.req_id_to_index, *runner.lora_state.lora_requests}
    outputs = set[str]()
    if runner.encoder_cache is not None:
        in_worker.update(runner.encoder_cache.mm_features)
        outputs.update(runner.encoder_cache.encoder_outputs)
    return {
        "blocks": pool.num_gpu_blocks - 1 - pool.get_num_free_blocks(),
        "encoder tokens": books.cache_size - books.num_freeable_slots,
        "encoder outputs off the books": len(outputs.difference(books.cached, books.freed)),
        "requests in the scheduler": len(scheduler.requests),
        "requests in the worker": len(in_worker),
        "requests in the front end": len(front_end.request_states or front_end.external_req_ids),
        "parents of several answers": len(front_end.parent_requests),
    }
