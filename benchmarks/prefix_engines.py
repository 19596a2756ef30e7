"""The work of `prefix_work` on vLLM's cache, called in its fastest ordinary way."""

import itertools

from prefix_work import BLOCK_SIZE, WINDOWS

from cachelaw.engines.vllm import releases  # Before vLLM, whose platform it chooses.

# isort: split
import vllm
from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.request import Request


class Vllm:
    def __init__(self, num_blocks, hash_name="sha256", **layers):
        function = get_hash_fn_by_name(hash_name)
        init_none_hash(function)
        self.hasher = get_request_block_hasher(BLOCK_SIZE, function)
        self.manager = releases.new_manager(num_blocks, BLOCK_SIZE, **layers)
        self.names, self.sampling = itertools.count(), vllm.SamplingParams()
        self.release = self.manager.free

    def admit(self, prompt):
        name = str(next(self.names))
        request = Request(name, prompt, self.sampling, None, block_hasher=self.hasher)
        blocks, hit = releases.lookup(self.manager, request)
        self.manager.allocate_slots(request, len(prompt) - hit, hit, blocks)
        request.num_computed_tokens = len(prompt)
        return request, hit

    def table(self, request):
        return self.manager.get_block_ids(request.request_id)[0]

    def decode(self, requests, steps):
        allocate = self.manager.allocate_slots
        for tokens in steps.tolist():
            for request, token in zip(requests, tokens, strict=True):
                request.append_output_token_ids(token)
                allocate(request, 1)
                request.num_computed_tokens += 1


class VllmHybrid(Vllm):
    def __init__(self, num_blocks, sparse_windows=False):
        super().__init__(num_blocks, windows=WINDOWS, sparse_windows=sparse_windows)

    def table(self, request):
        return self.manager.get_block_ids(request.request_id)
