"""What a request with an image costs in `vllm serve`, with the shared cache and without.

Run it with a vLLM environment's Python. The image processor is Qwen2-VL's, and the model is the
exact one, which costs next to nothing. So the figures are those of all but the GPU's work.
"""

import base64
import io
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from cachelaw.engines.vllm.whole import files
from cachelaw.engines.vllm.whole.server import serving

IMAGES, SIDE, CLIENTS = 12, 672, 4
PHASES = {"each image 4 times at once": 4, "8 more times each": 8}
SERVERS = {
    "stock, 2 API servers": (2, False),
    "shared, 2 API servers": (2, True),
    "stock, 1 API server": (1, False),
}


def plug_in():
    """In the server: use the real processor, and count the bytes of the requests to the core."""
    import torch
    from prometheus_client import Counter
    from transformers import BatchFeature, Qwen2VLImageProcessorPil
    from vllm.v1.engine import EngineCoreRequest
    from vllm.v1.serial_utils import MsgpackEncoder

    from cachelaw.engines.vllm.whole import vision

    processor, encode = Qwen2VLImageProcessorPil(), MsgpackEncoder.encode
    sent, processed = Counter("bench_bytes", ""), Counter("bench_processed", "")

    def process(_self, hf_data, hf_kwargs):
        processed.inc(len(images := hf_data["images"]))
        pixels = [processor(each, return_tensors="pt")["pixel_values"] for each in images]
        shaped = [each.view(len(each), -1, 3) for each in pixels]
        return BatchFeature({"pixel_values": shaped, "lengths": torch.tensor([8] * len(images))})

    def count(self, message, *args, **kwargs):
        frames = encode(self, message, *args, **kwargs)
        if isinstance(message, EngineCoreRequest):
            sent.inc(sum(memoryview(frame).nbytes for frame in frames))
        return frames

    vision._Processor._call_hf_processor, MsgpackEncoder.encode = process, count


def photograph(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (24, 24, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((SIDE, SIDE)).save(data := io.BytesIO(), "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"


def ask(server, urls):
    def one(number, url):
        text = {"type": "text", "text": files.word(3 + number % 250)}
        parts = [text, {"type": "image_url", "image_url": {"url": url}}]
        server.chat({"messages": [{"role": "user", "content": parts}], "max_tokens": 1})

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(one, range(len(urls)), urls))


def totals(server):
    family = [parent := psutil.Process(server.pid), *parent.children(recursive=True)]
    seconds, counts = sum(sum(each.cpu_times()[:2]) for each in family), server.metrics()
    return np.array([seconds, counts["bench_bytes_total"], counts["bench_processed_total"]])


def measure(folder, fronts, is_shared):
    flags = ["--api-server-count", str(fronts), "--mm-processor-cache-gb", "0.5"]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cache:
        variables = {"CACHELAW_MEDIA_CACHE": cache if is_shared else ""}
        with serving(folder, flags, variables) as server:
            ask(server, [photograph(IMAGES + each) for each in range(8)])  # The first are slow.
            for phase, times in PHASES.items():
                urls = [url for each in range(IMAGES) for url in [photograph(each)] * times]
                before = totals(server)
                ask(server, urls)
                seconds, sent, processed = totals(server) - before
                yield phase, 1000 * seconds / len(urls), sent / len(urls), processed


def main():
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(__file__, Path(scratch, "bench.py"))
        (info := Path(scratch, "bench-0.dist-info")).mkdir()
        (info / "METADATA").write_text("Name: bench\nVersion: 0\n")
        (info / "entry_points.txt").write_text("[vllm.general_plugins]\nbench = bench:plug_in\n")
        print("| Server | Traffic | CPU ms a request | To stock | Bytes to the core | Processed |")
        print("| --- " * 6 + "|")
        stock = {}
        for name, layout in SERVERS.items():
            for phase, cpu_ms, sent, processed in measure(Path(scratch), *layout):
                ratio = cpu_ms / stock.setdefault(phase, cpu_ms)
                figures = f"{cpu_ms:.1f} | {ratio:.2f} | {sent:,.0f} | {processed:.0f}"
                print(f"| {name} | {phase} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
