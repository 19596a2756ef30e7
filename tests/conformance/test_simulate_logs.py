"""The shapes of log that `cachelaw simulate prefix` reads, and the guide's commands."""

import gzip
import json
import re
import shlex

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import inline
from cachelaw.errors import InputError
from cachelaw.simulation import lines, records
from cachelaw.simulation.prompts import Log
from support import ROOT

GUIDE = ROOT / "docs" / "guides" / "sizing.md"
CONVERSATION = ROOT.parent / "shared" / "data" / "mooncake-conversation.jsonl"
WORDS = ["?", "system", "user", "assistant", "tools", "be", "brief", "hi", "hello", "bye"]
SYSTEM, HI = {"role": "system", "content": "be brief"}, {"role": "user", "content": "hi"}
HELLO, BYE = {"role": "assistant", "content": "hello"}, {"role": "user", "content": "bye"}
CHATS = [[SYSTEM, HI], [SYSTEM, HI, HELLO, BYE]]
TURNS = [
    "system be brief user hi assistant",
    "system be brief user hi assistant hello user bye assistant",
]
IDS = [[WORDS.index(word) for word in turn.split()] for turn in TURNS]
SHAREGPT = [
    ("system", "be brief"),
    ("human", "hi"),
    ("gpt", "hello"),
    ("human", "bye"),
    ("gpt", ""),
]


def as_parts(message):
    return message | {"content": [{"type": "text", "text": message["content"]}], "name": None}


SHAPES = {
    "lists": IDS,
    "prompt_token_ids": [{"prompt_token_ids": ids, "prompt": "?"} for ids in IDS],
    "input_ids": [{"input_ids": ids, "latency": float("nan")} for ids in IDS],
    "completions of ids": [{"prompt": IDS}],
    "completions": [{"prompt": turn} for turn in TURNS],
    "chat": [{"messages": chat} for chat in CHATS],
    "chat in parts": [{"messages": list(map(as_parts, chat))} for chat in CHATS],
    "chat as logged": [
        {"messages": [{**each, "role": each["role"].title(), "at": len(chat)} for each in chat]}
        for chat in CHATS
    ],
    "ids as text": [{"input_ids": list(map(str, ids))} for ids in IDS],
    "batch": [{"custom_id": "1", "body": {"model": "m", "messages": chat}} for chat in CHATS],
    "responses": [{"instructions": "be brief", "input": each} for each in ("hi", CHATS[1][1:])],
    "sharegpt": [
        {"id": "a", "conversations": []},
        {"id": "b", "conversations": [{"from": who, "value": text} for who, text in SHAREGPT]},
    ],
}


def json_lines(values):
    return "".join(f"{json.dumps(value)}\n" for value in values)


SAVED = {
    "lines": lambda values: json_lines(values).encode(),
    "array": lambda values: gzip.compress(json.dumps(values).encode()),
    "indented": lambda values: json.dumps(values, indent=1).replace("\n", "\r\n").encode("utf-16"),
}


@pytest.fixture
def model(tmp_path):
    """A folder as the hub has them. Like many, the tokenizer is saved with a length to cut to."""
    (folder := tmp_path / "Qwen" / "Qwen3-8B").mkdir(parents=True)
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(1)
    tokenizer.save(str(folder / "tokenizer.json"))
    shape = {"num_hidden_layers": 36, "num_key_value_heads": 8, "head_dim": 128}
    (folder / "config.json").write_text(json.dumps(shape | {"torch_dtype": "bfloat16"}))
    return folder


@pytest.fixture
def read(tmp_path, model):
    def read(content, tokenizer=str(model), **options):
        data = json_lines(content) if isinstance(content, list) else content
        (tmp_path / "log").write_bytes(data.encode() if isinstance(data, str) else data)
        with lines.open_trace(tmp_path / "log") as file:
            return list(Log(file, tokenizer, **options))

    return read


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_prompts(read, shape, saved, monkeypatch):
    monkeypatch.setattr(lines, "PIECE_CHARACTERS", 7)
    assert [prompt.tokens().tolist() for prompt in read(SAVED[saved](SHAPES[shape]))] == IDS


def hashed(length, ids):
    return {"chat_id": 1, "input_length": length, "hash_ids": ids, "type": "text"}


@pytest.mark.parametrize(
    ("log", "given", "tokens_per_id", "lengths"),
    [
        ([hashed(1500.0, [1, 2, 3])], None, 512, [1500]),
        ([hashed(40, [1, 2, 3]), hashed(16, [2**70])], None, 16, [40, 16]),
        ([hashed(100, ["a"]), hashed(101, ["a", "b"])], None, 100, [100, 101]),
        ([{"hash_ids": [1, 2]}], 24, 24, [48]),
        ([hashed(50, [1, 2])], 24, 24, [50]),
    ],
)
def test_an_id_stands_for_any_number_of_tokens(read, log, given, tokens_per_id, lengths):
    prompts = read(log, tokens_per_id=given)
    assert {prompt.tokens_per_unit for prompt in prompts} == {tokens_per_id}
    assert [len(prompt.tokens()) for prompt in prompts] == lengths


