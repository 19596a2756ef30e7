"""What an engine must not refuse, since a cache that refuses everything is perfectly safe.

Engines rightly differ in how much room they keep. So these laws bind only where there is room by
any reckoning: for all of the request without a hit, and for the rest of every running request.
"""

import math

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.prefix import drafts, merges, recurrent
from cachelaw_spec.prefix.state import Request, State

WHAT_FITS_IS_ADMITTED = Law(
    "prefix.what-fits-is-admitted",
    "progress",
    "A request is not refused while all of it fits beside the running requests.",
    premise="a request fits",
    harm="stall",
)
POOL_IS_RECOVERED = Law(
    "prefix.pool-is-recovered",
    "progress",
    "Once every other request has left, one request can fill the pool.",
    premise="a lone request needs every block",
    harm="leak",
)


def blocks_wanted(state: State, name: str, request: Request) -> int:
    """The blocks that all of a request needs beyond those it has, if nothing hits.

    A state, or a block that a hit can end inside, may be copied, and both are held for a step.
    """
    wanted = 0
    for group in state.config.pooled_groups:
        wanted += group.updates_in_place or group.block_size > state.config.block_size
        blocks = group.blocks_for(drafts.slots_allowed(state, request, group))
        wanted += max(0, blocks - len(state.table(name, group)))
    return wanted


def check_allocation(state: State, name: str, request: Request, refused: bool) -> Evidence:
    """Judge an allocation, in the state before it."""
    others, pool = state.running(), state.config.num_blocks
    is_new = others.pop(name, None) is None
    if (is_new and recurrent.may_wait(state)) or _states_may_run_out(state, len(others) + 1):
        return
    reserved = sum(blocks_wanted(state, *other) for other in others.items())
    reserved += merges.twins_in_use(state)
    if others and is_new:
        reserved += math.ceil(state.traits.watermark * pool)
    room = pool - len(state.held_in_pool() | state.left_in_flight) - reserved
    wanted = blocks_wanted(state, name, request)
    if wanted > room:
        return
    fills_pool = not others and not state.left_in_flight and wanted == room > 0
    yield (law := POOL_IS_RECOVERED if fills_pool else WHAT_FITS_IS_ADMITTED)
    if refused:
        cause = "refused a new request" if is_new else "refused a running request"
        expected = f"{name} is granted: it needs at most {wanted} of {room} available blocks"
        yield Violation(law, cause, expected, "refused")


def _states_may_run_out(state: State, requests: int) -> bool:
    """In a pool of their own, each request may hold its state and a checkpoint."""
    return 0 < state.config.state_slots < 2 * requests * len(state.config.state_groups)


IDLE_RESET_SUCCEEDS = Law(
    "prefix.idle-reset-succeeds",
    "progress",
    "A reset succeeds while no request is running.",
    premise="a reset while no request is running",
    needs="resets",
    harm="stall",
)


def check_reset(state: State, refused: bool) -> Evidence:
    """Judge a reset, in the state before it."""
    if not state.running() and not state.left_in_flight:
        yield IDLE_RESET_SUCCEEDS
        if refused:
            yield Violation(IDLE_RESET_SUCCEEDS, "refused", "the reset succeeds", "refused")
