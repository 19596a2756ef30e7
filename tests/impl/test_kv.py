"""The tensor side. The oracle checks it together with the index in test_prefix_laws."""

import random
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cachelaw_impl.kv import BatchTables, KVPool
from cachelaw_impl.kv.host import chunk_lengths
from cachelaw_impl.prefix import Transfer, UnknownRequestError

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CUDA = pytest.param("cuda", marks=(needs_gpu, pytest.mark.cuda))
each_device = pytest.mark.parametrize("device", ["cpu", CUDA])
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]


def new_pool(device, dtype=torch.float32, **sizes):
    shape = {"num_layers": 2, "num_blocks": 4, "block_size": 2, "num_heads": 3, "head_size": 4}
    return KVPool(**shape | {"host_blocks": 2} | sizes, dtype=dtype, device=device)


def random_bits(dtype, device, *shape):
    """Every pattern, NaNs included, must come back as it went in."""
    generator = torch.Generator().manual_seed(0)
    size = (*shape[:-1], shape[-1] * dtype.itemsize)
    return torch.randint(256, size, dtype=torch.uint8, generator=generator).to(device).view(dtype)


def same_bits(one, other):
    return torch.equal(one.view(torch.uint8), other.view(torch.uint8))


@each_device
@pytest.mark.parametrize("dtype", DTYPES)
def test_kv_survives_a_write_a_copy_and_a_trip_to_the_host(device, dtype):
    pool, rows = new_pool(device, dtype), random_bits(dtype, device, 2, 2, 4, 3, 4)
    for layer in range(2):
        pool.write(layer, torch.tensor([6, 7, 2, 3], device=device), *rows[layer])
    pool.copy_blocks([3, 1], [1, 2])
    pool.transfer([Transfer(True, 1, 1), Transfer(False, 4, 1), Transfer(False, 1, 0)])
    for layer in range(2):
        keys, values = pool.gather(layer, torch.tensor([[4, 2], [3, 0]], device=device))
        assert keys.dtype == dtype
        assert same_bits(keys[0], rows[layer, 0])
        assert same_bits(values[0], rows[layer, 1])
        assert same_bits(pool.layer(layer)[1][3], rows[layer, 1, :2])
        assert not keys[1, 2:].view(torch.uint8).any()


@each_device
@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e4m3fn])
@pytest.mark.parametrize("width", [1, 5, 6])
def test_a_state_shares_the_blocks_of_kv_and_survives_a_trip_to_the_host(device, dtype, width):
    shape = (width * dtype.itemsize, 2)  # Within the keys, into the values, and all of both.
    pool, states = new_pool(device, dtype), random_bits(torch.float32, device, 2, *shape)
    kv = random_bits(dtype, device, 2, 3, 4)
    pool.write(1, torch.tensor([4, 5], device=device), kv, kv)
    pool.write_states(1, torch.tensor([3, 1], device=device), states)
    pool.transfer([Transfer(True, 3, 0), Transfer(False, 4, 0)])
    pool.zero_blocks([3])
    found = pool.read_states(1, torch.tensor([4, 1, 0, 3], device=device), shape, torch.float32)
    assert same_bits(found[:2], states)
    assert not found[2:].view(torch.uint8).any()
    assert all(same_bits(half[2], kv) for half in pool.layer(1))
    with pytest.raises(ValueError, match=f"does not fit a layer's block of {48 * dtype.itemsize}"):
        pool.write_states(0, torch.tensor([1], device=device), states.new_zeros(1, 49))
    with pytest.raises(ValueError, match="a row for each of 1 blocks"):
        pool.write_states(0, torch.tensor([1], device=device), states)


def two_steps(device):
    tables = BatchTables(max_requests=2, max_blocks=4, block_size=2, device=device)
    tables.add("gone", [9, 8, 7])
    tables.add("a", [3, 1])
    tables.step(["gone"], [0], [5])
    tables.extend("gone", [6])
    tables.remove("gone")
    tables.add("b", [2])
    tables.extend("a", [4])
    return tables.step(["b", "a"], [1, 2], [1, 3])


