"""The caller's side of the contract. The laws speak only of operations that pass these rules."""

from cachelaw_spec.kv import PLACEHOLDER, Prompt
from cachelaw_spec.prefix.operations import (
    Abort,
    Admit,
    Advance,
    Commit,
    Config,
    Extend,
    Operation,
    Release,
    Reset,
    Resume,
)
from cachelaw_spec.prefix.state import Request, State, running
from cachelaw_spec.prefix.traits import Traits


def why_invalid(state: State, operation: Operation) -> str | None:
    """Why a caller may not do this now, or None if it may."""
    if reason := _object_to_config(state.config, state.traits):
        return reason
    match operation:
        case Admit(chunk=int(n)) | Advance(chunk=int(n)) | Resume(chunk=int(n)) if n < 1:
            return "a chunk has at least one token"
        case Admit(priority=priority) if priority and not state.traits.priorities:
            return "this engine does not support priorities"
        case Admit(priority=priority) if abs(priority) >= 2**31:
            return "a priority fits 32 bits"
        case Commit():
            return None
        case Reset():
            unguarded = state.traits.caller_guards_reset and running(state)
            return "this engine must not be reset while a request runs" if unguarded else None
        case Admit(name, prompt):
            if name in state.requests:
                return f"request {name!r} is already there"
            reason = _object_to_prompt(state, prompt) or _object_to_media(state, prompt)
            return reason or _object_to_supply(state, operation, len(prompt.tokens))
    if operation.request not in state.requests:
        return f"there is no request {operation.request!r}"
    return _object_to_turn(state, state.requests[operation.request], operation)


def _object_to_config(config: Config, traits: Traits) -> str | None:
    if config.host_blocks and not traits.host_tier:
        return "this engine has no host tier"
    for setting, used, supported in (
        ("whole_prompt_must_fit", config.whole_prompt_must_fit, traits.gates_whole_prompts),
        ("events", config.events, traits.events),
        ("such windows", config.windows != (None,), _has_layout(config, traits)),
        ("sparse_windows", config.sparse_windows, traits.sparse_windows),
        ("such a lookahead", config.lookahead, config.lookahead <= traits.max_lookahead),
    ):
        if used and not supported:
            return f"this engine does not support {setting}"
    return None


def _has_layout(config: Config, traits: Traits) -> bool:
    """Whether the windows are full, equal and unequal just where a layout's letters are."""
    windows = config.windows
    return any(
        [letter == "F" for letter in layout] == [window is None for window in windows]
        and list(map(layout.index, layout)) == list(map(windows.index, windows))
        for layout in traits.layouts
    )


def _object_to_supply(state: State, operation: Admit | Resume, length: int) -> str | None:
    if (operation.external or operation.delayed) and not state.traits.connector:
        return "this engine does not support a connector"
    if not 0 <= operation.external < length:
        return "a connector leaves at least the last token to compute"
    return None


def _object_to_turn(state: State, request: Request, operation: Operation) -> str | None:
    length = len(request.content.tokens)
    match operation:
        case Abort():
            return None
        case Resume() if request.running:
            return "the request is not preempted"
        case Resume():
            return _object_to_supply(state, operation, length)
        case _ if not request.running:
            return "the request is preempted"
        case Advance() | Extend() | Release() if request.in_flight:
            return "the request's forward pass has not been committed"
        case Advance() if request.computed == length:
            return "the request has nothing left to compute"
        case Extend(_, tokens, drafts):
            if request.computed < length or not tokens:
                return "a request decodes one or more tokens, once all before them are computed"
            if drafts and not state.traits.drafts:
                return "this engine does not support drafts"
            return _object_to_tokens(state, request.content.tokens + tokens + drafts)
    return None


def _object_to_tokens(state: State, tokens: tuple[int, ...]) -> str | None:
    if not 1 <= len(tokens) <= state.config.pool_tokens:
        return f"a request has from 1 to {state.config.pool_tokens} tokens in this pool"
    if min(tokens) < 0 or max(tokens) > state.traits.max_token:
        return f"a token is from 0 to {state.traits.max_token}"
    return None


def _object_to_prompt(state: State, prompt: Prompt) -> str | None:
    for feature in ("salt", "lora", "media", "embeds"):
        if getattr(prompt, feature) and not getattr(state.traits, feature):
            return f"this engine does not support {feature}"
    if prompt.salt == "":
        return "a salt is not empty"
    if prompt.lora and not (prompt.lora.name and prompt.lora.path and prompt.lora.id >= 1):
        return "a LoRA adapter has a name, a path and an id of 1 or more"
    if prompt.embeds and (prompt.media or prompt.tokens != (PLACEHOLDER,) * len(prompt.embeds)):
        return "a prompt of embeddings has one placeholder token for each, and no media"
    if not all(0 <= row < 2**24 for row in prompt.embeds):
        return "an embedding is a number that float32 holds exactly, from 0 to 2**24 - 1"
    return _object_to_tokens(state, prompt.tokens)


def _object_to_media(state: State, prompt: Prompt) -> str | None:
    lengths, end = dict(state.media_lengths), 0
    for item in prompt.media:
        if item.offset < end or not 1 <= item.length <= len(prompt.tokens) - item.offset:
            return "media items lie within the prompt, in order, without overlap"
        end = item.offset + item.length
        if set(prompt.tokens[item.offset : end]) != {PLACEHOLDER}:
            return f"the tokens under a media item are the placeholder, {PLACEHOLDER}"
        if not item.identifier or lengths.setdefault(item.identifier, item.length) != item.length:
            return "a media item has an identifier, which always stands for the same length"
    return None
