"""Before it serves a multimodal model, an engine decides how much encoder work one step may do.

It also decides how large the encoder cache is, and how many items a prompt and a batch can have at
worst, and it sizes its memory by running that worst batch. Too low a figure runs out of memory
later, and a budget smaller than one item leaves a request waiting for ever.

    each modality's largest item --+--> compute budget --+
                                   |                     +--> encoder budget --+
    tokens in a batch -------------+--> cache size ------+                     +--> items per batch
                                                                               |
    its limit, model length ----------> items per prompt ----- sequences ------+

The model does not compute a budget. It says what any budget must satisfy, beginning here with the
three sizes, and `cachelaw verify` proves that `formula.py` satisfies it for all integers. The
two share no code, so a slip in either makes the proof fail.
"""

from cachelaw_spec.budget.operations import Budget, Build, Modality, Settings, Traits
from cachelaw_spec.contract import Evidence, Law, Violation

Counted = list[tuple[Modality, int]]
"""The modalities that need room, in order of name, with the tokens of their largest item."""


def needing_room(build: Build, traits: Traits) -> Counted:
    """Those whose items can come, to be encoded or as ready-made embeddings, and have a size."""
    sizes = {modality.name: _largest_item(build, modality, traits) for modality in build.modalities}
    arriving = {m.name: m for m in build.modalities if m.limit > 0 or m.accepts_embeddings}
    return [
        (arriving[name], size) for name in sorted(arriving) if (size := sizes[name]) is not None
    ]


def _largest_item(build: Build, modality: Modality, traits: Traits) -> int | None:
    """What the model declares, or else what the placeholders of a dummy item come to."""
    if not build.measured:
        return modality.tokens
    if not modality.placeholders:
        return None
    embeds = sum(run.embeds for run in modality.placeholders)
    gaps = sum(run.gaps for run in modality.placeholders)
    return embeds if traits.counts_embeddings else embeds + gaps


def claim(law: Law, holds: bool, expected: str, observed: object) -> Law | Violation:
    """The law if it holds, or else its violation, with what was expected as the cause."""
    return law if holds else Violation(law, f"expected {expected}", expected, str(observed))


TABLE_IS_EXACT = Law(
    "budget.table-is-exact",
    "safety",
    "Exactly the modalities with a positive limit and a token count are listed, with that count.",
    premise="any budget",
    harm="crash",
)


def check_table(counted: Counted, budget: Budget) -> Law | Violation:
    """A modality that takes only ready-made embeddings needs room, but is not listed."""
    expected = [(modality.name, tokens) for modality, tokens in counted if modality.limit > 0]
    rows = sorted(budget.allowances, key=lambda row: row.modality)
    listed = [(row.modality, row.tokens_per_item) for row in rows]
    if listed == expected:
        return TABLE_IS_EXACT
    cause = "a row too many" if len(listed) > len(expected) else "a row too few"
    cause = "another count" if len(listed) == len(expected) else cause
    return Violation(TABLE_IS_EXACT, cause, str(dict(expected)), str(dict(listed)))


LARGEST_ITEM_FITS = Law(
    "budget.largest-item-fits",
    "safety",
    "The compute budget and the cache size each hold the largest item of any modality.",
    premise="a modality needs room",
    harm="stall",
)
REQUESTS_ARE_KEPT = Law(
    "budget.requests-are-kept",
    "safety",
    "The compute budget and the cache size are as requested, unless the largest item needs more, "
    "and 0 if no modality needs room.",
    premise="any budget",
    harm="crash",
)
ENCODER_BUDGET_IS_LEAST = Law(
    "budget.encoder-budget-is-least",
    "safety",
    "The encoder budget is the smaller of the compute budget and the cache size.",
    premise="any budget",
    harm="crash",
)


def check_sizes(settings: Settings, counted: Counted, largest: int, budget: Budget) -> Evidence:
    """An item is encoded in one step and cached whole, so both sizes rise to hold the largest."""
    for name, size, setting in (
        ("compute budget", budget.compute_budget, settings.requested_compute_budget),
        ("cache size", budget.cache_size, settings.requested_cache_size),
    ):
        request = settings.max_num_batched_tokens if setting is None else setting
        if counted:
            yield claim(LARGEST_ITEM_FITS, size >= largest, f"room in the {name}", size)
        least, most = (request, max(request, largest)) if counted else (0, 0)
        yield claim(REQUESTS_ARE_KEPT, least <= size <= most, f"the requested {name}", size)
    is_least = budget.encoder_budget == min(budget.compute_budget, budget.cache_size)
    yield claim(ENCODER_BUDGET_IS_LEAST, is_least, "the smaller", budget.encoder_budget)
