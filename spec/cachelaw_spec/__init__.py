"""What a cache must do: immutable states, pure steps and named laws.

Each subpackage but `kv` is one contract, and exports it as `CONTRACT`.
"""

import functools
import importlib
import pkgutil
from collections.abc import Mapping

from cachelaw_spec.contract import Contract, Judgement, Law, Profile, Violation

__all__ = ["Contract", "Judgement", "Law", "Profile", "Violation", "contracts"]


@functools.cache
def contracts() -> Mapping[str, Contract]:
    """Every contract, by name."""
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in names}
    return {name: each.CONTRACT for name, each in modules.items() if hasattr(each, "CONTRACT")}
