"""The shadow memory. Where an engine has tensors, it has the prefix that each was computed from.

A judge does to the shadow whatever the engine's worker would do to real memory. A wrong read then
shows as a slot with the wrong prefix in it, whatever index or eviction policy led there.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv.identity import Prompt

Address = tuple[int, int]
"""A block, and an offset within it."""

Tier = Literal["device", "host"]
"""A forward pass uses the device. Blocks reach the host, and return, only as copies."""


class Slot(NamedTuple):
    """What one group's layers have computed at one position."""

    prefix: Prompt
    """The text up to and including that position."""
    group: int = 0
    writer: str = ""
    """The request that computed it."""
    draft: bool = False
    """Its token was only proposed, and has not been accepted."""
    before_reset: bool = False
    """It comes from weights that have been replaced since."""
    draft_prefix: Prompt | None = None
    """The longer prefix that a draft model's KV in the same slot was computed from."""


@dataclass(frozen=True)
class Memory:
    """One pool of blocks in each tier. An address that is absent holds nothing of use."""

    device: FrozenMap[Address, Slot] = field(default_factory=FrozenMap)
    host: FrozenMap[Address, Slot] = field(default_factory=FrozenMap)
    slots_per_block: tuple[int, ...] = ()
    """Each group's. Needed only if they differ."""

    def write(self, slots: Mapping[Address, Slot]) -> "Memory":
        """Write to the device. All groups overlay the same bytes, so a write ruins every slot of
        its block that belongs to a group which divides blocks in another way."""
        device = self.device
        if len(set(sizes := self.slots_per_block)) > 1:
            divided = {block: sizes[slot.group] for (block, _), slot in slots.items()}
            device = device.without(
                (block, offset)
                for (block, offset), old in device.items()
                if block in divided and divided[block] != sizes[old.group]
            )
        return replace(self, device=device.updated(slots))

    def erase(self, addresses: Iterable[Address]) -> "Memory":
        """Lose these slots of the device."""
        return replace(self, device=self.device.without(addresses))

    def zero(self, blocks: Collection[int]) -> "Memory":
        """Lose these whole blocks of the device."""
        return self.erase(address for address in self.device if address[0] in blocks)

    def block(self, tier: Tier, block: int) -> dict[int, Slot]:
        """What a block holds, by offset."""
        slots = self.device if tier == "device" else self.host
        return {offset: slot for (owner, offset), slot in slots.items() if owner == block}

    def put(self, tier: Tier, block: int, contents: Mapping[int, Slot]) -> "Memory":
        """Replace a whole block. A copy is a `block` when it is read and a `put` when it lands."""
        old = self.device if tier == "device" else self.host
        kept = {address: slot for address, slot in old.items() if address[0] != block}
        new = FrozenMap(kept | {(block, offset): slot for offset, slot in contents.items()})
        return replace(self, device=new) if tier == "device" else replace(self, host=new)

    def copy(self, pairs: Iterable[tuple[int, int]]) -> "Memory":
        """Copy whole blocks of the device, each from a source to a target, as one batch: every
        source is read before any target is written. This is how copy-on-write is done."""
        memory = self
        for source, target in pairs:
            memory = memory.put("device", target, self.block("device", source))
        return memory

    def reset(self) -> "Memory":
        """The weights change. The bytes stay where they are, in every tier, and are all wrong."""
        return replace(self, device=outdated(self.device), host=outdated(self.host))


def outdated(slots: Mapping[Address, Slot]) -> FrozenMap[Address, Slot]:
    """The same slots, marked as computed before a reset."""
    return FrozenMap({at: slot._replace(before_reset=True) for at, slot in slots.items()})
