"""Speculative decoding. A request writes KV for draft tokens, which the model may then reject.

If the drafts come from an EAGLE model, that keeps KV of its own in the same slots, computed from
the tokens that follow each position. `Group.depends_on` says how many. So a block is decided only
once those tokens are known, and two requests that part just after it cannot share it.
"""

from cachelaw_spec.contract import Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.kv import Address, Group, Prompt, Slot, describe, followed_by
from cachelaw_spec.prefix.state import Read, Request, State

DRAFTS_STAY_PRIVATE = Law(
    "prefix.drafts-stay-private",
    "safety",
    "A slot that holds a draft token is never reused.",
    premise="a request wants a block that draft tokens filled",
    needs="drafts",
    harm="wrong-data",
)
LOOKAHEAD_IS_SOUND = Law(
    "prefix.lookahead-is-sound",
    "safety",
    "A reused slot's draft KV was computed from the same tokens after it.",
    premise="a block would fit a request but for what follows it",
    needs="max_lookahead",
    harm="waste",  # More drafts are rejected. The main model's KV is still right.
)


def check_read(read: Read) -> list[Violation]:
    """Judge a slot that has the right prefix."""
    if not read.found or not read.fault:
        return []
    if read.fault.kind == "draft":
        return [read.breaks(DRAFTS_STAY_PRIVATE, "written for a draft")]
    own, found = (describe(slot.draft_prefix or slot.prefix) for slot in (read.wanted, read.found))
    expected = f"draft KV of {own}"
    observed = f"block {read.address[0]} holds {read.found.writer}'s draft KV of {found}"
    return [Violation(LOOKAHEAD_IS_SOUND, "followed by something else", expected, observed)]


def forbidding_law(slot: Slot, wanted: Slot) -> Law | None:
    """Which of these laws keeps a request from a slot that has the right prefix."""
    if slot.draft:
        return DRAFTS_STAY_PRIVATE
    return LOOKAHEAD_IS_SOUND if slot.draft_prefix != wanted.draft_prefix else None


def slots(state: State, name: str, group: Group) -> dict[Address, Slot]:
    """What the next forward pass writes for a request's draft tokens."""
    request = state.requests[name]
    text = followed_by(request.content, request.drafts)
    addresses = state.addresses(name, group, len(request.content.tokens), len(text.tokens))
    return {at: group.slot(text, nth, name)._replace(draft=True) for nth, at in addresses.items()}


def note_decoded(before: State, after: State, name: str, text: Prompt) -> State:
    """A request's text grows. The draft KV of its last positions was computed from those very
    tokens, which the model had just sampled, and the judge can now say so."""
    request, decided = before.requests[name], {}
    for group in before.config.kv_groups:
        start = group.decided_by(request.computed)
        for position, address in before.addresses(name, group, start, request.computed).items():
            if (slot := before.memory.device.get(address)) and slot.writer == name:
                draft_prefix = group.slot(text, position).draft_prefix
                decided[address] = slot._replace(draft_prefix=draft_prefix)
    after = after.with_request(name, replace(request, content=text))
    return replace(after, memory=after.memory.write(decided)) if decided else after


def slots_needed(state: State, request: Request, group: Group) -> dict[str, int]:
    """How many positions a table must cover for drafting, by the cause of a shortfall."""
    drafted = request.scheduled + len(request.drafts)
    needs = {"too few slots for drafts": drafted}
    if request.in_flight and not request.loading:
        proposed = min(group.depends_on(drafted), state.config.pool_tokens)
        needs["too few slots for the lookahead"] = proposed
    return needs


def slots_allowed(state: State, request: Request, group: Group) -> int:
    """How many positions an engine may want slots for, once all of a request is scheduled."""
    drafted = len(request.content.tokens) + len(request.drafts)
    return group.depends_on(drafted) + state.traits.lookahead_tokens


def keyed_groups(state: State) -> tuple[Group, ...]:
    """The groups as the engine's keys see them. Some engines key as if they had no draft model."""
    groups = state.config.kv_groups
    return tuple(map(Group.without_draft_model, groups)) if state.traits.shortens_hits else groups


def shortens_hits(state: State) -> bool:
    """Whether the keys leave something out, so that the engine has to cut its hits short."""
    return keyed_groups(state) != state.config.kv_groups
