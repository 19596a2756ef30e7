"""The model that an engine serves, and what its clients can ask for. None is about its insides."""

from dataclasses import dataclass

from cachelaw_spec.contract import trait
from cachelaw_spec.kv.exact import Layer


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What an adapter declares about its engine. With the defaults, it only sends and steps."""

    layers: tuple[Layer, ...] = trait((Layer(),), "The layers of the exact model that it serves.")
    aborts: bool = trait(False, "A request can be cancelled.")
    resets: bool = trait(False, "The caches can be reset.")
    changes_weights: bool = trait(False, "The model's weights can be changed.")
    reset_preempts: bool = trait(False, "Either of those can preempt the running requests.")
    several_answers: bool = trait(False, "A request can ask for several answers.")
    priorities: bool = trait(False, "Requests can have priorities.")
    stops: bool = trait(False, "A request can name a token that ends its answer.")
    salt: bool = trait(False, "Requests can carry a salt.")
    lora: bool = trait(False, "LoRA adapters can be loaded, used and unloaded.")
    media: bool = trait(False, "Prompts can hold media items.")
    whole_items: bool = trait(False, "The setting `whole_items` is supported.")
    overlaps: bool = trait(False, "The setting `overlaps` is supported.")
    drafts: bool = trait(False, "The setting `max_drafts` is supported.")
    host_tier: bool = trait(False, "It has a second tier, and a step may hold back its copies.")
    cached_tokens: bool = trait(False, "A client is told how many tokens of its prompt were a hit.")
    reuses: bool = trait(False, "It also promises a hit for a prompt that it has just served.")
    counts_memory: bool = trait(False, "When idle, it says how much memory it holds.")
    prebuilt: bool = trait(
        False, "It is slow to build, so it is built once for a configuration and then forked."
    )
    block_sizes: tuple[int, ...] = trait((1, 2, 4), "The block sizes to test with.")
    options: tuple[str, ...] = trait(
        (), "The engine's own switches, which histories turn on in any combination."
    )

    def __post_init__(self) -> None:
        if not 1 <= len(self.layers) <= 16:
            raise ValueError("the model has from 1 to 16 layers")
        if not self.block_sizes or not all(1 <= size <= 64 for size in self.block_sizes):
            raise ValueError("block_sizes needs at least one size, each from 1 to 64")
        for name, needed in (("whole_items", "media"), ("reuses", "cached_tokens")):
            if getattr(self, name) and not getattr(self, needed):
                raise ValueError(f"{name} needs {needed}")
