"""A KV connector brings KV that was computed elsewhere, such as on another server.

The cache gives slots to the `external` tokens beyond its own hit, and they count as written by the
next forward pass. A `delayed` load runs beside that pass instead: the request sits the pass out,
and until the commit its blocks hold nothing that another request could read.
"""

from cachelaw_spec.contract import Law
from cachelaw_spec.kv import Address
from cachelaw_spec.prefix.state import State

LOADS_LAND_FIRST = Law(
    "prefix.loads-land-first",
    "safety",
    "A block that a connector is still loading is not reused.",
    premise="a request wants a block that is being loaded",
    needs="connector",
    harm="wrong-data",
)


def is_loading(state: State, address: Address) -> bool:
    return address in state.planned and state.requests[state.planned[address].writer].loading
