"""The conformance suite. Describe a cache with an `Adapter`, and run `cachelaw check` on it.

pytest imports this package in every run, so each name is loaded only when it is asked for.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cachelaw.adapters.adapter import Adapter
    from cachelaw.testing import law_tests
    from cachelaw.testing.machine import LawMachine

__all__ = ["Adapter", "LawMachine", "law_tests"]

__path__.append(str(Path(__file__).with_name("released")))

_MODULES = {"Adapter": "adapters.adapter", "LawMachine": "testing.machine", "law_tests": "testing"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
