"""The caller's side of the contract. The laws speak only of operations that pass these rules."""

from cachelaw_spec.kv import PLACEHOLDER, Prompt
from cachelaw_spec.prefix import operations as ops
from cachelaw_spec.prefix.state import Request, State
from cachelaw_spec.prefix.traits import why_unsupported


def why_invalid(state: State, operation: ops.Operation) -> str | None:
    """Why a caller may not do this now, or None if it may."""
    if reason := why_unsupported(state.config, state.traits):
        return reason
    match operation:
        case object(chunk=int(chunk)) if chunk < 1:
            return "a chunk has at least one token"
        case ops.Admit(priority=priority) if priority and not state.traits.priorities:
            return "this engine does not support priorities"
        case ops.Admit(priority=priority) if abs(priority) >= 2**31:
            return "a priority fits 32 bits"
        case ops.Commit():
            return None
        case ops.Reset() if not state.traits.resets:
            return "this engine has no reset"
        case ops.Reset():
            unguarded = state.traits.caller_guards_reset and state.running()
            return "this engine must not be reset while a request runs" if unguarded else None
        case ops.Admit(name, prompt):
            if name in state.requests:
                return f"request {name!r} is already there"
            reason = _why_bad_prompt(state, prompt) or _why_bad_media(state, prompt)
            return reason or _why_bad_external(state, operation, len(prompt.tokens))
    if operation.request not in state.requests:
        return f"there is no request {operation.request!r}"
    return _why_out_of_turn(state, state.requests[operation.request], operation)


def _why_bad_external(state: State, operation: ops.Admit | ops.Resume, length: int) -> str | None:
    if (operation.external or operation.delayed) and not state.traits.connector:
        return "this engine does not support a connector"
    if not 0 <= operation.external < length:
        return "a connector leaves at least the last token to compute"
    return None


def _why_out_of_turn(state: State, request: Request, operation: ops.Operation) -> str | None:
    """A request has one allocation in flight at most, and decodes only after its prefill."""
    length = len(request.content.tokens)
    match operation:
        case ops.Abort():
            return None
        case ops.Resume() if request.running:
            return "the request is not preempted"
        case ops.Resume(tokens=tokens):
            if tokens and not state.traits.sessions:
                return "this engine does not support sessions"
            reason = _why_bad_tokens(state, request.content.tokens + tokens)
            return reason or _why_bad_external(state, operation, length + len(tokens))
        case _ if not request.running:
            return "the request is preempted"
        case ops.Advance() | ops.Extend() | ops.Release() if request.in_flight:
            return "the request's forward pass has not been committed"
        case ops.Advance() if request.computed == length:
            return "the request has nothing left to compute"
        case ops.Extend(_, tokens, drafts):
            if request.computed < length or not tokens:
                return "a request decodes one or more tokens, once all before them are computed"
            if drafts and not state.traits.drafts:
                return "this engine does not support drafts"
            if drafts and state.config.state_groups:
                return "drafts over a recurrent state are left to the contract `scheduler`"
            return _why_bad_tokens(state, request.content.tokens + tokens + drafts)
    return None


def _why_bad_tokens(state: State, tokens: tuple[int, ...]) -> str | None:
    if not 1 <= len(tokens) <= state.config.pool_tokens:
        return f"a request has from 1 to {state.config.pool_tokens} tokens in this pool"
    if min(tokens) < 0 or max(tokens) > state.traits.max_token:
        return f"a token is from 0 to {state.traits.max_token}"
    return None


def _why_bad_prompt(state: State, prompt: Prompt) -> str | None:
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
    return _why_bad_tokens(state, prompt.tokens)


def _why_bad_media(state: State, prompt: Prompt) -> str | None:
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
