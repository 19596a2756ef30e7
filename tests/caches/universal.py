"""Wrong caches for the laws that every contract has, where a contract's own file has none."""

import time
from dataclasses import replace

from cachelaw import Adapter
from cachelaw_spec import contracts
from cachelaw_spec.contract import operation_name
from caches import wrong_keys, wrong_shared


def keeps_its_lock(contract):
    profile = next(iter(contract.profiles.values()))

    class KeepsItsLock:
        """Its first call takes a lock and never gives it back."""

        def __init__(self, config):
            self.state, self.locked = profile.start(config), False

        def call(self, operation):
            while self.locked:
                time.sleep(1)
            self.locked = True
            self.state, observation = profile.step(self.state, operation)
            return observation

    for kind in contract.operations:
        setattr(KeepsItsLock, operation_name(kind), KeepsItsLock.call)
    return Adapter(contract.name, KeepsItsLock, traits=profile.traits)


class GivesDigestsForNumbers(wrong_keys.Plain):
    """Its keys are sound, but it claims the profile that numbers them."""


class EvictsMoreThanItsProfile(wrong_shared.EvictsAllItMay):
    """It evicts all that the laws allow, and claims a profile that evicts less."""


WRONG = {keeps_its_lock(each): (f"{name}.calls-end", None) for name, each in contracts().items()}
WRONG |= {
    replace(wrong_keys.adapter_for(GivesDigestsForNumbers), profile="numbered"): (
        "keys.follows-profile",
        None,
    ),
    wrong_shared.adapter_for(EvictsMoreThanItsProfile, "leased"): ("shared.follows-profile", None),
}
