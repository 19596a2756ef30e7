"""Our prefix cache under each of its other policies, held to that policy's profile.

cachelaw check cachelaw.engines.reference.eviction:ADAPTERS
"""

from dataclasses import replace
from functools import partial

from cachelaw.engines.reference import prefix
from cachelaw_impl.prefix import POLICY_NAMES, TailLru
from cachelaw_spec.prefix.profiles import orders
from cachelaw_spec.prefix.profiles.adaptive import HORIZON

_POLICIES = {name: partial(str, name) for name in POLICY_NAMES if name != "lru"} | {
    "tail-lru": partial(TailLru, orders.TailLru.spare_tokens)
}
_TRAITS = replace(prefix.HYBRID_TRAITS, priorities=True, layouts=("F", "F", "F", "FS", "S", "SFT"))

ADAPTERS = [
    replace(
        prefix.ADAPTERS[0],
        open=partial(prefix.ReferencePrefix, policy=policy),
        subject=name,
        traits=replace(_TRAITS, remembered_turnovers=HORIZON if name == "adaptive" else 0),
        profile=f"cachelaw-{name}",
    )
    for name, policy in _POLICIES.items()
]