@each_device
def test_a_step_has_padded_tables_and_a_slot_for_each_token(device):
    batch = two_steps(device)
    assert batch.tables.tolist() == [[2, 0, 0], [3, 1, 4]]
    assert batch.positions.tolist() == [1, 2, 3, 4]
    assert batch.slots.tolist() == [5, 2, 3, 8]


def whole_step(device):
    batch, pool = two_steps(device), new_pool(device, num_blocks=9)
    pool.transfer([Transfer(True, 1, 0), Transfer(False, 2, 0)])
    pool.copy_blocks([1], [2])
    pool.write(0, batch.slots, *torch.ones(2, 4, 3, 4, device=device))
    return (*batch, *pool.gather(0, batch.tables), *pool.layer(1))


def test_a_step_stays_on_its_device_and_reads_nothing_back():
    """A meta tensor has no data, so reading one on the host would raise."""
    assert {tensor.device.type for tensor in whole_step("meta")} == {"meta"}


@needs_gpu
@pytest.mark.cuda
def test_a_step_never_synchronises():
    whole_step("cuda")  # Warms the allocators up.
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert all(tensor.is_cuda for tensor in whole_step("cuda"))
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
@pytest.mark.cuda
def test_a_block_in_flight_is_neither_read_nor_overwritten():
    """Blocks of 64 MiB take far longer to cross the bus than to be written on the device."""
    pool = new_pool("cuda", num_layers=1, block_size=2048, num_heads=32, head_size=128)
    slots, rows = torch.arange(2048, 4096, device="cuda"), torch.ones(2048, 32, 128, device="cuda")
    for turn in range(1, 6):
        pool.write(0, slots, rows * turn, rows * turn)
        pool.transfer([Transfer(True, 1, 0)])
        pool.write(0, slots, -rows, -rows)
        pool.transfer([Transfer(False, 2, 0)])
        assert all((half == turn).all() for half in pool.gather(0, slots[:1] * 0 + 2))


@needs_gpu
@pytest.mark.cuda
def test_a_graph_is_captured_after_a_transfer_and_its_replay_sees_later_ones():
    pool, table = new_pool("cuda"), torch.tensor([2], device="cuda")
    slots, rows = torch.tensor([2, 3], device="cuda"), torch.ones(2, 3, 4, device="cuda")
    pool.gather(0, table)
    pool.transfer([Transfer(True, 1, 0)])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        keys, _ = pool.gather(0, table)
    for turn in range(1, 4):
        pool.write(0, slots, rows * turn, rows)
        pool.transfer([Transfer(True, 1, 0), Transfer(False, 2, 0)])
        graph.replay()
        assert (keys == turn).all()


@needs_gpu
@pytest.mark.cuda
def test_another_stream_waits_for_a_load():
    pool = new_pool("cuda", num_layers=1, block_size=2048, num_heads=32, head_size=128)
    table, other = torch.tensor([2], device="cuda"), torch.cuda.Stream()
    pool.layer(0)[0][1] = 7
    torch.cuda.synchronize()
    pool.transfer([Transfer(True, 1, 0), Transfer(False, 2, 0)])
    with torch.cuda.stream(other):
        assert (pool.gather(0, table)[0] == 7).all()
    assert all(chunk.is_pinned() for chunk in pool._host.chunks)


