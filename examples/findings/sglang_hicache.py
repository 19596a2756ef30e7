"""SGLang 1.0.1 fails a request that fits its pool, while a write to the host is on its way.

This runs its real `Scheduler` with HiCache on a CPU, without cachelaw, on a model that always
samples 1. Two requests decode side by side, and one ends just as the pool is full. Its pages are
pinned until their copy is acknowledged. The other finds no slot, and is aborted with status 500.
"""

from sglang_loop import Engine, Ones

# isort: split
import torch
from sglang.srt.mem_cache.pool_host import common, mha


class Event:
    """A GPU's event, which is reached so many turns after it is recorded, or when awaited."""

    turn = delay = 0

    def __init__(self, **_):
        self.due = 0

    def record(self, *_):
        self.due = Event.turn + Event.delay

    def query(self):
        return Event.turn >= self.due

    def synchronize(self, *_):
        self.due = 0

    wait = synchronize


def run(turns):
    for _ in range(turns):
        Event.turn += 1
        engine.turn()


def errors(delay):
    Event.delay = delay
    engine.send("long", [3] * 33, 40)
    run(1)
    engine.send("short", [4] * 33, 32)
    run(60)
    assert engine.scheduler.flush_cache()
    return engine.errors()


torch.cpu.Event = Event
common._cuda_host_register = mha.transfer_kv_direct = lambda *_, **__: None
engine = Engine(
    Ones,
    {"model_type": "llama"},
    disable_overlap_schedule=True,
    max_total_tokens=128,
    enable_hierarchical_cache=True,
    hicache_io_backend="direct",
    hicache_mem_layout="layer_first",
)
for delay, title in ((1, "a copy that lands by the next turn"), (2, "one that takes a turn more")):
    failed = errors(delay)
    print(f"FAULT {title}: {failed[0]}" if failed else f"ok    {title}")
