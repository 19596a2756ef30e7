"""The Hypothesis stateful machine of races. Its rules are rounds, pauses, kills and ticks.

Chance alone seldom lands one process in another's critical moment, and never on a single core. So
in most rounds one call is paused partway while the others run, and is then resumed or killed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import hypothesis
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from hypothesis.strategies import DataObject, DrawFn, data, floats, integers

from cachelaw_oracle.concurrency.crowd import Crowd
from cachelaw_oracle.concurrency.race import Race, Round
from cachelaw_oracle.search.backend import UniformProvider, seeded_backend
from cachelaw_oracle.search.generator import one_in, pick

ROUNDS = 5
"""In each history, apart from its ticks and its last look."""


class RaceMachine(RuleBasedStateMachine):
    """Plays one history, each round drawn from what the processes have seen so far.

    Hypothesis picks evenly among the rules that may run. Pauses find the most, so a history has
    only a few kills and free rounds to spend. `conclude` is called at its end.
    """

    def __init__(self, race: Race, traits: Any, crowd: Crowd, conclude: Callable[[], None]) -> None:
        super().__init__()
        self._race, self._traits, self._crowd, self._conclude = race, traits, crowd, conclude
        self._rounds_left, self.tick_is_due = ROUNDS, False

    @initialize(source=data())
    def open(self, source: DataObject) -> None:
        # A run starts with the simplest of all choices, in which nothing would race.
        hypothesis.assume(source.draw(integers(0, 2**32)))
        self._plan = source.draw(self._race.plans(self._traits))
        draw = cast(DrawFn, source.draw)
        self.free_rounds, self.kills = pick(draw, (0, 1)), pick(draw, (1, 1, 2, 2))
        self._crowd.open(self._plan.config)

    def is_under_way(self) -> bool:
        """The first round is a pause: only there does every call meet an empty cache."""
        return self._rounds_left < ROUNDS and not self.tick_is_due

    @precondition(lambda self: self.tick_is_due)
    @rule()
    def tick(self) -> None:
        """Time passes, while no other call runs."""
        self.tick_is_due = False
        with _past_hypothesis():
            self._crowd.play(self._race.tick(self._plan.config))

    @precondition(lambda self: self.free_rounds and self.is_under_way())
    @rule(source=data())
    def round(self, source: DataObject) -> None:
        """All processes start at once, and timing decides."""
        self.free_rounds -= 1
        self._play(source, None)

    @precondition(lambda self: not self.tick_is_due)
    @rule(source=data(), at=floats(0, 1, exclude_max=True))
    def pause(self, source: DataObject, at: float) -> None:
        """One call waits partway until the others have gone as far as they can."""
        self._play(source, at)

    @precondition(lambda self: self.kills and self.is_under_way())
    @rule(source=data(), at=floats(0, 1, exclude_max=True))
    def kill(self, source: DataObject, at: float) -> None:
        """Likewise, but its process is then killed."""
        self.kills -= 1
        self._play(source, at, kill=True)

    def _play(self, source: DataObject, pause_at: float | None, *, kill: bool = False) -> None:
        if not self._rounds_left:
            return
        draw = cast(DrawFn, source.draw)
        crowd, round_ = self._crowd, draw(self._race.rounds(self._plan, self._crowd.steps))
        if pause_at is not None:
            round_ = self._with_pause(draw, round_, pause_at, kill)
        with _past_hypothesis():
            crowd.play(round_)
            self._rounds_left = 0 if crowd.failed else self._rounds_left - 1
            if not self._rounds_left:
                crowd.play(() if crowd.failed else self._race.last_look(crowd.steps))
                self._conclude()
        self.tick_is_due = self._rounds_left > 0 and not one_in(draw, 5)

    def _with_pause(self, draw: DrawFn, round_: Round, at: float, kill: bool) -> Round:
        weights = [self._race.pause_weights.get(type(call.operation), 0) for call in round_]
        index = pick(draw, [index for index, weight in enumerate(weights) for _ in range(weight)])
        paused = round_[index]._replace(pause_at=at, kill=kill)
        return (*round_[:index], paused, *round_[index + 1 :])


class _Stop(BaseException):
    """Leaves Hypothesis at once. After an Exception it would run the history again."""


@contextmanager
def _past_hypothesis() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _Stop(error) from None


class EveryRuleProvider(UniformProvider):
    """Hypothesis tosses coins to switch rules off for a history. A race needs all of them."""

    def draw_boolean(self, p: float = 0.5) -> bool:
        return p >= 1


def run_races(race: Race, traits: Any, crowd: Crowd, seed: int, done: Callable[[], bool]) -> None:
    """Play histories until `done`, which is called after each, returns True."""

    def conclude() -> None:
        if done():
            raise _Stop(None)

    AVAILABLE_PROVIDERS["cachelaw-races"] = f"{__name__}.{EveryRuleProvider.__name__}"
    settings = hypothesis.settings(
        backend="cachelaw-races",
        stateful_step_count=2 * ROUNDS,
        max_examples=10**9,
        deadline=None,
        database=None,
        derandomize=True,
        phases=[hypothesis.Phase.generate],
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    try:
        with seeded_backend(seed):
            run_state_machine_as_test(
                lambda: RaceMachine(race, traits, crowd, conclude),  # type: ignore[arg-type]
                settings=settings,
            )
    except _Stop as stop:
        if error := stop.args[0]:
            raise error from error.__cause__
