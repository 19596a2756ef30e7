"""Whatever a reader is given, it understands it or refuses it in its own way, and soon."""

import functools
import gzip
import json
from contextlib import suppress
from dataclasses import replace
from random import Random

import msgspec
import numpy as np
import pytest
import torch

from cachelaw.engines import load_adapters
from cachelaw.errors import EngineError, InputError
from cachelaw.formats.codec import decode, encode
from cachelaw.formats.histories import encode_history, load_history
from cachelaw.formats.known import load_known
from cachelaw.formats.notation import as_text, history_lines
from cachelaw.reports.html import sheet
from cachelaw.simulation.columns import Columns
from cachelaw.simulation.key_traces import read_keys
from cachelaw.simulation.lines import open_trace
from cachelaw.simulation.prompts import read_prompts
from cachelaw.vectors import shipped
from cachelaw.wire.client import connect
from cachelaw.wire.server import Server
from cachelaw_impl.shared import DamagedError, codec
from cachelaw_oracle import search
from cachelaw_oracle.core.checker import Checker, begin, perform
from cachelaw_oracle.core.subject import profile_subject
from cachelaw_spec import contracts
from fuzzing import spoil_bytes, spoil_value, surprises
from support import ROOT, ours


@pytest.fixture(params=[1, pytest.param(20, marks=pytest.mark.long)], ids=["short", "long"])
def fuzz(request):
    def run(make, read, rounds=300):
        found = surprises(make, read, rounds * request.param)
        assert not found, "\n\n".join(map("\n".join, found.items()))

    return run


@functools.cache
def good_histories(name):
    """Each vector's operations with its profile's whole answers, and that profile."""
    contract, found = contracts()[name], []
    for profile_name in contract.profiles:
        subject = profile_subject(contract, profile_name)
        for history in shipped(contract, profile_name):
            checker = perform(subject, begin(subject, history.config), history.operations)
            found.append(encode_history(checker.history, profile_name))
    return found


@pytest.mark.parametrize("name", contracts())
def test_any_history_that_loads_can_be_judged_and_drawn(fuzz, tmp_path, name):
    """A wrong engine may answer anything that fits the types, so this also holds the judge."""
    contract, path = contracts()[name], tmp_path / "history.json"

    def make(random):
        good = random.choice(good_histories(name))
        return spoil_value(random, good) | {"contract": name, "subject": good["subject"]}

    def read(data):
        path.write_text(json.dumps(data))
        try:
            history, profile_name = load_history(path)
        except InputError:
            return
        profile = contract.profiles[profile_name]
        checker = Checker(contract, profile.traits, profile, history.config)
        for step in history.steps:
            if step.observation is not None and not checker.why_invalid(step.operation):
                checker.observe(step.operation, step.observation)
        as_text(history_lines(history))
        sheet(checker.history)

    fuzz(make, read, 100)


@pytest.mark.parametrize(
    ("name", "load"), [("lora.json", load_history), ("known.toml", load_known)]
)
def test_damaged_files(fuzz, tmp_path, name, load):
    files = {path.name: path.read_bytes() for path in (ROOT / "tests/data/format-1").iterdir()}
    for each, data in files.items():
        (tmp_path / each).write_bytes(data)

    def read(data):
        (tmp_path / name).write_bytes(data)
        with suppress(InputError):
            load(tmp_path / name)

    fuzz(lambda random: spoil_bytes(random, files[name]), read)


TRACES = [
    b'{"input_length": 600, "hash_ids": [1, 2]}\n{"input_length": 7, "hash_ids": ["a"]}\n',
    b'time,key,size\n1,a,10\n2,"b,c",20\n3,a,10\n',
    "A title\r\n\r\nkey;size\r\na;1\r\nb;2 000\r\n".encode("utf-16"),
    b"a\nb\na\n",
]


