"""The `keys` contract, and our key function on what the contract's items cannot express."""

import json
import struct
import subprocess
from types import MappingProxyType

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cachelaw.engines import load_adapters
from cachelaw_impl.keys import CallerId, media_key
from cachelaw_oracle import search
from cachelaw_oracle.core.checker import Checker
from cachelaw_spec.keys import CONTRACT, Config, Item, Key, Keyed, Traits
from caches import wrong_keys
from support import ROOT, cachelaw, check, hunt, program, subject_of

APART = wrong_keys.APART


@pytest.mark.parametrize("cache", wrong_keys.WRONG, ids=lambda cache: cache.__name__)
def test_a_wrong_key_function_is_caught_by_its_law(cache):
    finding, _ = hunt(wrong_keys.adapter_for(cache), *wrong_keys.WRONG[cache])
    assert finding


RIGHT = [wrong_keys.Plain, wrong_keys.ConvertsPicturesFirst, wrong_keys.IgnoresIds]


@pytest.mark.parametrize("cache", RIGHT, ids=lambda cache: cache.__name__)
def test_a_right_key_function_is_not_flagged(cache):
    assert search(subject_of(wrong_keys.adapter_for(cache)), effort="quick").findings == {}


def test_ours_passes_on_tensors():
    [adapter] = load_adapters("reference_torch", ["keys"])
    assert search(subject_of(adapter), effort="quick").findings == {}


RED = (255, 0, 0)


@pytest.mark.parametrize(
    ("one", "other", "levels"),
    [
        (Item((1,), options='{"a": 0}'), Item((1,), options='{"a": 0.0}'), ["advisory"]),
        (Item((1,), options='{"a": 0}'), Item((1,), options='{"a": "0"}'), ["safety"]),
        (Item((1,), options='{"a": []}'), Item((1,), options='{"a": {}}'), ["safety"]),
        (Item((1, 1), mode="P", palette=RED), Item((1, 1, 3), RED, mode="RGB"), []),
        (Item((1, 1), mode="P", palette=RED), Item((1, 1), mode="P", palette=RED * 2), []),
        (Item((1, 1), mode="P", palette=RED), Item((1, 1), mode="L"), ["safety"]),
        (Item((1, 1, 3), RED), Item((1, 1, 3), RED, mode="RGB"), []),
        (Item((2,), (0, 1)), Item((2,), (1,), offset=1), []),
    ],
)
def test_only_a_collision_that_could_change_a_result_is_unsafe(one, other, levels):
    checker = Checker(CONTRACT, Traits(), None, Config())
    checker.observe(Key(one), Keyed("same"))
    assert [each.law.level for each in checker.observe(Key(other), Keyed("same"))] == levels


def test_a_collision_names_the_step_of_the_earlier_key():
    checker = Checker(CONTRACT, Traits(), None, Config())
    checker.observe(Key(Item((1,))), Keyed("one"))
    checker.observe(Key(Item((2,))), Keyed("two"))
    [collision] = checker.observe(Key(Item((3,))), Keyed("two"))
    assert collision.observed == "the key of step 2"


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (Item((2**20, 2**20)), "must have 1 to"),
        (Item((1,), (1, 2)), "outside the shape"),
        (Item((1,), (256,)), "must be bytes"),
        (Item((2, 2), mode="RGB"), "no picture"),
        (Item((2, 2), mode="P"), "palette"),
        (Item((1,), sample_rate=8000), "only audio"),
        (Item((1,), options="{"), "not JSON"),
        (Item((1,), options='{"a": NaN}'), "not JSON"),
        (Item((1,), options="[]"), "JSON object"),
        (Item((1,), options="[" * 10**5), "at most 64"),
        (Item((1,), dtype="bfloat16"), "does not take"),
        (Item((1,), (1,), id="zero"), "already names"),
    ],
)
def test_an_item_that_cannot_be_meant_is_refused(item, reason):
    checker = Checker(CONTRACT, Traits(), None, Config())
    checker.observe(Key(Item((1,), id="zero")), Keyed("k"))
    assert reason in checker.why_invalid(Key(item))


def key(media):
    return media_key(media, model="m", modality="image")


LEAVES = st.sampled_from([None, 0, 1, -1, 256, 0.0, True, False, "", "1", "a", b"", b"a", "\ud800"])
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(LEAVES, inner, max_size=2),
    max_leaves=4,
)


