"""What a contract says of a cache that several processes use at once."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from cachelaw_spec.contract import Law


class Concurrency(NamedTuple):
    law: "Law"
    """The law that calls are atomic. Only several real processes can put it to the test."""
    death: Callable[[str], Any]
    """process -> the operation that stands for its death"""
    visible: Callable[[Any, Any], Any]
    """operation, observation -> the part of it that can be relied on while others are at work"""
    completions: Callable[[Any, Any, Any], Iterable[Any]]
    """the judge's state, operation, what was visible or None -> the whole observations that may
    lie behind that. The judge picks among them, so there may be too many, but not too few."""
