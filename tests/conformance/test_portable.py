"""What other languages rely on: the schema, the protocol's pages and the vectors."""

import json
import re
from dataclasses import replace

import pytest
from jsonschema import Draft202012Validator

from cachelaw.engines import load_adapters
from cachelaw.formats import codec
from cachelaw.wire.client import connect
from cachelaw.wire.schema import schema_for
from cachelaw.wire.server import Server
from cachelaw_oracle import search
from cachelaw_spec import contracts
from caches import unruly as adapters
from caches import wrong_policy
from inline import cachelaw
from support import ROOT, ours
from vector_runs import is_caught


def validator(contract, half):
    schema = schema_for(contracts()[contract])
    return Draft202012Validator(schema | {"anyOf": [{"$ref": f"#/$defs/{half}"}]})


@pytest.mark.parametrize("contract", contracts())
def test_a_real_conversation_fits_the_schema(contract, monkeypatch):
    lines, answer = [], Server.answer

    def overhear(server, line, *rest):
        lines.append((line, answer(server, line, *rest)))
        return lines[-1][1]

    monkeypatch.setattr(Server, "answer", overhear)
    with connect(ours(contract), [contract], in_process=True) as subjects:
        search(subjects[0].subject, watch=lambda tally: tally.steps > 10)
    calls, replies = validator(contract, "Call"), validator(contract, "Reply")
    assert len(lines) > 10
    for call, reply in lines[:30]:
        calls.validate(json.loads(call))
        replies.validate(json.loads(reply))


@pytest.mark.parametrize(
    "observation",
    [{}, {"resident": [1]}, {"resident": [], "hits": True}, {"resident": [], "hit": None}],
)
def test_the_schema_refuses_what_the_suite_refuses(observation):
    [kind] = set(contracts()["policy"].operations.values())
    with pytest.raises(ValueError, match="`"):
        codec.decode(observation, kind)
    reply = {"reply": "observed", "observation": observation}
    assert not validator("policy", "Reply").is_valid(reply)


def test_the_command_prints_a_valid_schema(tmp_path):
    schema = json.loads(cachelaw("schema", "policy", cwd=tmp_path).stdout)
    Draft202012Validator.check_schema(schema)
    assert (
        "before that of an earlier"
        in schema["$defs"]["policy.Access"]["properties"]["time"]["description"]
    )


def test_the_documented_conversation_is_a_real_one():
    said = re.findall(
        r"^([<>]) (.*)", (ROOT / "docs/reference/protocol.md").read_text(), re.MULTILINE
    )
    for direction, line in said:
        validator("prefix", "Call" if direction == ">" else "Reply").validate(json.loads(line))
    server = Server([replace(adapters.fixed, subject="default")])
    *_, last = (server.answer(line.encode()) for direction, line in said[:6] if direction == ">")
    assert json.loads(last)["observation"].items() >= json.loads(said[5][1])["observation"].items()


@pytest.mark.parametrize(
    "line",
    [
        b"nonsense",
        b'{"call": "open", "contract": "x", "subject": "y", "config": {}}',
        b'{"call": "open", "contract": "policy", "subject": "lru", "config": {"capacity": 0}}',
        b'{"call": "step", "operation": {"op": "evict"}}',
    ],
)
def test_our_server_answers_a_bad_call_with_an_error(line):
    assert (
        json.loads(Server(load_adapters("reference", ["policy"])).answer(line))["reply"] == "error"
    )


def test_a_change_in_a_vector_is_noticed(tmp_path):
    command = ["vectors", "out", "--contract", "keys"]
    assert cachelaw(*command, cwd=tmp_path).returncode == 0
    assert cachelaw(*command, "--check", cwd=tmp_path).returncode == 0
    path = tmp_path / "out" / "keys" / "numbered.json"
    path.write_text(path.read_text().replace('"k2"', '"k1"', 1))
    done = cachelaw(*command, "--check", cwd=tmp_path)
    assert (done.returncode, "numbered.json is stale" in done.stdout) == (1, True)


def test_the_vectors_tell_a_wrong_cache_from_a_right_one():
    assert is_caught(wrong_policy.adapter_for(wrong_policy.IsReallyFifo))
    assert not is_caught(adapters.lru)
    assert not is_caught(wrong_policy.adapter_for(wrong_policy.IsReallyFifo, profile=None))