def test_only_equal_ids_have_equal_tokens(read):
    ids = [1, "1", -1, 2**30, 2**30 + 1, 2**64, "\ud800"]
    first, second = read([hashed(15, ids)] * 2, tokens_per_id=2)
    assert first.units[:-1].tolist() == second.units[:-1].tolist()
    assert len({*first.units, *second.units}) == len(ids) + 2  # Each has an end without an id.


def test_what_an_engine_keeps_apart_is_kept_apart(tmp_path):
    apart = [{}, {"model": "a"}, {"model": "b"}, {"model": "a", "cache_salt": "x"}, {"model": "a"}]
    (tmp_path / "log").write_text(json_lines({"prompt": [7] * 17, **each} for each in apart))
    inline.cachelaw("simulate", "prefix", "log", "--blocks", 99, "--json", "out", cwd=tmp_path)
    report = json.loads((tmp_path / "out").read_text())
    assert report["runs"][0]["hit_tokens"] == report["ceiling_hit_tokens"] == 16


def test_tools_come_first_and_an_image_is_short(read):
    image = {"type": "image_url", "image_url": {"url": "data:" + "A " * 1000}}
    [prompt] = read([{"tools": ["hi"], "messages": [{"role": "user", "content": [image]}]}])
    assert " ".join(WORDS[token] for token in prompt.tokens()) == "tools ? hi ? user ? assistant"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("TIMESTAMP,ContextTokens,GeneratedTokens\n1,2,3\n", "lengths but no prefixes"),
        ("Timestamp,Model,Request tokens,Response tokens\n5,a,4,1\n", "lengths but no prefixes"),
        ([{"input_length": 5, "output_length": 1}], "lengths but no prefixes"),
        ([{"prompt_tokens": 5}], "lengths but no prefixes"),
        ("hello\n", "line 1: it is not JSON"),
        ([[1], {"question": "hi"}], "line 2: a request needs"),
        ([[1], [-1]], "line 2: not a list of token ids"),
        ([[1], [2**31]], "line 2: not a list of token ids"),
        ([[1], []], "line 2: a prompt has from 1 to"),
        ([{"messages": ["hi"]}], "line 1: not a request"),
        ([{"hash_ids": [1]}], "without `input_length`, give --tokens-per-id"),
        ([hashed(250, [1, 2, 3])], "an id could stand for 84 to 124 tokens"),
        ("[[1],\n[2]", "line 2: the array is cut short"),
        ("[[1]]\n\n{}", "line 3: there is more after"),
        ('[1]\n{"prompt": "hi\n[2]\n', "line 2: not one whole JSON object"),
        ('{"a":' * 100_000, "nested too deeply"),
        ('{"prompt": "' + "a" * 2_000_000, "the record has over 1,000,000 characters"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_what_cannot_be_replayed_is_refused_with_the_reason(read, content, message, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 1_000_000)
    with pytest.raises(InputError, match=re.escape(message)):
        read(content)


def test_text_needs_a_tokenizer(read, model):
    with pytest.raises(InputError, match="give --tokenizer"):
        read(SHAPES["chat"], tokenizer=None)
    with pytest.raises(InputError, match="as a tokenizer"):
        read(SHAPES["chat"], tokenizer=str(model / "config.json"))


def commands_of(page):
    text = page.read_text().replace("\\\n", "")
    return [shlex.split(line)[1:] for line in re.findall(r"^cachelaw .*", text, re.MULTILINE)]


@pytest.mark.thorough
@pytest.mark.parametrize("page", [GUIDE, GUIDE.with_name("simulate.md")], ids=lambda p: p.name)
def test_the_guides_commands_run(page, tmp_path, model):
    chats = [{"messages": [SYSTEM] * 20 + [HI, HELLO] * turns} for turns in range(9)]
    (tmp_path / "requests.jsonl").write_text(json_lines(chats))
    (tmp_path / "conversation.jsonl").write_text(json_lines([hashed(600, [1, 2])] * 2))
    assert commands_of(page)
    for command in commands_of(page):
        done = inline.cachelaw(*command, cwd=tmp_path)
        assert done.returncode == 0, done.output
    assert (tmp_path / "hits.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.long
@pytest.mark.skipif(not CONVERSATION.exists(), reason="the Mooncake trace is not beside the clone")
def test_the_guide_shows_what_the_conversation_trace_gives(tmp_path, model):
    (tmp_path / "requests.jsonl").write_text("\n".join(CONVERSATION.read_text().split("\n")[:3000]))
    done = inline.cachelaw(*commands_of(GUIDE)[0], cwd=tmp_path)
    shown = re.search(r"```text\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    printed = [line.split() for line in done.stdout.splitlines()]
    assert [line for line in shown.splitlines() if line.split() not in [*printed, ["..."]]] == []
