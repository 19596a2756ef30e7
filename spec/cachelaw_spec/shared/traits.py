"""The promises that a shared cache may leave out, as far as the judge needs to be told."""

from dataclasses import dataclass

from cachelaw_spec.contract import trait


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What an adapter declares about its engine."""

    leases: bool = trait(
        True,
        "A commit can lease its items to a request.",
        duty="Read every reference within the minimum age, and before any reset.",
        waives=("shared.promised-key-resolves",),
    )
    reset_barrier: bool = trait(
        True,
        "References and transactions belong to a generation.",
        duty="Reset only while no transaction is open and no request is under way.",
        waives=("shared.reset-is-a-barrier",),
    )
    commit_decides: bool = trait(
        True,
        "Room is judged at the commit, by the item's size.",
        duty="Leave memory beyond the capacity for all that senders may offer at once.",
        waives=("shared.capacity-holds",),
    )
    exact_order: bool = trait(True, "Uses within one tick are ordered too.")
    stalls: bool = trait(False, "The adapter can use up the free pages behind a snapshot.")
    processes: bool = trait(False, "The adapter can open one cache from several processes.")
