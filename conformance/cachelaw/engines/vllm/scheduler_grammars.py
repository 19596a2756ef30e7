"""Structured output, as far as it moves a request: it waits for its grammar, and others pass it."""

from concurrent.futures import Future
from typing import Any

from vllm import sampling_params
from vllm.v1.outputs import DraftTokenIds

from cachelaw.adapters.scheduler_loop import Tokens
from cachelaw.engines.vllm.releases import since
from cachelaw_spec.scheduler import Arrive, Config

OPTION = "structured output"
OPTIONS = (OPTION,) * since("0.35.0")


class _AnyText:
    def accept_tokens(self, _request: str, _tokens: list[int]) -> bool:
        return True

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens

    def is_terminated(self) -> bool:
        return False

    def fill_bitmask(self, _masks: Any, _row: int) -> None: ...

    def rollback(self, _tokens: int) -> None: ...


class Grammars:
    """Requests with an answer of odd length have a grammar, which allows every token."""

    def __init__(self, config: Config) -> None:
        # With a grammar, the core never plans more than one step ahead.
        self._is_on = OPTION in config.options and config.plans_in_flight <= 2
        self._is_async = config.plans_in_flight > 1
        self._compiling: list[Future[_AnyText]] = []

    def settings(self, arrival: Arrive) -> dict[str, Any]:
        """For its `SamplingParams`."""
        if not self._is_on or arrival.session or len(arrival.answer) % 2 == 0:
            return {}
        return {"structured_outputs": sampling_params.StructuredOutputsParams(regex=".*")}

    def start_compiling(self, request: Any) -> None:
        if request.use_structured_output:
            self._compiling.append(Future())
            request.structured_output_request.grammar = self._compiling[-1]

    def finish_compiling(self) -> None:
        while self._compiling:
            self._compiling.pop().set_result(_AnyText())

    def before_sampling(self, engine: Any, output: Any, drafts: Tokens) -> None:
        """The core shows the scheduler the drafts that it planned blind, and asks for masks."""
        if self._is_on:
            if output.has_structured_output_spec_decode and self._is_async:
                proposed = DraftTokenIds(list(drafts), [list(each) for each in drafts.values()])
                engine.update_draft_token_ids_in_output(proposed, output)
            engine.get_grammar_bitmask(output)
