"""The ways in which correct prefix caches differ, as far as the judge needs to be told."""

import functools
from dataclasses import dataclass
from typing import Literal

from cachelaw_spec.contract import trait
from cachelaw_spec.kv import Layers
from cachelaw_spec.prefix.config import MAX_GROUPS, Config

Moment = Literal["allocation", "commit", "release", "never"]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What an adapter declares about its engine."""

    salt: bool = trait(False, "Requests can carry a salt.")
    lora: bool = trait(False, "Requests can name a LoRA adapter.")
    media: bool = trait(False, "Prompts can hold media items.")
    embeds: bool = trait(False, "Prompts can be given as embeddings.")
    drafts: bool = trait(False, "`extend` can ask for slots for draft tokens.")
    priorities: bool = trait(False, "A request can have a priority, which eviction may heed.")
    host_tier: bool = trait(
        False, "Given `host_blocks`, each evicted block moves to the host while it has room."
    )
    gates_whole_prompts: bool = trait(False, "The setting `whole_prompt_must_fit` is supported.")
    layouts: tuple[str, ...] = trait(
        (),
        "The KV groups to test with, a letter for each: `F` is full attention, "
        "and any other letter a size of sliding window.",
    )
    models: tuple[tuple[Layers, ...], ...] = trait(
        (), "The values of the setting `layers` to test with, besides the `layouts`.", added=True
    )
    state_slots: tuple[int, ...] = trait(
        (),
        "If state groups have a pool to themselves, its sizes to test with. "
        "No block has the id of one of its slots.",
        added=True,
    )
    sparse_windows: bool = trait(False, "The setting `sparse_windows` is supported.")
    connector: bool = trait(False, "`admit` and `resume` take `external` tokens.")
    sessions: bool = trait(False, "`resume` takes more `tokens`: a next turn.", added=True)
    resets: bool = trait(True, "The cache has a `reset`.", added=True)
    max_lookahead: int = trait(0, "The largest `lookahead` of a draft model that is supported.")
    events: bool = trait(False, "The setting `events` is supported.")
    reads_back: bool = trait(False, "The adapter writes real KV, and reports `read_back`.")
    counts_objects: bool = trait(
        False, "The adapter reports `new_objects`, `request_lingers` and `footprint`."
    )
    remembered_turnovers: int = trait(
        0, "For how many turnovers of the pool eviction may remember what it has evicted."
    )
    block_sizes: tuple[int, ...] = trait((1, 2, 3, 4, 16), "The block sizes to test with.")
    max_token: int = trait(2**31 - 1, "The largest token id that stands for text.")
    prompt_visible_at: Moment = trait(
        "commit",
        "When a full prompt block can be hit at the latest: "
        "`allocation`, `commit`, `release` or `never`.",
    )
    decoded_visible_at: Moment = trait("commit", "The same for a block with decoded tokens.")
    merges_duplicates: bool = trait(
        False,
        "The worker reads whole tables anew, so a running request's block may be swapped for one "
        "with the same contents, and requests may write the same KV to one block.",
    )
    announces_duplicates: bool = trait(
        False, "Each copy of a block has its own stored and removed events, so consumers count."
    )
    shortens_hits: bool = trait(
        False,
        "Keys leave the lookahead out, and hits are cut short instead. "
        "With a lookahead, any miss is then allowed.",
    )
    spare_blocks: int = trait(0, "How many blocks beyond its need an allocation may evict for.")
    lookahead_tokens: int = trait(0, "How many slots beyond its tokens an allocation may ask for.")
    watermark: float = trait(
        0.0, "The share of the pool that may be kept from a new request while others run."
    )
    refusal_evicts: bool = trait(False, "A refused allocation may have evicted cached blocks.")
    preemption_evicts: bool = trait(False, "A preemption may evict cached blocks.")
    caller_ensures_written: bool = trait(
        False,
        "Blocks stay visible even if their request leaves before its forward pass.",
        duty="Run the forward pass of every allocation, or evict its blocks: "
        "the cache serves them whether or not they were written.",
        waives=("prefix.written-before-read",),
    )
    caller_guards_reset: bool = trait(
        False,
        "The cache does not check for running requests when it is reset.",
        duty="Reset only while no request is running.",
        waives=("prefix.reset-is-total",),
    )

    @property
    def state_models(self) -> bool:
        return any(layers.kind == "state" for model in self.models for layers in model)

    def __post_init__(self) -> None:
        if not self.block_sizes or not all(1 <= size <= 256 for size in self.block_sizes):
            raise ValueError("block_sizes needs at least one size, each from 1 to 256")
        if not all(1 <= len(layout) <= MAX_GROUPS for layout in (*self.layouts, *self.models)):
            raise ValueError(f"a layout or a model has from 1 to {MAX_GROUPS} groups")
        if any(size < 1 for size in self.state_slots):
            raise ValueError("a pool of states has at least one slot")
        if not 255 <= self.max_token < 2**31:
            raise ValueError("max_token is from 255 to 2**31 - 1")
        if (
            min(self.spare_blocks, self.lookahead_tokens, self.max_lookahead) < 0
            or self.remembered_turnovers < 0
            or not 0 <= self.watermark < 1
        ):
            raise ValueError("counts cannot be negative, and the watermark is from 0 to under 1")


def why_unsupported(config: Config, traits: Traits) -> str | None:
    """Why an engine with these traits cannot be opened with these settings, or None if it can."""
    if config.host_blocks and not traits.host_tier:
        return "this engine has no host tier"
    for setting, used, supported in (
        ("whole_prompt_must_fit", config.whole_prompt_must_fit, traits.gates_whole_prompts),
        ("events", config.events, traits.events),
        ("such windows", config.windows != (None,), _has_layout(config.windows, traits.layouts)),
        ("such layers", config.layers, config.layers in traits.models),
        ("state_slots", config.state_slots, traits.state_slots),
        ("states among its blocks", traits.state_slots and config.state_groups, config.state_slots),
        ("sparse_windows", config.sparse_windows, traits.sparse_windows),
        ("such a lookahead", config.lookahead, config.lookahead <= traits.max_lookahead),
    ):
        if used and not supported:
            return f"this engine does not support {setting}"
    return None


@functools.lru_cache
def _has_layout(windows: tuple[int | None, ...], layouts: tuple[str, ...]) -> bool:
    """Whether the windows are full, equal and unequal just where a layout's letters are."""
    return any(
        [letter == "F" for letter in layout] == [window is None for window in windows]
        and list(map(layout.index, layout)) == list(map(windows.index, windows))
        for layout in layouts
    )
