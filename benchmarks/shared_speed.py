"""Put and get of one bfloat16 tensor, beside one memory copy and vLLM's shared-memory ring.

The three take turns in one process, each cycling through the same amount of memory in /dev/shm.
The ring is left out where vLLM is not installed.
"""

import argparse
import mmap
import multiprocessing
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from importlib.util import find_spec

import torch

from cachelaw_impl.shared import Reference, Settings, SharedCache

MIB = 2**20
SIZES = {"64 KiB": MIB // 16, "1 MiB": MIB, "8 MiB": 8 * MIB, "32 MiB": 32 * MIB}


class Copy:
    def __init__(self, room):
        with tempfile.TemporaryFile(dir="/dev/shm") as file:
            file.truncate(room)
            self.memory = memoryview(mmap.mmap(file.fileno(), room))
        self.start = self.end = 0

    def put(self, key, tensor):
        self.start = self.end if self.end + tensor.nbytes <= len(self.memory) else 0
        self.end = self.start + tensor.nbytes
        self.memory[self.start : self.end] = self.source

    def get(self, key, buffer):
        self.target[:] = self.memory[self.start : self.end]
        return buffer

    def prepare(self, tensor, buffer):
        self.source, self.target = (
            each.view(torch.uint8).ravel().numpy().data for each in (tensor, buffer)
        )

    def close(self):
        self.memory.release()


class Ours:
    def __init__(self, room, chunk_bytes):
        settings = Settings(capacity_bytes=2 * room, min_age_seconds=0, chunk_bytes=chunk_bytes)
        self.cache = SharedCache.temporary(settings, evictor=False)

    def put(self, key, tensor):
        with self.cache.begin() as transaction:
            transaction.offer(key, tensor)
            [self.reference] = transaction.commit()
        assert isinstance(self.reference, Reference)

    def get(self, key, buffer):
        with self.cache.begin() as transaction:
            return transaction.get(self.reference, into=buffer)

    def prepare(self, tensor, buffer):
        """What the evictor process would do between two puts."""
        while self.cache.evict():
            pass

    def held_seconds(self):
        return self.cache._user().store.held_seconds

    def close(self):
        self.cache.close()


class OursWithoutBuffer(Ours):
    def get(self, key, buffer):
        return super().get(key, None)


class Ring:
    """Its get cannot fill a buffer, and returns a new tensor."""

    def __init__(self, room):
        from vllm.distributed.device_communicators import shm_object_storage as shm

        ring = shm.SingleWriterShmRingBuffer(room, create=True)
        self.writer = shm.SingleWriterShmObjectStorage(
            room // 3, 1, ring, reader_lock=multiprocessing.Lock()
        )
        self.reader = shm.SingleWriterShmObjectStorage.create_from_handle(self.writer.handle())
        self.reader.ser_de.tensor_decoder.pin_tensors = False  # That would need a GPU.

    def put(self, key, tensor):
        self.handle = *self.writer.put(key, tensor), self.writer.get_signature(key), key

    def get(self, key, buffer):
        return self.reader.get(*self.handle)

    def prepare(self, tensor, buffer):
        pass

    def close(self):
        del self.reader.ser_de  # It keeps views of the ring.
        self.reader.close()
        self.writer.close()


def measure(length, chunk_bytes, repeats):
    """Median milliseconds, after enough turns to have touched every page."""
    room = max(32 * MIB, min(256 * MIB, 64 * length))
    warm_up = 2 * room // length
    source = torch.rand(length // 2048, 1024).bfloat16()
    tensor, buffer = source.clone(), torch.zeros_like(source)
    subjects = {"copy": Copy(room), "ours": Ours(room, chunk_bytes)}
    if find_spec("vllm"):
        import cachelaw.engines.vllm  # noqa: F401 - it picks vLLM's platform, before vLLM can

        subjects["ours, no buffer"] = OursWithoutBuffer(room, chunk_bytes)
        subjects["ring"] = Ring(room)
    times = defaultdict(list)
    with ExitStack() as stack:
        for subject in subjects.values():
            stack.enter_context(closing(subject))
        for turn in range(warm_up + repeats):
            for name, subject in subjects.items():
                subject.prepare(tensor, buffer)
                tensor.copy_(source)  # A sender has just computed it.
                tensor[0, 0] = mark = turn % 256
                start = time.perf_counter()
                subject.put(str(turn), tensor)
                middle = time.perf_counter()
                result = subject.get(str(turn), buffer)
                times[name, "get"].append(time.perf_counter() - middle)
                times[name, "put"].append(middle - start)
                assert (result[0, 0], result[-1, -1]) == (mark, source[-1, -1])
                del result  # Or freeing it would count against the next subject.
            times["ours", "lock"].append(subjects["ours"].held_seconds())
    ms = {what: 1000 * statistics.median(values[warm_up:]) for what, values in times.items()}
    return ms | {("ours", "first"): 1000 * statistics.median(times["ours", "put"][: warm_up // 2])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunk-bytes", type=int, nargs="+", default=[Settings().chunk_bytes])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--repeats", type=int, default=100)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for chunk_bytes in arguments.chunk_bytes:
        print(f"chunks of {chunk_bytes:,} bytes: median ms, and the ratio to one copy")
        for label in arguments.sizes:
            ms = measure(SIZES[label], chunk_bytes, arguments.repeats)
            for call in ("put", "get"):
                cells = [
                    f"{name} {ms[name, call]:7.3f} ({ms[name, call] / ms['copy', call]:5.2f})"
                    for name in ("copy", "ours", "ring", "ours, no buffer")
                    if (name, call) in ms and (name, call) != ("ours, no buffer", "put")
                ]
                if call == "put":
                    cells.append(f"write lock {ms['ours', 'lock']:.3f}")
                    cells.append(f"on untouched pages {ms['ours', 'first']:.3f}")
                print(f"{label:>7} {call}", *cells, sep="   ")


if __name__ == "__main__":
    main()
