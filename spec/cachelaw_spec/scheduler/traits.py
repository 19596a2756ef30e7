"""The settings and operations that a scheduler supports."""

from dataclasses import dataclass
from typing import Literal

from cachelaw_spec.contract import trait
from cachelaw_spec.kv.layers import Kind
from cachelaw_spec.scheduler.config import MAX_GROUPS

Layouts = tuple[tuple[Kind, ...], ...]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What an adapter declares about its engine."""

    salt: bool = trait(False, "Requests can carry a salt.")
    priorities: bool = trait(False, "The setting `priorities` is supported.")
    drafts: bool = trait(False, "The setting `max_drafts` is supported.")
    drafts_must_fit: bool = trait(False, "`max_drafts` must be less than `token_budget`.")
    media: bool = trait(False, "Prompts can hold media items.")
    whole_items: bool = trait(False, "The setting `whole_items` is supported.")
    sizes_encoder_cache: bool = trait(False, "The setting `requested_encoder_cache` is supported.")
    reset_preempts: bool = trait(False, "A reset can preempt the running requests.")
    resets_encoder: bool = trait(False, "A reset can empty the encoder cache.")
    refuses_long_prompts: bool = trait(
        False, "A prompt that leaves no room for an answer is refused. Otherwise none is sent."
    )
    plans_in_flight: tuple[int, ...] = trait((1,), "The values of that setting to test with.")
    block_sizes: tuple[int, ...] = trait((1, 2, 4), "The block sizes to test with.")
    lora: bool = trait(False, "The setting `max_loras` is supported.", added=True)
    layouts: Layouts = trait(
        (),
        "The kinds of `layers` to test with, besides a single group of full attention.",
        added=True,
    )
    scales: tuple[tuple[int, ...], ...] = trait(
        (), "Block sizes to test with, as a `scale` for each group of a layout.", added=True
    )
    state: bool = trait(False, "Some of the `layouts` have recurrent state.", added=True)
    transfers: tuple[Literal["host", "peer"], ...] = trait(
        (), "Where KV is loaded from: a tier of `host_blocks`, or `remote_tokens`.", added=True
    )
    slow_transfers: bool = trait(False, "A step can hold a transfer back.", added=True)
    loads_fail: bool = trait(False, "The engine can be told that a load failed.", added=True)
    sessions: bool = trait(False, "A request can stay open for more input.", added=True)
    reuses_ids: bool = trait(False, "A request can have the id of one that ended.", added=True)
    lists_free_blocks: bool = trait(False, "Plans have the field `free`.", added=True)
    options: tuple[str, ...] = trait(
        (), "The engine's own switches, which histories turn on in any combination.", added=True
    )
    hits: bool = trait(True, "The engine has a prefix cache.", added=True)
    resets: bool = trait(True, "The engine has a reset.", added=True)
    aborts: Literal["at any time", "between steps", "never"] = trait(
        "at any time", "When the engine takes an abort.", added=True
    )
    limits_length: bool = trait(
        True,
        "The engine ends an answer at `max_length`. Otherwise each is sent with room for it.",
        added=True,
    )
    chunks_prompts: bool = trait(
        True,
        "A prompt can take several steps. Otherwise `token_budget` is at least `max_length`.",
        added=True,
    )

    def __post_init__(self) -> None:
        if not self.block_sizes or not all(1 <= size <= 64 for size in self.block_sizes):
            raise ValueError("block_sizes needs at least one size, each from 1 to 64")
        if not self.plans_in_flight or not all(1 <= n <= 8 for n in self.plans_in_flight):
            raise ValueError("plans_in_flight needs at least one value, each from 1 to 8")
        if self.whole_items and not self.media:
            raise ValueError("whole_items needs media")
        if not all(1 <= len(kinds) <= MAX_GROUPS for kinds in self.layouts):
            raise ValueError(f"a layout has from 1 to {MAX_GROUPS} kinds")
        if self.state != any("state" in kinds for kinds in self.layouts):
            raise ValueError("`state` is true if a layout has that kind, and only then")
        if (self.slow_transfers or self.loads_fail) and not self.transfers:
            raise ValueError("slow_transfers and loads_fail need transfers")
        if (self.reset_preempts or self.resets_encoder) and not self.resets:
            raise ValueError("reset_preempts and resets_encoder need resets")
        if self.sessions and self.aborts == "never":
            raise ValueError("sessions need aborts, which close them")