def test_traces(fuzz, tmp_path):
    def make(random):
        data = random.choice(TRACES)
        return spoil_bytes(random, gzip.compress(data, mtime=0) if random.random() < 0.1 else data)

    def read(data):
        (path := tmp_path / "trace").write_bytes(data)
        with suppress(InputError), open_trace(path) as file:
            list(read_prompts(file))
        with suppress(InputError), open_trace(path) as file:
            for batch in read_keys(file, None, Columns()).batches:
                assert min(batch.sizes) >= 0

    fuzz(make, read)


def spoil_line(random, line):
    if random.random() < 0.3:
        return spoil_bytes(random, line)
    return json.dumps(spoil_value(random, json.loads(line))).encode()


@pytest.mark.parametrize("name", contracts())
@pytest.mark.thorough
def test_a_search_outlives_any_reply(fuzz, monkeypatch, name):
    adapters, answer = tuple(load_adapters(ours(name), [name])), Server.answer

    def read(seed):
        random = Random(seed)

        def spoilt(server, line):
            reply = answer(server, line)
            return spoil_line(random, reply) if random.random() < 0.15 else reply

        monkeypatch.setattr(Server, "answer", spoilt)
        with suppress(EngineError), connect((random.choice(adapters),)) as subjects:
            for loaded in subjects[:1]:
                search(loaded.subject, seed, watch=lambda _tally: True, shrinks=False)

    fuzz(lambda random: random.randrange(10**9), read, 20)


@pytest.mark.parametrize("name", contracts())
@pytest.mark.thorough
def test_any_traits_that_load_can_be_searched(fuzz, name):
    contract = contracts()[name]
    subject = profile_subject(contract, next(iter(contract.profiles)))
    good = json.loads(json.dumps(encode(subject.traits)))

    def read(data):
        try:
            traits = decode(data, contract.traits)
        except ValueError:
            return
        search(replace(subject, traits=traits), watch=lambda t: t.histories > 1, shrinks=False)

    fuzz(lambda random: spoil_value(random, good), read, 10)


def test_our_server_replies_to_any_call(fuzz):
    server = Server(load_adapters("reference", ["prefix"])[:1])
    [subject] = json.loads(server.answer(b'{"call": "describe", "format": 1}'))["subjects"]

    def make(random):
        good = random.choice(good_histories("prefix"))
        calls = [{"call": "open", **good, "subject": subject["subject"], "steps": []}]
        calls += [{"call": "step", "operation": step["operation"]} for step in good["steps"]]
        lines = [json.dumps(call).encode() for call in calls]
        return [spoil_line(random, line) if random.random() < 0.2 else line for line in lines]

    def read(lines):
        for line in lines:
            assert json.loads(server.answer(line))["reply"]

    fuzz(make, read, 100)


def test_stored_items(fuzz):
    item = {
        "tensors": (torch.ones(2, 3), torch.ones(4, dtype=torch.bfloat16), torch.ones(0, 2)),
        "arrays": [
            np.arange(6).reshape(2, 3),
            np.zeros(2, "i2,f4"),
            np.float32(1),
            np.array(["a"]),
        ],
        (1, None): [b"bytes", bytearray(b"x"), "é", 2**80, 1j, 0.5],
    }
    encoded = codec.encode(item, "payload", 2**20)
    data, tree = memoryview(bytearray().join(encoded.data)), msgspec.msgpack.decode(encoded.tree)
    assert codec.decode(encoded.tree, data).keys() == item.keys()

    def make(random):
        if random.random() < 0.7:
            with suppress(OverflowError):
                return msgspec.msgpack.encode(spoil_value(random, tree))
        return spoil_bytes(random, encoded.tree)

    def read(spoilt):
        with suppress(DamagedError):
            codec.decode(spoilt, data)

    fuzz(make, read)


@pytest.mark.parametrize(
    "node",
    [
        ["array", -8, "<i8", [1]],
        ["scalar", -(2**40), "<i8", []],
        ["tensor", -8, "float32", [1]],
        ["tensor", 0, "float32", [0, -1]],
        ["bytes", 4, 8],
    ],
    ids=str,
)
def test_a_stored_item_cannot_point_outside_its_data(node):
    with pytest.raises(DamagedError):
        codec.decode(msgspec.msgpack.encode(node), memoryview(bytearray(8)))
