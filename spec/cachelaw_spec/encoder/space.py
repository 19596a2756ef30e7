"""A cache keeps its own count of free room, and admits by it.

A slip in that count stays for ever, so it is blamed on the one operation that made it.
"""

from cachelaw_spec.contract import Evidence, Law, Violation, operation_name
from cachelaw_spec.encoder.model import Ledger
from cachelaw_spec.encoder.operations import Operation

SPACE_IS_CONSERVED = Law(
    "encoder.space-is-conserved",
    "safety",
    "Held, idle and free room sum to the capacity.",
    premise="any operation",
    needs="reports_space",
    harm="leak",
)


def check_space(after: Ledger, operation: Operation, free: int | None, miscount: int) -> Evidence:
    """`miscount` is by how much the cache overstated its free room before this operation."""
    yield SPACE_IS_CONSERVED
    if free is None:
        yield Violation(SPACE_IS_CONSERVED, "no count", "free_embeds", "none")
    elif free - after.free not in (0, miscount):
        slip = "gains" if free - after.free > miscount else "loses"
        cause = f"{operation_name(type(operation))} {slip} room"
        expected = f"{after.free} free of {after.capacity}"
        yield Violation(SPACE_IS_CONSERVED, cause, expected, f"{free} free")
