"""What can be stored, and that it comes back exactly."""

import collections
import enum
import warnings
from types import SimpleNamespace

import hypothesis
import msgspec
import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from cachelaw_impl.shared import DamagedError, Inline, Reference, codec, tensors
from cachelaw_impl.shared.writer import cut
from caches.shared_helpers import MIB, get, keys, open_cache, put

torch = pytest.importorskip("torch")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
seeded = hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=100)
DTYPES = sorted(
    {d for d in vars(torch).values() if isinstance(d, torch.dtype) and ".q" not in str(d)}, key=str
)


@pytest.fixture
def cache(tmp_path):
    with open_cache(tmp_path, chunk_bytes=4080) as opened:
        yield opened


def exactly(value):
    """A form that is equal only for values of the same types and bits."""
    if type(value) is dict:
        return dict, [(exactly(key), exactly(item)) for key, item in value.items()]
    if type(value) in (list, tuple):
        return type(value), [exactly(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    return type(value), repr(value)


scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(2**63 - 2, 2**64 + 2),
    st.floats(),
    st.complex_numbers(),
    st.text(st.characters(exclude_categories=())),
    st.binary(),
)
dtypes = arrays.scalar_dtypes() | arrays.byte_string_dtypes() | arrays.array_dtypes()
some_arrays = arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0))
values = st.recursive(
    scalars | some_arrays | some_arrays.map(np.transpose) | st.binary().map(bytearray),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.tuples(inner, inner)
        | st.dictionaries(scalars | st.tuples(scalars), inner, max_size=4)
    ),
    max_leaves=8,
)


def test_any_nested_value_comes_back_exactly(cache):
    @hypothesis.settings(seeded, max_examples=60)
    @hypothesis.given(values, values)
    def check(payload, metadata):
        cache.reset()
        reference = put(cache, "key", payload, metadata)
        with cache.begin() as transaction:
            assert exactly(transaction.get(reference)) == exactly(payload)
            assert exactly(transaction.metadata("key")) == exactly(metadata)

    check()


@pytest.mark.parametrize(
    "value",
    [
        np.float32(1.5),
        np.bool_(True),
        np.str_("é"),
        np.str_(""),
        np.datetime64("2020-02-29"),
        np.arange(10)[::-2],
        np.arange(10)[3::20],
        np.broadcast_to(np.int16(3), (4, 5)),
        np.frombuffer(b"read only", np.uint8),
        np.zeros(2, np.dtype([("a", "u1"), ("b", ">f8", (2,))], align=True)),
    ],
    ids=repr,
)
def test_unusual_numpy_values(cache, value):
    assert exactly(get(cache, put(cache, "key", value))) == exactly(value)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_in_every_arrangement(cache, dtype):
    width = dtype.itemsize
    bits = np.random.default_rng(0).integers(0, 2 if dtype is torch.bool else 256, (30, 50, width))
    bits = bits.astype(np.uint8)
    with warnings.catch_warnings(action="ignore"):  # complex32 is "experimental".
        whole = torch.from_numpy(bits).view(dtype)[..., 0]
        views = [whole, whole.T, whole[3:9, ::7], whole[2, 3], whole[:0], whole[:1, 4]]
        found = get(cache, put(cache, "key", [b"odd", *views]))[1:]
    expected = [bits, bits.swapaxes(0, 1), bits[3:9, ::7], bits[2, 3], bits[:0], bits[:1, 4]]
    for tensor, view, wanted in zip(found, views, expected, strict=True):
        assert (tensor.dtype, tensor.shape) == (dtype, view.shape)
        assert tensor.data_ptr() % width == 0
        if tensor.numel():
            assert tensor.reshape(-1).view(torch.uint8).numpy().tobytes() == wanted.tobytes()


def test_lazy_and_tracked_tensors_are_stored_by_value(cache):
    z = torch.tensor([1 + 2j, 3 - 4j])
    given = [z.conj(), z.conj().imag, torch.nn.Parameter(torch.ones(2)), torch.ones(1).expand(3, 4)]
    for found, wanted in zip(get(cache, put(cache, "key", given)), given, strict=True):
        assert torch.equal(found, wanted)
        assert not found.requires_grad


def test_what_is_returned_is_the_callers_own(tmp_path):
    with open_cache(tmp_path) as cache:
        reference = put(cache, "key", [torch.arange(9000), np.arange(9000)])
        first, second = get(cache, reference), get(cache, reference)
        first[0].zero_()
        first[1].fill(0)
        assert get(cache, reference)[0][-1] == 8999
        for number in range(30):
            put(cache, str(number), bytes(MIB))
    assert second[0].tolist() == second[1].tolist() == list(range(9000))


