"""Settings under which some request could never be scheduled are refused at start-up."""

from cachelaw_spec.budget.model import claim
from cachelaw_spec.budget.operations import Built, Settings
from cachelaw_spec.contract import Evidence, Law, Violation


def why_impossible(settings: Settings, largest: int) -> str | None:
    """What must go into one batch and does not fit, given the tokens of the largest item."""
    indivisible = (
        (True, settings.max_num_seqs, "a batch has fewer tokens than sequences"),
        (not settings.chunked_prefill, settings.max_model_len, "a whole prompt exceeds a batch"),
        (not settings.chunked_mm_input, largest, "a whole item exceeds a batch"),
    )
    batch = settings.max_num_batched_tokens
    return next((fault for whole, tokens, fault in indivisible if whole and tokens > batch), None)


IMPOSSIBLE_IS_REFUSED = Law(
    "budget.impossible-is-refused",
    "safety",
    "Settings are refused if a batch cannot hold a token of each sequence, or a prompt or item "
    "that may not be split.",
    premise="such settings",
    harm="stall",
)
POSSIBLE_IS_ACCEPTED = Law(
    "budget.possible-is-accepted",
    "progress",
    "Any other settings get a budget.",
    premise="such settings",
    harm="crash",
)
REFUSAL_NAMES_SETTING = Law(
    "budget.refusal-names-setting",
    "advisory",
    "A refusal names `max_num_batched_tokens`, the setting to raise.",
    premise="impossible settings are refused",
    harm="waste",
)


def check_refusal(fault: str | None, built: Built) -> Evidence:
    """The engine refuses exactly when `why_impossible` found a fault."""
    if not fault:
        yield claim(POSSIBLE_IS_ACCEPTED, built.budget is not None, "a budget", built.reason)
    elif built.budget:
        yield Violation(IMPOSSIBLE_IS_REFUSED, fault, "a refusal", "a budget")
    else:
        yield IMPOSSIBLE_IS_REFUSED
        named = "max_num_batched_tokens" in built.reason
        yield claim(REFUSAL_NAMES_SETTING, named, "the setting's name", built.reason)
