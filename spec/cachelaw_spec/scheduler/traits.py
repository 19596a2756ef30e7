"""The settings and operations that a scheduler supports."""

from dataclasses import dataclass

from cachelaw_spec.contract import trait
from cachelaw_spec.scheduler.operations import MAX_GROUPS, Kind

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

    def __post_init__(self) -> None:
        if not self.block_sizes or not all(1 <= size <= 64 for size in self.block_sizes):
            raise ValueError("block_sizes needs at least one size, each from 1 to 64")
        if not self.plans_in_flight or not all(1 <= n <= 8 for n in self.plans_in_flight):
            raise ValueError("plans_in_flight needs at least one value, each from 1 to 8")
        if self.whole_items and not self.media:
            raise ValueError("whole_items needs media")
        if not all(1 <= len(kinds) <= MAX_GROUPS for kinds in self.layouts):
            raise ValueError(f"a layout has from 1 to {MAX_GROUPS} kinds")
