"""A history as a picture: what each of the cache's places holds after each step.

A module named after a contract exports `frames`. Without one, the places are the members of the
sets in the observations.
"""

import importlib
import importlib.util
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import NamedTuple

from cachelaw.formats.notation import show_value
from cachelaw_oracle import History


class Cell(NamedTuple):
    text: str
    note: str = ""
    origin: str = ""
    """Cells with the same origin have the same colour."""
    faded: bool = False


Frame = dict[str, Cell]
"""The places that hold anything after one step, by name."""


def frames_of(history: History) -> list[Frame]:
    name = f"{__name__}.{history.contract}"
    frames = importlib.import_module(name).frames if importlib.util.find_spec(name) else _members
    return list(frames(history))


def _members(history: History) -> Iterator[Frame]:
    for step in history.steps:
        labels: dict[str, list[str]] = {}
        for field in fields(step.observation) if step.observation is not None else ():
            members = getattr(step.observation, field.name)
            for member in sorted(members, key=repr) if isinstance(members, frozenset) else ():
                label = show_value(member).strip("()") if is_dataclass(member) else field.name
                labels.setdefault(str(getattr(member, "key", member)), []).append(label)
        yield {place: Cell(", ".join(each), origin=place) for place, each in labels.items()}
