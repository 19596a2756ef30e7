"""Sizes as people write them: 1000, 64k, 64Ki, 1.5TB, 40GiB."""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import click

_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_PREFIXES |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_SIZE = re.compile(r"\+?([0-9]{1,18}(\.[0-9]{1,2})?) ?([kmgt]i?|)(b?)")  # 1.000 may be a thousand.


class Size(NamedTuple):
    amount: int
    in_bytes: bool
    """It was written with a B."""
    text: str


def size(text: str) -> Size:
    """The type of an option."""
    match = _SIZE.fullmatch(text.strip().lower().replace("_", ""))
    amount = Fraction(match[1]) * _PREFIXES[match[3]] if match else 0
    if not match or amount < 1 or (amount % 1 and not match[3]):
        problem = f"{text!r} is not a whole number from 1 up, such as 1000, 50k or 4GiB."
        raise click.BadParameter(problem + " Repeat the option to give several." * ("," in text))
    return Size(int(amount), bool(match[4]), text)


def count_up_to(most: int) -> Callable[[str | int], int]:
    """The type of an option that is a number of things."""

    def count(text: str | int) -> int:
        given = size(str(text))
        if given.in_bytes or given.amount > most:
            raise click.BadParameter(f"{text!r} is not a count from 1 to {most:,}.")
        return given.amount

    return count


def show_bytes(amount: float) -> str:
    """In three or four digits."""
    for unit in ("TiB", "GiB", "MiB", "KiB"):
        if (number := amount / _PREFIXES[unit[:2].lower()]) >= 1:
            return f"{float(f'{number:.4g}'):,g} {unit}"
    return f"{amount:g} B"
