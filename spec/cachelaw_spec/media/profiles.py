"""Two ways to keep a mirror."""

from cachelaw_spec.contract import Profile
from cachelaw_spec.media import directed, replayed
from cachelaw_spec.media.operations import Traits

PROFILES = {
    "directed-lru": Profile(
        "The sender keeps the only LRU order, and each message says what to store and to drop. "
        "A payload is omitted once a message that carried it has arrived.",
        Traits(notes=True, reorders=True, resets_in_flight=True),
        directed.Pair,
        directed.step,
    ),
    "replayed-lru": Profile(
        "Each side keeps an LRU order, refreshes a request's keys, and then takes its items in "
        "turn. It binds until a request is rejected, mixes modalities or is over the capacity.",
        Traits(notes=True, rejects=False, modalities=False),
        replayed.start,
        replayed.step,
        binds=lambda pair: pair.plain,
    ),
}
