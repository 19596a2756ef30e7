"""mlx-lm's server behind its HTTP handler: the generation loop, batching and the prompt cache.

That cache keeps whole sequences and trims them. It has no pages for `prefix` to follow, but all
that it does shows in the tokens. A step lets the loop run up to its next forward pass.
"""

import gc
from argparse import Namespace
from dataclasses import dataclass, field
from functools import partial
from queue import Queue
from typing import Any

import tokenizers
from mlx_lm import server
from mlx_lm.models.cache import LRUPromptCache
from mlx_lm.tokenizer_utils import TokenizerWrapper
from transformers import PreTrainedTokenizerFast

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.mlx_lm import VERSION
from cachelaw.engines.mlx_lm.model import DraftModel, ExactModel
from cachelaw.engines.mlx_lm.turns import Turns
from cachelaw_spec import engine
from cachelaw_spec.engine import Outcome
from cachelaw_spec.kv import Lora, exact
from cachelaw_spec.kv.exact import Layer


def _tokenizer() -> Any:
    """Each token is its number. The template adds nothing, but for a message that is empty."""
    words = {str(token): token for token in exact.TEXT} | {"unknown": 0, "end": 1, "empty": 2}
    plain = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "unknown"))
    plain.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    template = "{% for each in messages %}{{ each.content or 'empty' }} {% endfor %}"
    fast = PreTrainedTokenizerFast(tokenizer_object=plain, eos_token="end", chat_template=template)
    return TokenizerWrapper(fast)


TOKENIZER = _tokenizer()
gc.freeze()  # mlx-lm collects all garbage whenever it loads a model.


class SteppedGenerator(server.ResponseGenerator):  # type: ignore[misc]
    """The real loop, which waits for its turn where it would wait for a request."""

    def __init__(self, provider: Any, prompt_cache: Any) -> None:
        super().__init__(provider, prompt_cache)
        self._time_budget = range(1)  # As if each step used up the time between looks at the queue.
        self.turns, self.is_idle = Turns(super()._generate), False

    def _generate(self) -> None:
        """The thread that mlx-lm starts has nothing to do."""

    def _next_request(self, timeout: float | None = None) -> Any:
        while timeout and self.requests.empty():
            self.is_idle = True
            self.turns.pause()
        self.is_idle = False
        return super()._next_request()


@dataclass
class _Client:
    """What the HTTP handler keeps of a request."""

    responses: Queue[Any] = field(default_factory=Queue)
    context: Any = None
    has_left: bool = False


class Server:
    def __init__(self, layers: tuple[Layer, ...], config: engine.Config) -> None:
        self.layers, self.config = layers, config
        self.clients: dict[str, _Client] = {}
        self.reads: list[engine.Read] = []
        server.load = self.load
        provider = server.ModelProvider(_command_line(config))
        self.generator = SteppedGenerator(provider, LRUPromptCache(config.num_blocks + 1))

    def load(self, path: str, adapter_path: str | None = None, **options: Any) -> tuple[Any, ...]:
        """In place of reading a model's folder."""
        adapter = exact.adapter_number(Lora("", 1, adapter_path) if adapter_path else None)
        if path == "draft":
            return DraftModel(self.layers, adapter, lambda: None, []), TOKENIZER
        model = ExactModel(self.layers, adapter, self.generator.turns.pause, self.reads)
        return (model, TOKENIZER, {}) if options.get("return_config") else (model, TOKENIZER)

    def send(self, operation: engine.Send) -> Outcome:
        client = self.clients[operation.request] = _Client()
        request = _request(operation.prompt.tokens, self.config.block_size)
        self.generator.requests.put((client.responses, request, _arguments(operation, self.config)))
        return Outcome()

    def abort(self, operation: engine.Abort) -> Outcome:
        client = self.clients[operation.request]
        client.has_left = True
        if client.context:
            client.context.stop()
        return Outcome()

    def load_adapter(self, _operation: engine.LoadAdapter | engine.UnloadAdapter) -> Outcome:
        """A request names its adapter's path, and the server loads it then."""
        return Outcome()

    unload_adapter = load_adapter

    def step(self, _operation: engine.Step) -> Outcome:
        self.generator.turns.take()
        outputs = [each for name in self.clients for each in self.receive(name)]
        reads, self.reads[:] = tuple(self.reads), []
        return Outcome(outputs=tuple(outputs), idle=self.generator.is_idle, reads=reads)

    def receive(self, name: str) -> list[engine.Output]:
        client, outputs = self.clients[name], []
        while not client.responses.empty():
            match client.responses.get():
                case Exception() as error:
                    raise error
                case server.GenerationContext() as context:
                    client.context = context
                    if client.has_left:
                        context.stop()
                case server.Response(token=token):
                    cached = client.context.prompt_cache_count
                    outputs.append(engine.Output(name, (token,), cached_tokens=cached))
                case None:
                    outputs.append(engine.Output(name, finished=True))
        return outputs

    def close(self) -> None:
        self.generator.turns.end()


def _command_line(config: engine.Config) -> Namespace:
    return Namespace(
        model="exact",
        adapter_path=None,
        draft_model="draft" if config.max_drafts else None,
        trust_remote_code=False,
        chat_template="",
        use_default_chat_template=False,
        chat_template_args={},
        decode_concurrency=config.max_requests,
        prompt_concurrency=min(config.max_requests, 3),
        prefill_step_size=config.max_chunk or config.token_budget,
        prompt_cache_bytes=None,
        kv_bits=None,
        kv_group_size=64,
        quantized_kv_start=0,
    )


def _request(tokens: tuple[int, ...], block_size: int) -> Any:
    """A prompt's first block is its system message, after which the server keeps a copy."""
    words = list(map(str, tokens))
    if not 1 < block_size < len(words):
        return server.CompletionRequest("text", " ".join(words), [], None, None)
    parts = {"system": words[:block_size], "user": words[block_size:]}
    messages = [{"role": role, "content": " ".join(part)} for role, part in parts.items()]
    return server.CompletionRequest("chat", "", messages, None, None)


def _arguments(send: engine.Send, config: engine.Config) -> Any:
    """Some requests have a seed, which takes them out of the batch and through the other loop."""
    adapter = send.prompt.lora and send.prompt.lora.path
    return server.GenerationArguments(
        model=server.ModelDescription("exact", "default_model", adapter),
        sampling=server.SamplingArguments(0.0, 1.0, 0, 0.0, 0.0, 0.0),
        logits=server.LogitsProcessorArguments(None, 0.0, 20, 0.0, 20, 0.0, 20),
        stop_words=[] if send.stop is None else [str(send.stop)],
        max_tokens=send.max_tokens,
        num_draft_tokens=config.max_drafts,
        logprobs=False,
        top_logprobs=0,
        seed=0 if send.max_tokens % 3 == 0 else None,
        chat_template_kwargs=None,
    )


def _adapter(subject: str, *layers: Layer, **more: Any) -> Adapter:
    traits = engine.Traits(
        layers=layers, aborts=True, stops=True, lora=True, cached_tokens=True, **more
    )
    return Adapter(
        "engine", partial(Server, layers), traits=traits, subject=subject, version=VERSION
    )


ADAPTERS = [
    _adapter("full", Layer(), reuses=True),
    _adapter("sliding", Layer("sliding", 4), Layer()),
    _adapter("chunked-local", Layer("chunked-local", 4), Layer()),
    _adapter("state", Layer("state"), Layer()),
    _adapter("drafts", Layer(), drafts=True),
    _adapter("sliding-drafts", Layer("sliding", 4), Layer(), drafts=True),
]
