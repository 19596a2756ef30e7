"""The promise of a sender and receiver pair, whatever lies between them."""

from cachelaw_spec.contract import Law
from cachelaw_spec.universal import universal_laws

PAYLOAD_IS_MEANT = Law(
    "media.payload-is-meant",
    "safety",
    "Every receiver yields, for each item of a request, a whole payload of that item, processed "
    "between the same resets as the request was sent.",
    premise="a request runs or resumes",
)
NOTES_ARE_MEANT = Law(
    "media.notes-are-meant",
    "safety",
    "A sender yields, for each item, that item's notes from since the last reset.",
    premise="a request has an item that is not processed again",
    needs="notes",
)
OMITTED_PAYLOAD_RESOLVES = Law(
    "media.omitted-payload-resolves",
    "safety",
    "A receiver has every payload that the sender left out.",
    premise="a request without one of its payloads runs, resumes or misses",
    needs="never_misses",
)
MEMORY_IS_BOUNDED = Law(
    "media.memory-is-bounded",
    "safety",
    "The true sizes of the stored payloads never sum to more than the capacity.",
    premise="more has been sent since the last reset than the capacity holds",
)
IDLE_CACHE_ADMITS = Law(
    "media.idle-cache-admits",
    "progress",
    "With no other request in flight, a request's one item is stored, if it is not too large.",
    premise="such a request runs",
)
REPEAT_IS_REUSED = Law(
    "media.repeat-is-reused",
    "progress",
    "An item that has run is neither processed nor carried again, if an idle cache has just "
    "admitted it or nothing can have displaced it.",
    premise="a request that fits the capacity has such an item",
)
ORDERLY_REQUEST_RESOLVES = Law(
    "media.orderly-request-resolves",
    "progress",
    "Even where a miss can be retried, there is none while one sender's requests go one at a time "
    "and none is rejected.",
    premise="in such a history, a request without one of its payloads runs, resumes or misses",
    needs="retries",
)
RETRY_SUCCEEDS = Law(
    "media.retry-succeeds",
    "progress",
    "A request that missed does not miss when it is sent again next and alone, if it fits the "
    "capacity.",
    premise="such a request runs or misses",
    needs="retries",
)
REJECTION_IS_HARMLESS = Law(
    "media.rejection-is-harmless",
    "advisory",
    "A rejected request does not make a later one miss.",
    premise="a request lacks a payload in a history that is orderly but for a rejection",
    needs="retries",
)

LAWS = (
    PAYLOAD_IS_MEANT,
    NOTES_ARE_MEANT,
    OMITTED_PAYLOAD_RESOLVES,
    MEMORY_IS_BOUNDED,
    IDLE_CACHE_ADMITS,
    REPEAT_IS_REUSED,
    ORDERLY_REQUEST_RESOLVES,
    RETRY_SUCCEEDS,
    REJECTION_IS_HARMLESS,
    *universal_laws("media"),
)
