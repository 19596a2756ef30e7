"""A read that went wrong, with all that a law needs in order to tell whether it is to blame."""

from typing import NamedTuple

from cachelaw_spec.contract import Law, Violation
from cachelaw_spec.kv import Address, Group, Slot, describe, diagnose, differences
from cachelaw_spec.scheduler.sampling import Run


def serves(found: Slot | None, wanted: Slot, group: Group) -> bool:
    """A rejected draft will do, if it was a guess at the very text that the reader has."""
    fault = None if found == wanted else diagnose(found, wanted, group)
    return fault is None or fault.kind == "draft"


class WrongRead(NamedTuple):
    """A slot that does not hold what a request's samples must be computed from."""

    run: Run
    group: Group
    position: int
    address: Address | None
    """None if the table has no block there."""
    found: Slot | None
    wanted: Slot

    @property
    def is_of_hit(self) -> bool:
        return self.run.work.starts and self.position < self.run.start

    @property
    def mistaken_identity(self) -> frozenset[str]:
        """What tells the two prefixes apart, if sound KV of the same tokens was found."""
        found, wanted = self.found, self.wanted
        if found is None or found.draft or found.before_reset or found.group != wanted.group:
            return frozenset()
        if found.prefix.tokens != wanted.prefix.tokens:
            return frozenset()
        return differences(found.prefix, wanted.prefix)

    def violates(self, law: Law, cause: str, parts: frozenset[str] = frozenset()) -> Violation:
        where = f" in group {self.group.number}" if self.group.number else ""
        reader = f"{self.run.request} reads position {self.position}{where}"
        expected = f"{reader} from {describe(self.wanted.prefix)}"
        return Violation(law, cause, expected, self._observed(), parts | {"kv"})

    def _observed(self) -> str:
        if self.address is None:
            return "its table has no block there"
        holds, found = f"block {self.address[0]} holds", self.found
        if found is None:
            return f"{holds} nothing"
        marks = {
            "before reset": found.before_reset,
            "rejected draft": found.draft and not found.before_reset,
            f"of group {found.group}": found.group != self.group.number,
        }
        notes = "".join(f" ({mark})" for mark, applies in marks.items() if applies)
        return f"{holds} {describe(found.prefix)}{notes}"