def spelt(value):
    if isinstance(value, dict):
        return "{" + ",".join(sorted(f"{k!r}:{spelt(v)}" for k, v in value.items())) + "}"
    return "[" + ",".join(map(spelt, value)) + "]" if isinstance(value, list) else repr(value)


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(st.lists(VALUES, min_size=30, max_size=30))
def test_values_share_a_key_only_if_they_are_the_same(values):
    pairs = {(spelt(value), key(value)) for value in values}
    assert len(pairs) == len({text for text, _ in pairs}) == len({digest for _, digest in pairs})


def test_a_key_is_the_same_in_every_release():
    media = np.arange(6, dtype=np.int16).reshape(2, 3)
    digest = media_key(media, model="m", modality="image", options={"size": [2, 0.5], "pad": None})
    assert digest == "d8bd1ebd74203c2c1f6bae95e00067090d3e18c083e6d62652c1007c3af10fac"


@pytest.mark.parametrize(
    "array", [np.array(1.5, "float32"), np.zeros((0, 2), "int64"), np.eye(3, dtype=bool)[:, ::2]]
)
def test_how_elements_are_held_does_not_matter(array):
    swapped = array.astype(array.dtype.newbyteorder(">"))
    assert key(array) == key(swapped) == key(torch.from_numpy(array)) != key(array[None])


def test_lazy_views_of_tensors_are_read_as_their_values():
    tensor = torch.tensor([1 + 2j, 3j], requires_grad=True)
    assert key(tensor.conj()) == key(torch.tensor([1 - 2j, complex(0, -3)])) != key(tensor)
    assert key(tensor.imag[1:]) == key(torch.tensor([3.0]))
    assert key(MappingProxyType({"a": (1,)})) == key({"a": [1]})
    assert key(CallerId("a")) != key("a")


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_device_does_not_matter():
    assert key(torch.eye(3, device="cuda").T) == key(torch.eye(3))


def test_a_picture_is_keyed_with_its_orientation(tmp_path):
    picture, exif = Image.new("RGB", (2, 1), RED), Image.Exif()
    exif[0x0112] = 6
    picture.save(tmp_path / "plain.png")
    picture.save(tmp_path / "turned.png", exif=exif)
    with Image.open(tmp_path / "plain.png") as plain, Image.open(tmp_path / "turned.png") as turned:
        assert key(picture) == key(plain) != key(turned)


def with_exif(data):
    picture = Image.new("RGB", (2, 1))
    picture.info["exif"] = data
    return picture


def test_an_orientation_in_text_which_turns_nothing_is_not_the_number():
    number, text = (
        with_exif(b"II*\0" + struct.pack("<IHHHI4sI", 8, 1, 0x0112, *entry, 0))
        for entry in ((3, 1, b"\6"), (2, 2, b"6"))
    )
    assert key(number) != key(text)


def test_a_picture_with_damaged_metadata_keeps_its_key():
    picture = with_exif(b"not a TIFF header")
    assert key(picture) == key(picture)


@pytest.mark.parametrize(
    "media",
    [
        object(),
        {1, 2},
        np.array([None]),
        np.ma.array([1], mask=[True]),
        torch.eye(2).to_sparse(),
        torch.empty(1, device="meta"),
    ],
    ids=["object", "set", "object array", "masked", "sparse", "meta"],
)
def test_what_cannot_be_read_whole_is_refused(media):
    with pytest.raises(TypeError, match="cannot make a key from"):
        key(media)


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="more than 64 deep"):
        key(loop)


@pytest.mark.engine
@pytest.mark.parametrize(
    ("engine", "buggy", "fixed", "cause"),
    [
        ("vllm", "0.30.0", "0.31.0", "differs in structure of options"),
        ("lmcache", "0.5.4", "0.5.5", "differs in id"),
    ],
)
def test_a_public_bug_is_found_and_its_history_passes_once_fixed(
    engine, buggy, fixed, cause, tmp_path
):
    done = check(engine, "--contract", "keys", cwd=tmp_path, program=program(engine, buggy))
    (tmp_path / "found.json").write_text(json.dumps(done.findings[APART, cause]["history"]))
    replayed = cachelaw(
        "replay", "found.json", engine, cwd=tmp_path, program=program(engine, fixed)
    )
    assert replayed.returncode == 0, replayed.output


@pytest.mark.engine
@pytest.mark.parametrize(
    ("engine", "release", "wrong"),
    [("vllm", "0.30.0", 4), ("vllm", "0.36.0", 2), ("lmcache", "0.5.4", 1)],
)
def test_the_findings_show_without_cachelaw(engine, release, wrong):
    command = [*program(engine, release, "python"), ROOT / f"examples/findings/{engine}_keys.py"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.count("WRONG") == wrong
    assert release != "0.36.0" or output.count("NOTE") == 2