@pytest.mark.parametrize(
    "buffer_of",
    [bytearray, lambda n: np.zeros(n, np.uint8), lambda n: torch.zeros(n, dtype=torch.bfloat16)],
    ids=["bytearray", "array", "tensor"],
)
def test_a_get_fills_the_callers_buffer(cache, buffer_of):
    reference = put(cache, "key", {"pixels": torch.arange(5000, dtype=torch.int32)})
    with cache.begin() as transaction:
        buffer = buffer_of(transaction.nbytes(reference))
        found = transaction.get(reference, into=buffer)["pixels"]
    assert found.tolist() == list(range(5000))
    buffer[0] = 1
    assert found[0] != 0


@pytest.mark.parametrize(
    ("options", "error", "reason"),
    [
        ({"into": bytearray(79)}, ValueError, "has 79 bytes, and the item needs 80"),
        ({"into": bytes(80)}, ValueError, "writable"),
        ({"into": np.zeros(400)[::2]}, ValueError, "contiguous"),
        ({"into": torch.zeros(400)[::2]}, ValueError, "contiguous"),
        ({"into": np.zeros(400, np.uint8)[1:]}, ValueError, "multiple of 16"),
        ({"into": np.empty(80, object)}, TypeError, "array of objects"),
        ({"into": [0] * 80}, TypeError, "must be a buffer"),
        ({"into": bytearray(80), "device": "cpu"}, ValueError, "not both"),
    ],
)
def test_an_unfit_buffer_is_refused(cache, options, error, reason):
    with pytest.raises(error, match=reason):
        get(cache, put(cache, "key", np.ones(10)), **options)


def test_a_device_gets_the_tensors_and_the_rest_leaves_the_staging_memory(cache):
    reference = put(cache, "key", [torch.ones(3, 4, dtype=torch.bfloat16), np.arange(5)])
    tensor, array = get(cache, reference, device="meta")
    assert (tensor.device.type, tensor.shape, tensor.dtype) == ("meta", (3, 4), torch.bfloat16)
    assert array.flags.owndata
    assert array.tolist() == [0, 1, 2, 3, 4]
    assert get(cache, reference, device="cpu")[0].sum() == 12


@pytest.mark.cuda
@needs_cuda
def test_cuda_tensors_are_stored_and_delivered(cache):
    given = [torch.rand(300, 200, device="cuda").to(d).T for d in (torch.float, torch.bfloat16)]
    reference = put(cache, "key", given)
    for device in ("cuda", None):
        for found, wanted in zip(get(cache, reference, device=device), given, strict=True):
            assert found.is_cuda == bool(device)
            assert torch.equal(found.cuda(), wanted)


@pytest.mark.cuda
@needs_cuda
def test_cuda_deliveries_reuse_one_pinned_buffer(cache):
    references = [put(cache, str(n), torch.full((99_999,), n)) for n in range(4)]
    found = [get(cache, references[0], device="cuda")]
    pinned = tensors._pinned[-1][0]
    found += [get(cache, reference, device="cuda") for reference in references[1:]]
    assert pinned.is_pinned()
    assert tensors._pinned[-1][0] is pinned
    assert [tensor.unique().tolist() for tensor in found] == [[0], [1], [2], [3]]


@pytest.mark.cuda
@needs_cuda
def test_a_get_does_not_wait_for_a_busy_cuda_stream(cache):
    references = [put(cache, str(n), torch.full((99_999,), n)) for n in range(2)]
    with cache.begin() as transaction:  # To get memory, of either kind, can wait for the device.
        torch.cuda._sleep(10**9)
        found = [transaction.get(reference, device="cuda") for reference in references]
    del found
    with cache.begin() as transaction:
        torch.cuda._sleep(2 * 10**9)
        found = [transaction.get(reference, device="cuda") for reference in references]
        assert not torch.cuda.current_stream().query()
    assert torch.cuda.current_stream().query()
    assert [tensor.unique().tolist() for tensor in found] == [[0], [1]]


