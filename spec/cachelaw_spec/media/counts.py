"""A sender counts its lookups and hits, and operators size the cache by their ratio."""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.media.operations import Config, Outcome, Send

COUNTS_ARE_EXACT = Law(
    "media.counts-are-exact",
    "advisory",
    "A sender counts a lookup for each item of a request, and a hit for each that it reuses.",
    premise="a sender reports its counts",
    needs="counts",
    harm="waste",
)


def check_counts(config: Config, send: Send, outcome: Outcome) -> Evidence:
    """The repeat of a new item may count either way. So may a hit in a request over the capacity,
    which another of its items may displace."""
    if outcome.lookups is None or outcome.hits is None:
        return
    yield COUNTS_ARE_EXACT
    items = len(send.items)
    reused = sum(key not in outcome.processed for key in send.items)
    least, most = reused if config.fits(send.items) else 0, items - len(outcome.processed)
    if outcome.lookups != items:
        yield Violation(COUNTS_ARE_EXACT, "lookups", f"{items}", f"{outcome.lookups}")
    elif not least <= outcome.hits <= most:
        yield Violation(COUNTS_ARE_EXACT, "hits", f"{least} to {most}", f"{outcome.hits}")
