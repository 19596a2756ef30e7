"""A KV connector brings KV that was computed elsewhere, such as on another server.

The cache gives slots to the `external` tokens beyond its own hit, and they count as written by the
next forward pass. A `delayed` load runs beside that pass instead: the request sits the pass out,
and until the commit its blocks hold nothing that another request could read.
"""

from cachelaw_spec.contract import Law, Violation
from cachelaw_spec.prefix.state import Read, State

LOADS_LAND_FIRST = Law(
    "prefix.loads-land-first",
    "safety",
    "A block that a connector is still loading is not reused.",
    premise="a request wants a block that is being loaded",
    needs="connector",
    harm="wrong-data",
)


def check_read(state: State, read: Read) -> list[Violation]:
    """A slot that is only planned may be hit, unless it is a load that will write it."""
    slot = state.planned.get(read.address)
    loading = slot is not None and state.requests[slot.writer].loading
    return [read.breaks(LOADS_LAND_FIRST, "still loading")] if loading else []
