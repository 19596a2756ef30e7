"""The caller's side of the contract. The laws speak only of operations that pass these rules."""

from cachelaw_spec.kv import PLACEHOLDER, Lora, Prompt
from cachelaw_spec.scheduler import sessions
from cachelaw_spec.scheduler.operations import Abort, Arrive, Operation, Reset, Step
from cachelaw_spec.scheduler.state import State

MAX_TOKEN = 2**31 - 2
_SETTINGS = {
    "priorities": "priorities",
    "max_drafts": "drafts",
    "max_item_tokens": "media",
    "whole_items": "whole_items",
    "requested_encoder_cache": "sizes_encoder_cache",
    "max_loras": "lora",
    "fails_requests": "loads_fail",
}


def why_invalid(state: State, operation: Operation) -> str | None:
    """Why a caller may not do this now, or None if it may."""
    if state.failed:
        return "the engine has already gone wrong"
    match operation:
        case Arrive():
            return (
                _why_unsupported(state)
                or _why_invalid_arrival(state, operation)
                or sessions.why_invalid(state, operation)
            )
        case Step(aborts):
            if state.idle:
                return "the engine is idle"
            if len(set(aborts) & state.live.keys()) < len(aborts):
                return "a step aborts only live requests, each once"
            if aborts and state.traits.aborts != "at any time":
                return "this engine takes no abort within a step"
            if operation.slow and not state.traits.slow_transfers:
                return "this engine's transfers cannot be held back"
            if operation.fails and not state.traits.loads_fail:
                return "this engine's loads do not fail"
        case Abort() if state.traits.aborts == "never":
            return "this engine has no abort"
        case Abort(request) if request not in state.live and request not in state.sessions:
            return f"there is no live request {request!r}"
        case Reset() if not state.traits.resets:
            return "this engine has no reset"
        case Reset(preempts=True) if not state.traits.reset_preempts:
            return "this engine's reset cannot preempt"
        case Reset(encoder=True) if not state.traits.resets_encoder:
            return "this engine cannot reset its encoder cache"
        case Reset():
            return _why_unsupported(state)
    return None


def _why_unsupported(state: State) -> str | None:
    """The configuration may ask only for what the traits offer."""
    for setting, needed in _SETTINGS.items():
        if getattr(state.config, setting) and not getattr(state.traits, needed):
            return f"this engine does not support {setting}"
    if state.traits.drafts_must_fit and state.config.max_drafts >= state.config.token_budget:
        return "this engine needs room in a step for a token and its drafts"
    if state.config.plans_in_flight not in state.traits.plans_in_flight:
        return f"this engine does not have {state.config.plans_in_flight} plans in flight"
    kinds = tuple(layers.kind for layers in state.config.layers)
    if kinds not in (("full",), *state.traits.layouts):
        return f"this engine has no layout with the KV groups {', '.join(kinds)}"
    scales = tuple(layers.scale for layers in state.config.layers)
    if max(scales) > 1 and scales not in state.traits.scales:
        return f"this engine has no blocks in the proportions {list(scales)}"
    if bool(state.config.host_blocks) != ("host" in state.traits.transfers):
        return "`host_blocks` are for an engine with a host tier, which needs some"
    if unknown := set(state.config.options) - set(state.traits.options):
        return f"this engine has no option {min(unknown)!r}"
    if not state.traits.chunks_prompts and state.config.token_budget < state.config.max_length:
        return "this engine needs room in a step for its longest request"
    return None


def _why_invalid_arrival(state: State, arrival: Arrive) -> str | None:
    """A request is new, well formed, and within what the engine and its settings take."""
    prompt, tokens = arrival.prompt, arrival.prompt.tokens + arrival.answer
    if arrival.request in state.arrivals:
        return f"the name {arrival.request!r} has been used"
    if not prompt.tokens or not arrival.answer or not 0 <= min(tokens) <= max(tokens) <= MAX_TOKEN:
        return f"a prompt and an answer each have tokens, from 0 to {MAX_TOKEN}"
    if len(prompt.tokens) >= state.config.max_length and not state.traits.refuses_long_prompts:
        return f"a prompt has fewer than {state.config.max_length} tokens in this pool"
    if len(tokens) > state.config.max_length and not state.traits.limits_length:
        return f"a prompt and its answer have at most {state.config.max_length} tokens together"
    if arrival.remote_tokens and "peer" not in state.traits.transfers:
        return "this engine has no peer"
    if not 0 <= arrival.remote_tokens <= len(prompt.tokens):
        return "a peer has no more than the prompt"
    if arrival.priority and not state.config.priorities:
        return "a priority needs the setting `priorities`"
    if prompt.embeds:
        return "a prompt has no embeddings here"
    if prompt.salt is not None and not (prompt.salt and state.traits.salt):
        return "a salt is not empty, and needs the trait `salt`"
    return _why_invalid_lora(state, prompt.lora) or _why_invalid_media(state, prompt)


def _why_invalid_lora(state: State, lora: Lora | None) -> str | None:
    """An adapter's id stands for one set of weights throughout a history."""
    if lora is None:
        return None
    if not state.config.max_loras:
        return "a LoRA adapter needs the setting `max_loras`"
    earlier = (each.prompt.lora for each in state.arrivals.values())
    reused = any(other and other.id == lora.id and other != lora for other in earlier)
    if reused or not (lora.name and lora.path and lora.id >= 1):
        return "a LoRA adapter has a name, a path, and an id of 1 or more that no other has"
    return None


def _why_invalid_media(state: State, prompt: Prompt) -> str | None:
    """An item's identifier stands for one length throughout a history."""
    earlier = (item for each in state.arrivals.values() for item in each.prompt.media)
    lengths, end = {item.identifier: item.length for item in earlier}, 0
    for item in prompt.media:
        if not 1 <= item.length <= state.config.max_item_tokens:
            return "a media item has from 1 to max_item_tokens tokens"
        under = prompt.tokens[item.offset : item.offset + item.length]
        if item.offset < end or under != (PLACEHOLDER,) * item.length:
            return "media items lie on placeholder tokens, in order, without overlap"
        if not item.identifier or lengths.setdefault(item.identifier, item.length) != item.length:
            return "a media item has an identifier, which always stands for the same length"
        end = item.offset + item.length
    return None
