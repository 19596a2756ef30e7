"""What the oracle needs of a cache under test."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from cachelaw_spec import Contract, Law, Profile
from cachelaw_spec.universal import universal_laws


class Driver(Protocol):
    """Runs operations on one engine's caches, one cache at a time."""

    def open(self, config: Any) -> None:
        """Put a new, empty cache in place of the last one."""

    def step(self, operation: Any, *, hurried: bool = False) -> Any:
        """The observation, or a `Failure`. When `hurried`, a hang is expected: give up early."""

    def restart(self) -> None:
        """Forget whatever earlier caches may have left behind in the engine's process."""


class Process(Protocol):
    """One of several processes of an engine that use the same cache."""

    def join(self, config: Any, directory: str) -> None:
        """Leave the last cache, and open the one in the directory. The first to do so makes it."""

    def step(self, operation: Any) -> Any:
        """The observation, or a `Failure`."""

    def pause(self, operation: Any, at: float) -> Any:
        """Run about this share of an operation, and return None. Or else all of it, as `step`."""

    def resume(self) -> Any:
        """Run the rest of a paused operation, and return as `step` does."""

    def restart(self) -> None:
        """Kill the process and wait until it is gone. The next `join` is made by a new one."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Subject:
    contract: Contract
    traits: Any
    profile: Profile | None
    driver: Driver
    spawn: Callable[[], Process] | None = None
    """Starts a further process of the engine, if that can be done."""

    def supports(self, law: Law) -> bool:
        if law == universal_laws(self.contract.name).follows_profile:
            return self.profile is not None
        if (rules := self.contract.concurrency) and law == rules.law and self.spawn is None:
            return False
        return law.needs is None or bool(getattr(self.traits, law.needs))


class _ProfileDriver:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._state: Any = None

    def open(self, config: Any) -> None:
        self._state = self._profile.start(config)

    def step(self, operation: Any, *, hurried: bool = False) -> Any:
        self._state, observation = self._profile.step(self._state, operation)
        return observation

    def restart(self) -> None:
        self._state = None


def profile_subject(contract: Contract, name: str) -> Subject:
    """A profile as a subject, so that the spec can be held against its own judge."""
    profile = contract.profiles[name]
    return Subject(contract, profile.traits, None, _ProfileDriver(profile))
