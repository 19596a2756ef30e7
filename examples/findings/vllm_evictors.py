"""The faults in vLLM's block evictors, on vLLM's own classes and without cachelaw.

Run it with vLLM 0.4.0 for the ordered dict, and with 0.6.6 for the heap.
"""

import importlib
import importlib.util
import sys

# The package's __init__ needs vLLM's compiled kernels, and the evictor does not.
sys.modules["vllm"] = importlib.util.module_from_spec(importlib.util.find_spec("vllm"))
LRUEvictor = importlib.import_module("vllm.core.evictor").LRUEvictor


def report(what, got, wanted):
    print(f"{'ok   ' if got == wanted else 'FAULT'} {what}: {got!r}, and should be {wanted!r}")


def blocks_added_out_of_order():
    evictor, block_type = LRUEvictor(), importlib.import_module("vllm.block").PhysicalTokenBlock
    for number, last_accessed in enumerate([1, 0]):
        block = block_type(None, number, 16, block_hash=number, num_hashed_tokens=16)
        block.last_accessed = last_accessed
        evictor.add(block)
    report("the access time of the victim", evictor.evict().last_accessed, 0)


def an_updated_block():
    evictor = LRUEvictor()
    evictor.add(block_id=7, content_hash=100, num_hashed_tokens=16, last_accessed=0)
    evictor.update(block_id=7, last_accessed=1)
    try:
        victim = evictor.evict()
    except ValueError as error:
        victim = error
    report("the victim after an update", victim, (7, 100))


def a_block_with_new_content():
    evictor = LRUEvictor()
    evictor.add(block_id=7, content_hash=100, num_hashed_tokens=16, last_accessed=0)
    evictor.remove(block_id=7)
    evictor.add(block_id=7, content_hash=200, num_hashed_tokens=16, last_accessed=0)
    report("the content hash of the victim", evictor.evict()[1], 200)


if hasattr(LRUEvictor, "update"):
    an_updated_block()
    a_block_with_new_content()
else:
    blocks_added_out_of_order()