class SlowStream:
    """Stands in for a CUDA stream that does nothing until it is waited for."""

    def __init__(self, cache, monkeypatch):
        self.cache, self.copies, self.done, self.buffers = cache, [], 0, 0
        self.snapshots_at_waits, empty = [], torch.empty

        def pin(*shape, pin_memory=False, **options):
            self.buffers += pin_memory
            return empty(*shape, **options)

        monkeypatch.setattr(torch, "empty", pin)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _device: self)
        monkeypatch.setattr(tensors, "deliver", self.deliver)
        monkeypatch.setattr(tensors, "_pinned", collections.deque())

    def deliver(self, tensor, _device):
        self.copies.append((torch.zeros_like(tensor), tensor))
        return self.copies[-1][0]

    def record_event(self):
        count = len(self.copies)
        return SimpleNamespace(
            query=lambda: self.done >= count, synchronize=lambda: self.synchronize(count)
        )

    def synchronize(self, count=None):
        self.snapshots_at_waits.append(len(self.cache.statistics().snapshot_pids))
        for target, source in self.copies[self.done : count]:
            target.copy_(source)
            self.done += 1


@pytest.mark.parametrize("end", ["abort", "commit"])
def test_a_cuda_stream_is_awaited_only_once_the_snapshot_has_closed(cache, monkeypatch, end):
    references = [put(cache, str(n), torch.full((999,), n)) for n in (1, 2)]
    stream = SlowStream(cache, monkeypatch)
    for _ in range(2):
        transaction = cache.begin()
        transaction.touch("1")
        found = [transaction.get(reference, device="cuda") for reference in references]
        getattr(transaction, end)()
        assert [tensor.unique().tolist() for tensor in found] == [[1], [2]]
    assert set(stream.snapshots_at_waits) == {0}
    assert stream.buffers == 2


def test_a_dropped_transactions_pinned_buffer_is_not_reused_under_its_copy(cache, monkeypatch):
    first, second = (put(cache, str(n), torch.full((999,), n)) for n in (1, 2))
    stream = SlowStream(cache, monkeypatch)
    found = [cache.begin().get(first, device="cuda"), get(cache, second, device="cuda")]
    assert ([tensor.unique().tolist() for tensor in found], stream.buffers) == ([[1], [2]], 2)


def nested(depth, width=1):
    value = None
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    ("value", "error", "reason"),
    [
        ({"a": [1, {2}]}, TypeError, r"payload\['a'\]\[1\]: builtins.set is not"),
        (collections.OrderedDict(), TypeError, "OrderedDict"),
        (enum.IntEnum("Kind", "one").one, TypeError, "Kind"),
        (np.array([object()]), TypeError, "dtype object"),
        (np.ma.masked_array([1]), TypeError, "MaskedArray"),
        (torch.eye(2).to_sparse(), TypeError, "sparse"),
        (torch.empty(2, device="meta"), TypeError, "no data"),
        (nested(65), ValueError, "limit of 64 levels"),
        (nested(40, width=1000), ValueError, "limit of 1,000,000 values"),
    ],
    ids=range(9),
)
def test_what_cannot_be_stored_is_named_and_costs_no_other_item(cache, value, error, reason):
    with cache.begin() as transaction:
        transaction.offer("good", nested(64))
        with pytest.raises(error, match=reason):
            transaction.offer("bad", value)
        assert transaction.commit() == [Reference(0, "good")]


def test_an_item_over_the_limit_travels_inline_and_is_never_copied(cache):
    terabyte = torch.zeros(1, dtype=torch.uint8).expand(2**40)
    answer = put(cache, "key", terabyte)
    assert isinstance(answer, Inline)
    assert answer.payload is terabyte
    assert put(cache, "key", 1, metadata=terabyte) == Inline("key", 1)


def test_any_string_is_a_key(cache):
    odd = ["", "a", "a\0", "a\0\0", "\ud800", "\ud83d\ude00", "😀", "k" * 9999, "k" * 9999 + "!"]
    references = [put(cache, key, bytes([n]) * 9000) for n, key in enumerate(odd)]
    assert [get(cache, each) for each in references] == [bytes([n]) * 9000 for n in range(9)]
    assert keys(cache) == sorted(odd)
    assert cache.verify() == []
    with pytest.raises(TypeError, match="must be a str, not bytes"):
        put(cache, b"a")


@pytest.mark.parametrize(
    "tree",
    [["array", 0, "|O", [1]], ["array", 0, "<f8", [2]], ["tensor", 0, "load", [1]], ["pickle", 1]],
)
def test_a_forged_tree_is_refused(tree):
    with pytest.raises(DamagedError):
        codec.decode(msgspec.msgpack.encode(tree), memoryview(bytearray(8)))


@seeded
@hypothesis.given(st.lists(st.binary(max_size=20)), st.integers(1, 9))
def test_cutting_keeps_the_bytes_in_chunks_of_one_length(pieces, length):
    whole = b"".join(pieces)
    expected = [whole[at : at + length] for at in range(0, len(whole), length)]
    assert list(map(bytes, cut(map(memoryview, pieces), length))) == expected
