"""A store that vLLM's offloading ARC refuses though it could evict, without cachelaw.

Run it with any release from 0.19.0 to 0.30.0. While T1 is under its target, the policy looks for a
victim only in T2. If all of T2 is being loaded, it gives up, however many blocks of T1 are idle.
"""

# ruff: noqa: E402

import inspect
import os
import sys
from types import SimpleNamespace

# Left alone, vLLM would find a GPU's driver and load its kernels. No GPU is needed or touched.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
sys.modules["vllm.third_party.pynvml"] = None
import vllm.platforms

del sys.modules["vllm.third_party.pynvml"]
vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()

from vllm.v1.kv_offload.cpu.manager import CPUOffloadingManager

REQUEST = SimpleNamespace(req_id="request", kv_transfer_params=None)


def call(function, *arguments, **offered):
    """With those of the arguments that this release takes."""
    taken = inspect.signature(function).parameters
    offered["req_context"] = REQUEST
    return function(*arguments, **{name: offered[name] for name in offered if name in taken})


def store(name):
    """As the connector does for a request that misses. Returns whether the block was taken."""
    keys = [name.encode() * 8]
    call(manager.touch, keys)
    taken = call(manager.prepare_store, keys) is not None
    if taken:
        call(manager.complete_store, keys)
    return taken


manager = call(CPUOffloadingManager, block_size=16, num_blocks=3, num_chunks=3, cache_policy="arc")
assert all(map(store, "abc"))
call(manager.touch, [b"c" * 8])  # A hit moves c to T2,
call(manager.prepare_load, [b"c" * 8])  # and its load is still under way.
assert all(map(store, "deab"))  # The ghosts of a and b raise the target of T1 to 2,
taken = store("d")  # and that of d to 3, while T1 holds a and b.
print(f"{'ok   ' if taken else 'FAULT'} with 2 of 3 blocks idle, the store was taken: {taken}")
