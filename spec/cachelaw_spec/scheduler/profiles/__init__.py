"""Two schedulers that are right, each as plain as its subject allows."""

from cachelaw_spec.contract import Profile
from cachelaw_spec.scheduler.profiles import best_first, host_snapshot
from cachelaw_spec.scheduler.traits import Traits

PROFILES = {
    "best-first": Profile(
        "Each step serves requests by priority and then arrival, and preempts the worst for room.",
        Traits(salt=True, priorities=True, reset_preempts=True),
        best_first.start,
        best_first.step,
    ),
    "host-snapshot": Profile(
        "One request runs at a time, and the host keeps the blocks and the state of one prompt.",
        Traits(
            salt=True,
            layouts=(("full", "state"),),
            state=True,
            transfers=("host",),
            slow_transfers=True,
            loads_fail=True,
            aborts="between steps",
        ),
        host_snapshot.start,
        host_snapshot.step,
    ),
}
