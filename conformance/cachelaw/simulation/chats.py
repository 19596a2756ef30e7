"""Requests that hold text, and the tokens of that text.

A model's chat template is a program, and is not run. Each message is laid out as its role, a line
end, its content and a line end. That has the prefixes of any template which only appends, and a few
tokens less for each message.
"""

import hashlib
import importlib.util
import json
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cachelaw.errors import InputError
from cachelaw.simulation.models import model_file

REMEMBERED_MESSAGES = 1024
_ANSWER = "assistant\n"
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bing": "assistant"}
_SHAREGPT_ROLES |= {"bard": "assistant", "function_call": "assistant"}
_RENDERED = ("name", "tool_calls", "function_call", "arguments", "output", "reasoning_content")
"""What a template shows beside the role and the content. A log's own fields reach no model."""
Message = dict[str, Any]


class Tokenizer:
    """Loaded when the first text is met, so that a log of ids needs none."""

    def __init__(self, name: str | None) -> None:
        self._name = name
        # A system prompt, or the start of a conversation, comes again and again.
        self.encode = lru_cache(REMEMBERED_MESSAGES)(self._encode)

    def _encode(self, text: str) -> NDArray[np.int32]:
        whole = text.encode(errors="replace").decode()  # JSON can hold half a character.
        return np.array(self._loaded.encode(whole, add_special_tokens=False).ids, np.int32)

    @cached_property
    def _loaded(self) -> Any:
        if self._name is None:
            raise InputError("the log holds text; give --tokenizer: a tokenizer.json or a hub name")
        if importlib.util.find_spec("tokenizers") is None:
            raise InputError("a log of text needs tokenizers: pip install 'cachelaw[tokenize]'")
        import tokenizers

        path = model_file(self._name, "tokenizer.json")
        try:
            loaded = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # It raises nothing narrower.
            raise InputError(
                f"cannot load {path} as a tokenizer; see --tokenizer: {error}"
            ) from None
        loaded.no_truncation()
        loaded.no_padding()
        return loaded


class Layout:
    """Turns the messages of a request into the pieces of text that a model would be given."""

    def __init__(self) -> None:
        self.media_parts = 0

    def chat(self, tools: Any, system: Any, messages: list[Message]) -> list[str]:
        pieces = [f"tools\n{_as_json(tools)}\n"] if tools else []
        for message in ([{"role": "system", "content": system}] if system else []) + messages:
            rest = {name: message[name] for name in _RENDERED if message.get(name)}
            text = self._content(message.get("content")) + (_as_json(rest) if rest else "")
            pieces += (f"{_plain(message.get('role', 'tool'))}\n", f"{text}\n")
        return [*pieces, _ANSWER]

    def _content(self, content: Any) -> str:
        if isinstance(content, list):
            return "".join(map(self._content, content))
        if not isinstance(content, dict):
            return "" if content is None else str(content)
        if isinstance(content.get("text"), str):
            return str(content["text"])
        if str(content.get("type")).startswith("tool"):
            return _as_json(content)
        self.media_parts += 1
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def turns_of(conversation: list[Message]) -> Iterator[list[Message]]:
    """The messages of each request that led to a ShareGPT conversation."""
    messages: list[Message] = []
    for turn in conversation:
        role = _plain(turn.get("from", turn.get("role")))
        role = _SHAREGPT_ROLES.get(role, role)
        if role == "assistant" and messages and messages[-1]["role"] != "assistant":
            yield messages[:]
        messages.append({"role": role, "content": turn.get("value", turn.get("content"))})
    if messages and messages[-1]["role"] != "assistant":
        yield messages


def _plain(role: Any) -> str:
    return str(role).strip().lower()


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
