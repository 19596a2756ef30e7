"""vLLM's prompt updates as plain values. They hold closures, which are never stored as code."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from vllm.multimodal.processing.processor import (
    PromptIndex,
    PromptIndexTargets,
    PromptUpdateDetails,
    ResolvedPromptUpdate,
    UpdateMode,
)


def _code(index: Any) -> tuple[object, ...]:
    functions = index.get_match_index, index.get_text_match_index
    return tuple(getattr(function, "__code__", None) for function in functions)


_TARGETS = {
    _code(PromptIndexTargets.start()): "start",
    _code(PromptIndexTargets.end()): "end",
    _code(PromptIndexTargets.prefix([])): "prefix",
}
_SELECTS_ONE = PromptUpdateDetails.select_token_id([], 0).is_embed.__code__
_SELECTS_SEVERAL = PromptUpdateDetails.select_token_ids([], []).is_embed.__code__


def encode_updates(updates: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Raises TypeError for an update that would not come back the same."""
    return [_encode_update(update) for update in updates]


def decode_updates(stored: list[tuple[Any, ...]]) -> list[Any]:
    return [_decode_update(*each) for each in stored]


def _encode_update(update: Any) -> tuple[Any, ...]:
    if type(update) is not ResolvedPromptUpdate or type(update.content) is not PromptUpdateDetails:
        raise TypeError("its prompt update is of an unknown class")
    full, is_embed = update.content.full, update.content.is_embed
    mask = None if is_embed is None else is_embed(full)
    target = _encode_target(update.target)
    return update.modality, update.item_idx, update.mode.value, target, full, mask, _ids(is_embed)


def _decode_update(
    modality: str, index: int, mode: str, target: Any, full: list[int], mask: Any, ids: Any
) -> Any:
    content = PromptUpdateDetails(full, None if mask is None else _is_embed(full, mask, ids))
    return ResolvedPromptUpdate(modality, index, UpdateMode(mode), _decode_target(*target), content)


def _encode_target(target: Any) -> tuple[str, Any]:
    if type(target) is not PromptIndex:
        return "tokens", target
    if (kind := _TARGETS.get(_code(target))) is None:
        raise TypeError("its prompt update finds its place with a function of its own")
    return kind, _captured(target.get_match_index, "seq") if kind == "prefix" else None


def _decode_target(kind: str, tokens: Any) -> Any:
    match kind:
        case "start":
            return PromptIndexTargets.start()
        case "end":
            return PromptIndexTargets.end()
        case "prefix":
            return PromptIndexTargets.prefix(tokens)
    return tokens


def _captured(function: Any, name: str) -> Any:
    return inspect.getclosurevars(function).nonlocals[name]


def _ids(is_embed: Any) -> list[int] | None:
    """The token ids that it selects, if it is one of vLLM's two stock functions."""
    code = getattr(is_embed, "__code__", None)
    if code is _SELECTS_ONE:
        return [_captured(is_embed, "embed_token_id")]
    return _captured(is_embed, "embed_token_ids") if code is _SELECTS_SEVERAL else None


def _is_embed(full: list[int], mask: Any, ids: list[int] | None) -> Callable[[list[int]], Any]:
    def is_embed(tokens: list[int]) -> Any:
        if tokens == full:
            return mask.clone()
        if ids is None:
            raise ValueError("the shared cache has is_embed only for the update's own tokens")
        # DeepSeek V4's processor pads the tokens before it asks.
        return torch.isin(torch.tensor(tokens), torch.tensor(ids))

    return is_embed
