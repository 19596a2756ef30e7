"""Keeping a released name alive after its field has been given a better one."""

import functools
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def formerly(**current_names: str) -> Callable[[Class], Class]:
    """Given `old="new"`, a dataclass takes `old` as an argument and has it as an attribute."""

    def add_aliases(kind: Any) -> Any:
        initialize = kind.__init__

        @functools.wraps(initialize)
        def translate(self: Any, *values: Any, **named: Any) -> None:
            renamed = {new: named.pop(old) for old, new in current_names.items() if old in named}
            initialize(self, *values, **named | renamed)

        kind.__init__, kind.__former_names__ = translate, current_names
        for old, new in current_names.items():
            setattr(kind, old, property(attrgetter(new)))
        return kind

    return add_aliases
