"""Put, get and view of one bfloat16 tensor, beside one memory copy and vLLM's shared-memory ring.

They take turns in one process, each cycling through the same amount of memory in /dev/shm.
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
ROWS = {
    "Copy in": (("copy", "put"), None),
    "Put": (("ours", "put"), "put"),
    "The ring's put": (("ring", "put"), "put"),
    "Write lock held, in all": (("ours", "lock"), None),
    "Put to unused pages": (("ours", "first"), "put"),
    "Copy out": (("copy", "get"), None),
    "Get `into`": (("ours", "get"), "get"),
    "Get": (("ours", "allocate"), "get"),
    "The ring's get": (("ring", "get"), "get"),
    "View": (("ours", "view"), "get"),
    "View, read every page, drop": (("ours", "used view"), "get"),
}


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
    def __init__(self, room):
        settings = Settings(capacity_bytes=2 * room, min_age_seconds=0)
        self.cache = SharedCache.temporary(settings, evictor=False)
        self.store = self.cache._user().store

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
        self.store.held_ns = 0

    def allocate(self, key, buffer):
        with self.cache.begin() as transaction:
            return transaction.get(self.reference)

    def view(self, key, buffer):
        with self.cache.begin() as transaction:
            return transaction.view(self.reference)

    def close(self):
        self.cache.close()


class Ring:
    """Its get cannot fill a buffer, and returns a new tensor."""

    def __init__(self, room):
        import cachelaw.engines.vllm  # noqa: F401 - it picks vLLM's platform, before vLLM can

        # isort: split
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


def measure(length, repeats):
    """Median milliseconds, after enough turns to have touched every page."""
    room = max(32 * MIB, min(256 * MIB, 64 * length))
    warm_up = 2 * room // length
    source = torch.rand(length // 2048, 1024).bfloat16()
    tensor, buffer = source.clone(), torch.zeros_like(source)
    kinds = {"copy": Copy, "ours": Ours} | ({"ring": Ring} if find_spec("vllm") else {})
    times = defaultdict(list)
    with ExitStack() as stack:
        subjects = {name: stack.enter_context(closing(kind(room))) for name, kind in kinds.items()}
        for turn in range(warm_up + 3 * repeats):
            for name, subject in subjects.items():
                read = ("get", "allocate", "view")[turn % 3] if name == "ours" else "get"
                subject.prepare(tensor, buffer)
                tensor.copy_(source)  # A sender has just computed it.
                tensor[0, 0] = mark = turn % 256
                start = time.perf_counter()
                subject.put(str(turn), tensor)
                middle = time.perf_counter()
                result = getattr(subject, read)(str(turn), buffer)
                end = time.perf_counter()
                assert (result[0, 0], result[-1, -1]) == (mark, source[-1, -1])
                using = time.perf_counter()
                if read == "view":
                    result[::2, 0].clone()  # A byte of every page.
                del result  # Or freeing it would count against the next subject.
                if turn >= warm_up:
                    times[name, "used " + read].append(end - middle + time.perf_counter() - using)
                    times[name, read].append(end - middle)
                    times[name, "put"].append(middle - start)
                elif turn < warm_up // 2:
                    times[name, "first"].append(middle - start)
            if turn >= warm_up:
                times["ours", "lock"].append(subjects["ours"].store.held_ns / 1e9)
    return {what: 1000 * statistics.median(values) for what, values in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--repeats", type=int, default=100, help="of each kind of read")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    results = {label: measure(SIZES[label], arguments.repeats) for label in arguments.sizes}
    print("| Median ms, and the ratio to one copy |", " | ".join(results), "|")
    print("| --- " * (len(results) + 1) + "|")
    for title, (what, peer) in ROWS.items():
        cells = [
            f"{ms[what]:.3f}" + (f" ({ms[what] / ms['copy', peer]:.2f})" if peer else "")
            for ms in results.values()
            if what in ms
        ]
        if cells:
            print(f"| {title} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
