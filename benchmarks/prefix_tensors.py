"""Moving KV blocks, beside one plain copy of as many bytes. On CUDA if there is a GPU."""

import time

import torch

from cachelaw_impl.kv import KVPool
from cachelaw_impl.prefix import Transfer

# The blocks of an 8B model: 32 KiB of keys a layer, and 2 MiB in all.
SHAPE = {"block_size": 16, "num_heads": 8, "head_size": 128, "dtype": torch.bfloat16}


def compare(title, device, ours, plain):
    best = [float("inf")] * 2
    for _ in range(15):
        for index, work in enumerate((ours, plain)):
            started = time.perf_counter()
            work()
            if device == "cuda":
                torch.cuda.synchronize()
            best[index] = min(best[index], time.perf_counter() - started)
    return title, *best


def device_rows(device):
    """Each work, with our seconds and the plain copy's. `./dev gpu` runs this too."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    source, target = (torch.ones(2**26, dtype=torch.bfloat16, device=device) for _ in range(2))
    host = torch.ones(2**26, dtype=torch.bfloat16, pin_memory=device == "cuda")

    pool = KVPool(num_layers=1, num_blocks=4096, device=device, **SHAPE)
    table, out = torch.randperm(4096, device=device)[:2048] + 1, target.view(2, -1, 8, 128)
    gather = lambda: pool.gather(0, table, out)  # noqa: E731
    yield compare("Gather 128 MiB", device, gather, lambda: target.copy_(source))

    pool = KVPool(num_layers=32, num_blocks=128, device=device, host_blocks=64, **SHAPE)
    blocks = (torch.randperm(128)[:64] + 1).tolist()
    out, back = ([Transfer(way, b, slot) for slot, b in enumerate(blocks)] for way in (True, False))
    yield compare("Offload 128 MiB", device, lambda: pool.transfer(out), lambda: host.copy_(source))
    yield compare("Load 128 MiB", device, lambda: pool.transfer(back), lambda: target.copy_(host))


def tensor_rows():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for title, ours, plain in device_rows(device):
        times = (f"{1e3 * seconds:.2f} ms" for seconds in (ours, plain))
        yield f"{title} ({device})", *times, f"{ours / plain:.2f}"


if __name__ == "__main__":
    for row in tensor_rows():
        print(*row, sep=" | ")