@pytest.mark.parametrize(
    ("capturing", "done", "calls"),
    [(True, False, []), (False, False, ["query", "wait"] * 2), (False, True, ["query"])],
)
def test_copies_are_waited_for_until_done_and_never_in_a_capture(
    capturing, done, calls, monkeypatch
):
    """With stand-ins for the stream and the event."""
    pool, seen = new_pool("cpu"), []
    pool._copies_done = SimpleNamespace(query=lambda: seen.append("query") or done)
    stream = SimpleNamespace(wait_event=lambda event: seen.append("wait"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: capturing)
    pool.layer(0), pool.layer(1)
    assert seen == calls


@pytest.mark.parametrize(("slots", "size"), [(16_385, 2**21), (9000, 36 * 2**16), (3, 7), (0, 8)])
def test_rounding_each_pinned_allocation_up_wastes_under_a_slot_for_each(slots, size):
    lengths = list(chunk_lengths(slots, size))
    pinned = sum(1 << (length * size - 1).bit_length() for length in lengths)
    assert sum(lengths) == slots
    assert len(lengths) <= 2 * slots.bit_length()
    assert pinned <= (slots + len(lengths)) * size


@each_device
@pytest.mark.parametrize("staging_blocks", [3, 100])
def test_batched_transfers_do_what_they_would_one_by_one(device, staging_blocks, monkeypatch):
    pool, rng = new_pool(device, num_blocks=9, host_blocks=7), random.Random(0)
    pool._over_a_bus = True
    monkeypatch.setattr("cachelaw_impl.kv.pool.STAGING_BYTES", staging_blocks * 384)
    blocks, slots = list(range(10)), [None] * 7
    for _ in range(30):
        for block in range(1, 10):
            blocks[block] = rng.randrange(1000)
            for half in (*pool.layer(0), *pool.layer(1)):
                half[block] = blocks[block]
        transfers = []
        for to_host in rng.choices((True, False), k=3):
            for _ in range(rng.randrange(8)):
                block, slot = rng.randint(1, 9), rng.randrange(7)
                outward = to_host or slots[slot] is None
                transfers.append(Transfer(outward, block, slot))
                blocks[block] = slots[slot] = blocks[block] if outward else slots[slot]
        pool.transfer(transfers)
        for half in (*pool.layer(0), *pool.layer(1)):
            assert half[1:].flatten(1).tolist() == [[value] * 24 for value in blocks[1:]]


@pytest.mark.parametrize("to_host", [True, False])
def test_scattered_blocks_cross_the_bus_in_one_contiguous_copy(to_host):
    copies = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments, keywords=None):
            if function is torch.ops.aten.copy_.default:
                copies.append([each.is_contiguous() for each in arguments[:2]])
            return function(*arguments, **keywords or {})

    pool = new_pool("meta", num_blocks=40, num_heads=4, host_blocks=16)
    with Watch():
        pool.transfer([Transfer(to_host, 2 * slot + 1, slot) for slot in reversed(range(16))])
    assert copies == [[True, True]]


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda p, t: p.write(0, torch.tensor([2]), *torch.ones(2, 1, 3, 5)), ValueError, "shape"),
        (lambda p, t: p.gather(0, torch.tensor([1]), torch.ones(3)), ValueError, "out must be"),
        (lambda p, t: p.copy_blocks([1, 2], [3, 3]), ValueError, "a target of its own"),
        (lambda p, t: p.copy_blocks([1], [5]), IndexError, "no block 5"),
        (lambda p, t: p.transfer([Transfer(True, 1, 2)]), IndexError, "no host slot 2"),
        (lambda p, t: t.add("a", [1]), ValueError, "already has a table"),
        (lambda p, t: t.add("b", [1]), ValueError, "only 1 requests"),
        (lambda p, t: t.extend("a", [2, 3]), ValueError, "over the limit of 2"),
        (lambda p, t: t.remove("b"), UnknownRequestError, "no table for request 'b'"),
        (lambda p, t: t.step(["a"], [1], [2]), ValueError, "'a' has no slots"),
    ],
)
def test_misuse_is_named(misuse, error, words):
    tables = BatchTables(max_requests=1, max_blocks=2, block_size=2)
    tables.add("a", [4])
    with pytest.raises(error, match=words):
        misuse(new_pool("cpu"), tables)
    assert tables.step(["a"], [0], [2]).slots.tolist() == [8, 9]
