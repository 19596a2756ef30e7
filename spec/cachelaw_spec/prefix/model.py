"""A paged prefix cache, from the first request to a reset.

An engine keeps KV in a pool of blocks, and gives each request a table of the blocks that it
*holds*. A request that starts like an earlier one is given that one's blocks, and skips computing
them: a *hit*. When a request leaves, its blocks keep their KV until they are handed out again.

The judge knows nothing of the engine's index. It believes the tables, and plays the forward passes
on a shadow memory, in which a *slot*, one token's KV, holds the prefix that it was computed from.
"""

from collections.abc import Collection, Iterator

from cachelaw_spec import kv
from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.prefix.state import Read, State


def plan_writes(state: State, slots: dict[kv.Address, kv.Slot]) -> State:
    """An allocation gives slots to the next forward pass. The KV that they held is lost at once."""
    groups = state.config.kv_groups
    lost = [at for at, slot in slots.items() if not groups[slot.group].updates_in_place]
    return replace(state, memory=state.memory.erase(lost), planned=state.planned.updated(slots))


def forward_pass(state: State) -> State:
    """A commit: the planned slots are written, and each request has computed its share."""
    done = {
        name: replace(request, computed=request.scheduled, drafts=(), loading=False)
        for name, request in state.requests.items()
        if request.in_flight
    }
    memory, requests = state.memory.write(state.planned), state.requests.updated(done)
    return replace(state, memory=memory, requests=requests, planned=FrozenMap())


# When is a hit sound? When each of its slots holds what the request would have computed there:
# KV of the same prefix and salt, written by the time that it is read, and since the last reset.

HIT_IS_SOUND = Law(
    "prefix.hit-is-sound",
    "safety",
    "A reused slot holds KV computed from the same tokens, LoRA weights, media and embeddings.",
    premise="a request hits",
    harm="wrong-data",
)
WRITTEN_BEFORE_READ = Law(
    "prefix.written-before-read",
    "safety",
    "A reused slot was written by an earlier forward pass, or is written in the same one.",
    premise="a request wants a block that another has yet to compute",
    harm="wrong-data",
)


def reads(state: State, name: str, group: kv.Group, start: int, end: int) -> Iterator[Read]:
    """What a request finds at these positions, beside what it would have computed."""
    for position, address in state.addresses(name, group, start, end).items():
        found = state.found_by(group, address)
        wanted = group.slot(state.requests[name].content, position)
        yield Read(address, found, wanted, kv.diagnose(found, wanted, group))


def check_read(read: Read) -> list[Violation]:
    """Judge one slot of a hit. `kv.differences` says which parts make two prefixes differ."""
    match read.fault:
        case kv.Fault("unwritten"):
            return [read.breaks(WRITTEN_BEFORE_READ, "never written")]
        case kv.Fault("other prefix", parts):
            return [read.breaks(HIT_IS_SOUND, "differs in " + ", ".join(sorted(parts)), parts)]
        case kv.Fault("before reset"):
            return [read.breaks(RESET_IS_TOTAL, "written before the reset")]
    return []


# When may a block be evicted, that is, handed out to be written? Never while a request holds it.
# Otherwise, any block may be once the pool could have filled up since a reset (see `eviction`).

HELD_BLOCKS_ARE_SAFE = Law(
    "prefix.held-blocks-are-safe",
    "safety",
    "A block that a request holds is not handed out again or written by another.",
    premise="a request is given slots while another holds blocks",
    harm="wrong-data",
)


def check_ownership(state: State, name: str, unchanged: Collection[int]) -> Evidence:
    """After an allocation: the blocks that the request is about to change are its alone.

    It may share one that it leaves `unchanged`, by writing the same KV again (see `merges`).
    """
    request, own, others = state.requests[name], state.blocks_of(name), state.held_blocks(name)
    if others:
        yield HELD_BLOCKS_ARE_SAFE
    for group in state.config.kv_groups:
        table = state.table(name, group)
        first = group.first_written(request.computed, request.scheduled) // group.block_size
        for block in [each for each in table[first:] if each is not None]:
            if block in others and block not in unchanged:
                cause = "held by another request"
            elif table.count(block) > 1 and not group.updates_in_place:
                cause = "twice in one table"
            elif own.count(block) > table.count(block):
                cause = "in two groups"
            else:
                continue
            expected = f"{name} writes only to blocks that have no other use"
            observed = f"it writes to block {block}, which is {cause}"
            yield Violation(HELD_BLOCKS_ARE_SAFE, cause, expected, observed)
            return


# What does a reset promise? It follows a change of weights, and may be refused while requests run.
# If it succeeds, no KV from before it is hit again, in any tier, nor any computed on top of that.

RESET_IS_TOTAL = Law(
    "prefix.reset-is-total",
    "safety",
    "After a reset succeeds, nothing written before it is reused.",
    premise="a request wants a block written before a reset",
    needs="resets",
    harm="wrong-data",
)


def reset(state: State) -> State:
    """Requests may run on through it. What they write is as outdated as what they have read."""
    survivors = {
        name: replace(request, computed_at_reset=request.computed)
        for name, request in state.running().items()
    }
    tainted = {at: slot for at, slot in state.planned.items() if survivors[slot.writer].computed}
    planned = state.planned.updated(kv.outdated(tainted))
    requests = state.requests.updated(survivors)
    return replace(state, memory=state.memory.reset(), planned=planned, requests=requests)
