"""The time to key an 8 MiB tensor, as a ratio to BLAKE3 on its bytes alone."""

import statistics
import time

import torch
from blake3 import blake3

from cachelaw_impl.keys import media_key

ROUNDS = 200
OPTIONS = {"size": {"shortest_edge": 336}, "do_normalize": True, "rescale_factor": 1 / 255}


def seconds(call) -> float:
    started = time.thread_time()
    call()
    return time.thread_time() - started


def ratio(media, raw: memoryview) -> float:
    """The two alternate, so that both meet the same machine."""
    return statistics.median(
        seconds(lambda: media_key(media, model="m", modality="image", options=OPTIONS))
        / seconds(lambda: blake3(raw).hexdigest())
        for _ in range(ROUNDS)
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    tensor = torch.rand(2048, 2048).to(torch.bfloat16)
    raw = tensor.view(torch.uint8).reshape(-1).numpy().data
    array = tensor.view(torch.int16).numpy()
    for name, media in {"tensor": tensor, "array": array, "transposed tensor": tensor.T}.items():
        print(f"{name:18} {ratio(media, raw):.2f}")
