"""How a cache is presented to the suite."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from cachelaw_spec import Contract, contracts


@dataclass(frozen=True)
class Adapter:
    """One engine's cache in one configuration.

    `open` takes the contract's `Config` and returns a new, empty cache. That object has a method
    for each operation, named in lower case, which takes the operation and returns the observation.
    If it has a `close` method, that is called before the next cache is opened. With the trait
    `processes`, `open` is also called with a directory after the `Config`, in each of several
    processes, and returns that process's handle on the one cache that they keep there.
    """

    contract: str
    open: Callable[..., object]
    _: KW_ONLY
    traits: Any = None
    """The contract's `Traits`. None stands for its defaults."""
    profile: str | None = None
    """The profile whose exact choices the engine claims to make."""
    subject: str = "default"
    """Tells apart the adapters of one engine for one contract."""
    engine: str | None = None
    """The engine's name in reports and known deviations. By default, its module's."""
    version: str = "unknown"
    decides: Mapping[str, str] = field(default_factory=dict, hash=False)
    """By a law's name, a choice under it that the adapter makes, so a pass is not the engine's."""

    def __post_init__(self) -> None:
        if self.contract not in contracts():
            raise ValueError(f"no contract {self.contract!r}; there are {', '.join(contracts())}")
        contract = contracts()[self.contract]
        if self.traits is None:
            object.__setattr__(self, "traits", contract.traits())
        if not isinstance(self.traits, contract.traits):
            raise TypeError(f"traits must be a cachelaw_spec.{contract.name}.Traits")
        if self.profile is not None and self.profile not in contract.profiles:
            known = ", ".join(contract.profiles)
            raise ValueError(f"no profile {self.profile!r}; {contract.name} has {known}")
        check_decides(contract, self.decides)


def check_decides(contract: Contract, decides: Mapping[str, str]) -> None:
    for law, choice in decides.items():
        if law not in (each.name for each in contract.laws):
            raise ValueError(f"`decides` names {law!r}, which is no law of {contract.name}")
        if not isinstance(choice, str) or not choice.strip():
            raise ValueError(f"`decides` does not say what the adapter decides under {law}")
