"""`dataclasses.replace` for a judge's own states, which it changes several times at each step.

It is several times faster because it skips `__init__`, so it is not for a class that checks its
fields. Type checkers see the original, and so still check the names and types of the changes.
"""

from typing import TYPE_CHECKING

__all__ = ["replace"]

if TYPE_CHECKING:
    from dataclasses import replace
else:

    def replace(state, /, **changes):
        copy = object.__new__(type(state))
        vars(copy).update(vars(state), **changes)
        return copy
