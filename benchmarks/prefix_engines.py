"""The same work on our prefix cache and on vLLM's, each called in its fastest ordinary way.

Each returns the hits and block tables that it arrived at, so that they can be compared.
"""

import itertools
from collections import deque
from functools import partial

from cachelaw.engines.vllm import releases  # Before vLLM, whose platform it chooses.

# isort: split
import vllm
from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.request import Request

from cachelaw_impl.prefix import HybridCache, PrefixCache

BLOCK_SIZE = 16
IN_FLIGHT = 16
WINDOWS = (None, 1024)


class Ours:
    new_cache = staticmethod(PrefixCache)

    def __init__(self, num_blocks):
        self.cache = self.new_cache(num_blocks, BLOCK_SIZE)
        self.names = itertools.count()
        self.table, self.release = self.cache.block_table, self.cache.release

    def admit(self, prompt):
        name = str(next(self.names))
        return name, self.cache.admit(name, prompt).hit_tokens

    def decode(self, requests, steps):
        append = self.cache.append
        for tokens in steps.tolist():
            for request, token in zip(requests, tokens, strict=True):
                append(request, token)


class OursBatched(Ours):
    def decode(self, requests, steps):
        for tokens in steps:
            self.cache.append_batch(requests, tokens)


class OursHybrid(Ours):
    new_cache = staticmethod(partial(HybridCache, windows=WINDOWS))

    def __init__(self, num_blocks):
        super().__init__(num_blocks)
        self.table = lambda name: [self.cache.block_table(name, g) for g in range(len(WINDOWS))]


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


def replay(engine, prompts):
    """Prompts only, with a fixed number in flight."""
    held, results = deque(), []
    for prompt in prompts:
        if len(held) == IN_FLIGHT:
            engine.release(held.popleft())
        request, hit = engine.admit(prompt)
        held.append(request)
        results.append((hit, engine.table(request)))
    for request in held:
        engine.release(request)
    return results


def generate(engine, prompts, steps):
    """One batch, from admission to release. `steps` has a row of tokens for each step."""
    requests, hits = zip(*map(engine.admit, prompts), strict=True)
    engine.decode(requests, steps)
    results = list(zip(hits, map(engine.table, requests), strict=True))
    for request in requests:
        engine.release(request)
    return results
