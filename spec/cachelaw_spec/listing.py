"""A contract's laws, gathered from the files that state them, so that none is listed twice."""

from types import ModuleType
from typing import get_args

from cachelaw_spec.contract import Law, Level


def laws_in(*modules: ModuleType) -> tuple[Law, ...]:
    """The laws that these modules name: safety first, and within a level as they are written."""
    laws = [value for module in modules for value in vars(module).values() if type(value) is Law]
    return tuple(sorted(dict.fromkeys(laws), key=lambda law: get_args(Level).index(law.level)))
