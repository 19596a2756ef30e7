"""vLLM's front end never lets go of a request with several answers that is aborted by name.

`/abort_requests` and `LLMEngine.abort_request` give the client's id. A client that hangs up is
aborted by vLLM's own id, and leaves nothing. Needs vLLM 0.36, and not cachelaw.
"""

from vllm_scheduler import call

# isort: split
from vllm import SamplingParams
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.output_processor import OutputProcessor, RequestOutputCollector
from vllm.v1.engine.parallel_sampling import ParentRequest


def send(front_end, name, answers):
    """What `AsyncLLM.add_request` does with the front end. Returns vLLM's own id."""

    def request(own_id, params):
        unused = dict.fromkeys(
            ("mm_features", "pooling_params", "lora_request", "cache_salt", "data_parallel_rank")
        )
        return call(
            EngineCoreRequest,
            request_id=own_id,
            external_req_id=name,
            prompt_token_ids=[1, 2, 3],
            sampling_params=params,
            arrival_time=0.0,
            **unused,
        )

    parent = ParentRequest(request(f"{name}-own", SamplingParams(n=answers)))
    stream = RequestOutputCollector(parent.sampling_params.output_kind, parent.request_id)
    for index in range(answers):
        front_end.add_request(request(*parent.get_child_info(index)), None, parent, index, stream)
    return parent.request_id


for by_own_id in (True, False):
    front_end = OutputProcessor(None, collect_stats=False)
    for name in map(str, range(100)):
        own_id = send(front_end, name, answers=2)
        front_end.abort_requests([own_id if by_own_id else name], internal=by_own_id)
    assert not front_end.has_unfinished_requests()
    kept = len(front_end.parent_requests)
    way = "vLLM's own id" if by_own_id else "the client's id"
    print("FAULT" if kept else "ok   ", f"100 aborts by {way}: {kept} are in parent_requests")
