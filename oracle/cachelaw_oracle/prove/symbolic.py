"""Runs ordinary Python on unknown integers, once for each way through its branches.

z3 says which branches can be taken. Importing this needs `cachelaw[prove]`.
"""

import builtins
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any, NamedTuple
from unittest import mock

import z3

SOLVER_STEPS = 20_000_000
"""What z3 may spend on one question. Unlike a time, it is the same on a busy machine."""


class Turn(NamedTuple):
    truth: bool
    is_free: bool
    """Whether the condition could also have gone the other way."""


class Path:
    """One way through the code. It starts with the given turns, and notes the others it meets."""

    def __init__(self, turns: tuple[Turn, ...] = ()) -> None:
        self.others: list[tuple[Turn, ...]] = []
        self.undecided = False
        """Whether z3 could not say if some branch can be taken. That branch is not explored."""
        self._given, self._turns = turns, list[Turn]()
        self._conditions: dict[int, tuple[Any, Turn]] = {}
        self._unknowns: dict[str, Any] = {}
        self._solver = z3.SimpleSolver()
        self._solver.set("rlimit", SOLVER_STEPS)

    def integer(self, name: str) -> Any:
        return Integer(self, self._unknowns.setdefault(name, z3.Int(name)))

    def boolean(self, name: str) -> Any:
        return Truth(self, self._unknowns.setdefault(name, z3.Bool(name)))

    def decide(self, condition: Any) -> bool:
        if condition.get_id() not in self._conditions:
            replays = len(self._turns) < len(self._given)
            turn = self._given[len(self._turns)] if replays else self._choose(condition)
            self._turns.append(turn)
            self._conditions[condition.get_id()] = condition, turn  # Kept, or its id is reused.
            if turn.is_free:  # What follows from the rest would only slow the solver down.
                self._solver.add(condition if turn.truth else z3.Not(condition))
        return self._conditions[condition.get_id()][1].truth

    def _choose(self, condition: Any) -> Turn:
        if not self._is_possible(z3.Not(condition)):
            return Turn(truth=True, is_free=False)
        if is_free := self._is_possible(condition):
            self.others.append((*self._turns, Turn(truth=True, is_free=True)))
        return Turn(truth=False, is_free=is_free)

    def example(self) -> dict[str, Any] | None:
        """Values that lead along this path, and small ones if there are any."""
        integers = [unknown for unknown in self._unknowns.values() if z3.is_int(unknown)]
        for bound in (2, 4, 8, 64, None):
            small = [z3.And(-bound <= n, n <= bound) for n in integers] if bound else []
            if self._solver.check(*small) == z3.sat:
                model = self._solver.model()
                values = {name: model.eval(u, True) for name, u in self._unknowns.items()}
                return {k: v.as_long() if z3.is_int(v) else bool(v) for k, v in values.items()}
        return None

    def _is_possible(self, condition: Any) -> bool:
        answer = self._solver.check(condition)
        self.undecided |= answer == z3.unknown
        return bool(answer == z3.sat)


class _Unknown:
    def __init__(self, path: Path, term: Any) -> None:
        self.path, self.term = path, term

    def __repr__(self) -> str:
        return "?"


class Truth(_Unknown):
    def __bool__(self) -> bool:
        return self.path.decide(self.term)

    def __eq__(self, other: object) -> bool:
        return bool(self) == other


_constant = cache(z3.IntVal)


def _term(value: Any) -> Any:
    if isinstance(value, Integer):
        return value.term
    if isinstance(value, int):
        return _constant(int(value))
    raise TypeError(f"an unknown integer met a {type(value).__name__}")


def _lifted(function: Callable[[Any, Any], Any], *, swapped: bool = False) -> Any:
    def method(self: "Integer", other: Any) -> Any:
        terms = (_term(other), self.term) if swapped else (self.term, _term(other))
        result = function(*terms)
        return (Truth if z3.is_bool(result) else Integer)(self.path, result)

    return method


class Integer(_Unknown):
    """Whatever is not defined here raises, such as hashing or indexing, and so proves nothing."""

    __add__ = __radd__ = _lifted(operator.add)
    __mul__ = __rmul__ = _lifted(operator.mul)
    __sub__, __rsub__ = _lifted(operator.sub), _lifted(operator.sub, swapped=True)
    __lt__, __le__, __eq__ = _lifted(operator.lt), _lifted(operator.le), _lifted(operator.eq)
    __gt__, __ge__, __ne__ = _lifted(operator.gt), _lifted(operator.ge), _lifted(operator.ne)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __floordiv__(self, other: Any) -> "Integer":
        return _floor_divide(self.path, self.term, _term(other))

    def __rfloordiv__(self, other: Any) -> "Integer":
        return _floor_divide(self.path, _term(other), self.term)


def _floor_divide(path: Path, dividend: Any, divisor: Any) -> Integer:
    """z3 rounds as Python does only if the divisor is positive."""
    if path.decide(divisor > 0):
        return Integer(path, dividend / divisor)
    if path.decide(divisor == 0):
        raise ZeroDivisionError("integer division by zero")
    return Integer(path, -dividend / -divisor)


def _without_branching(builtin: Any, keeps_first: Callable[[Any, Any], Any]) -> Any:
    def extreme(*arguments: Any, **options: Any) -> Any:
        values = list(arguments[0] if len(arguments) == 1 else arguments)
        unknown = next((value for value in values if isinstance(value, Integer)), None)
        if unknown is None or "key" in options:
            return builtin(values, **options)
        term = reduce(lambda a, b: z3.If(keeps_first(a, b), a, b), map(_term, values))
        return Integer(unknown.path, term)

    return extreme


@contextmanager
def unbranched_extremes() -> Iterator[None]:
    """Each `min` or `max` of unknowns would double the paths. In here, it makes one term."""
    least, most = _without_branching(min, operator.le), _without_branching(max, operator.ge)
    with mock.patch.multiple(builtins, min=least, max=most):
        yield
