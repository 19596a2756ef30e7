"""What a budget is made from, and what it says."""

from dataclasses import dataclass, field

from cachelaw_spec.contract import trait


@dataclass(frozen=True)
class Config:
    """Everything but this comes with each `build`."""

    processor_cache: bool = True
    """Whether the engine keeps processed items."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a budget takes into account."""

    counts_embeddings: bool = trait(
        True, "It measures only the tokens of a placeholder that take an embedding, and not all."
    )
    takes_embeddings: bool = trait(
        False, "It keeps room for a modality that has a limit of 0 but `accepts_embeddings`."
    )
    embeddings_by_modality: bool = trait(
        False, "Modalities may differ in `accepts_embeddings`. Otherwise it is one switch for all."
    )
    resets: bool = trait(False, "It has `reset_cache`.")


@dataclass(frozen=True)
class Settings:
    """The scheduler's limits."""

    max_model_len: int
    max_num_seqs: int
    max_num_batched_tokens: int
    chunked_prefill: bool = True
    chunked_mm_input: bool = True
    """Whether the tokens of one item may be split across steps."""
    requested_compute_budget: int | None = None
    """None means `max_num_batched_tokens`."""
    requested_cache_size: int | None = None
    """None means `max_num_batched_tokens`."""


@dataclass(frozen=True)
class Placeholder:
    """A run of tokens that stands for an item in a prompt."""

    embeds: int
    gaps: int = 0
    """How many more tokens it has, such as row breaks, that take no embedding."""


@dataclass(frozen=True)
class Modality:
    """A kind of media that the model supports."""

    name: str
    limit: int = 1
    """The most items that a prompt may have. 0 turns its encoder off."""
    tokens: int | None = None
    """What the model declares for its largest item. None is nothing."""
    placeholders: tuple[Placeholder, ...] = ()
    """Those of its largest item in a dummy input. With none, it has no count of its own."""
    accepts_embeddings: bool = False
    """Whether requests may bring ready-made embeddings."""


@dataclass(frozen=True)
class Build:
    """Work out the budget of a configuration, or refuse the configuration."""

    settings: Settings
    modalities: tuple[Modality, ...] = ()
    measured: bool = False
    """The model declares no `tokens` at all, so they are counted in the `placeholders`."""


@dataclass(frozen=True)
class ResetCache:
    """Put an item into the processor cache, and have the latest budget reset that cache."""

    needs = "resets"


@dataclass(frozen=True)
class Allowance:
    """How many of a modality's largest items fit."""

    modality: str
    tokens_per_item: int
    items_per_prompt: int
    items_per_batch: int


@dataclass(frozen=True)
class Budget:
    """The budgets count embeddings."""

    compute_budget: int
    cache_size: int
    encoder_budget: int
    allowances: tuple[Allowance, ...] = ()
    """In order of name."""
    largest_modality: str | None = None


@dataclass(frozen=True)
class Built:
    """The answer to a configuration."""

    budget: Budget | None
    """None is a refusal."""
    reason: str = field(default="", compare=False)
    """The message that came with a refusal."""


@dataclass(frozen=True)
class Emptied:
    """The processor cache after a reset."""

    item_is_left: bool = False
