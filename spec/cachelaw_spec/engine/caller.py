"""The caller's side of the contract. The laws speak only of operations that pass these rules."""

from cachelaw_spec.contract import is_offered, operation_name
from cachelaw_spec.engine.operations import (
    Abort,
    ChangeWeights,
    LoadAdapter,
    Operation,
    Reset,
    Send,
    Step,
    UnloadAdapter,
)
from cachelaw_spec.engine.state import State
from cachelaw_spec.kv import PLACEHOLDER, Lora, Prompt, exact

MAX_ANSWERS = 8
SETTINGS = {
    "priorities": "priorities",
    "overlaps": "overlaps",
    "max_drafts": "drafts",
    "max_item_tokens": "media",
    "whole_items": "whole_items",
    "host_blocks": "host_tier",
}
"""The optional settings, each with the trait that it needs."""


def why_invalid(state: State, operation: Operation) -> str | None:
    """Why a caller may not do this now, or None if it may."""
    if state.failed:
        return "the engine has already gone wrong"
    if not is_offered(type(operation), state.traits):
        return f"this engine has no {operation_name(type(operation))}"
    match operation:
        case Send():
            return _why_unsupported(state, operation) or _why_invalid_send(state, operation)
        case Step() if state.idle:
            return "the engine is idle"
        case Step(holds_copies=True) if not state.traits.host_tier:
            return "this engine has no copies to hold"
        case Abort(request) if request not in state.live:
            return f"there is no live request {request!r}"
        case Reset(preempts=True) | ChangeWeights(preempts=True) if not state.traits.reset_preempts:
            return "this engine's reset cannot preempt"
        case ChangeWeights(version) if not state.versions[-1] < version < exact.MODULUS:
            return f"a version is greater than the last, and less than {exact.MODULUS}"
        case LoadAdapter(lora):
            return _why_not_load(state, lora)
        case UnloadAdapter(lora):
            in_use = [each.send.prompt.lora for each in state.requests.values() if not each.ended]
            if not state.adapters.get(lora) or lora in in_use:
                return "only an adapter that is loaded and not in use is unloaded"
    return None


def _why_unsupported(state: State, send: Send) -> str | None:
    used = {trait: getattr(state.config, setting) for setting, trait in SETTINGS.items()}
    used |= {
        "several_answers": send.answers > 1,
        "stops": send.stop is not None,
        "salt": send.prompt.salt is not None,
    }
    for trait, is_used in used.items():
        if is_used and not getattr(state.traits, trait):
            return f"this engine does not have the trait `{trait}`"
    if unknown := set(state.config.options) - set(state.traits.options):
        return f"this engine has no option {min(unknown)!r}"
    return None


def _why_invalid_send(state: State, send: Send) -> str | None:
    prompt = send.prompt
    if not send.request or send.request in state.requests:
        return f"the name {send.request!r} is empty or has been used"
    if not prompt.tokens or not 1 <= send.max_tokens <= state.config.max_length - len(
        prompt.tokens
    ):
        return f"a prompt and its answer each have tokens, at most {state.config.max_length} in all"
    if not 1 <= send.answers <= MAX_ANSWERS:
        return f"a request has from 1 to {MAX_ANSWERS} answers"
    if send.priority and not state.config.priorities:
        return "a priority needs the setting `priorities`"
    if send.stop is not None and send.stop not in exact.TEXT:
        return "a stop token is a token of text"
    if prompt.embeds or prompt.salt == "":
        return "a prompt has no embeddings here, and no empty salt"
    if prompt.lora and not state.adapters.get(prompt.lora):
        return f"the adapter {prompt.lora.name!r} is not loaded"
    return _why_invalid_tokens(state, prompt)


def _why_invalid_tokens(state: State, prompt: Prompt) -> str | None:
    earlier = (item for each in state.requests.values() for item in each.send.prompt.media)
    lengths, end, text = {item.identifier: item.length for item in earlier}, 0, list[int]()
    for item in prompt.media:
        if not 1 <= item.length <= state.config.max_item_tokens:
            return "a media item has from 1 to max_item_tokens tokens"
        under = prompt.tokens[item.offset : item.offset + item.length]
        if item.offset < end or under != (PLACEHOLDER,) * item.length:
            return "media items lie on placeholder tokens, in order, without overlap"
        if not item.identifier or lengths.setdefault(item.identifier, item.length) != item.length:
            return "a media item has an identifier, which always stands for the same length"
        text += prompt.tokens[end : item.offset]
        end = item.offset + item.length
    if any(token not in exact.TEXT for token in (*text, *prompt.tokens[end:])):
        return f"the tokens of text are {exact.TEXT[0]} to {exact.TEXT[-1]}"
    return None


def _why_not_load(state: State, lora: Lora) -> str | None:
    if not lora.name or not lora.path or not 1 <= lora.id < 2**31:
        return "an adapter has a name, a path and a positive id"
    for other, is_loaded in state.adapters.items():
        if (other.id == lora.id) != (other.path == lora.path):
            return "an id always stands for the same path, and a path for the same id"
        if is_loaded and (other.name == lora.name or other.id == lora.id):
            return "an adapter with that name or id is loaded"
    return None
