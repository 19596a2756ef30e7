"""Racing real processes on one cache: many histories, and the distinct findings among them."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from cachelaw_oracle.concurrency.crowd import Crowd
from cachelaw_oracle.concurrency.linearizer import MAX_TRIALS, Ruling, linearize, overlapping
from cachelaw_oracle.concurrency.machine import run_races
from cachelaw_oracle.concurrency.race import Race, race_for
from cachelaw_oracle.concurrency.shrink import Rounds, Witness, shrink_race
from cachelaw_oracle.core.history import History, Identity
from cachelaw_oracle.core.subject import Subject
from cachelaw_oracle.search.generator import Effort, Generator, generator_for
from cachelaw_oracle.search.loop import Races, Tally
from cachelaw_spec.concurrency import Concurrency
from cachelaw_spec.universal import Crashed, Hung


def race(
    subject: Subject,
    seed: int = 0,
    effort: Effort = "standard",
    tally: Tally | None = None,
    *,
    watch: Callable[[Tally], bool | None] = lambda _tally: None,
    shrinks: bool = True,
    subjects: int = 1,
    max_trials: int = MAX_TRIALS,
) -> Tally:
    """Add runs on real processes to a tally, if the subject can be opened from several.

    The laws that the tally already has findings for are excused, so that they hide no race.
    `watch` is called after each history, and ends the runs by returning True.
    """
    tally, plan, rules = tally or Tally(), race_for(subject.contract), subject.contract.concurrency
    if not (plan and rules and subject.spawn and subject.supports(rules.law)):
        return tally
    histories = generator_for(subject.contract).histories(effort, subjects)
    goal = tally.races.histories + math.ceil(plan.share * histories)
    with ExitStack() as stack:
        run = _Run(subject, plan, Crowd(subject.spawn, rules, stack), tally, max_trials)

        def done() -> bool:
            is_lost = run.conclude(rules)
            return watch(tally) or is_lost or tally.races.histories >= goal

        run_races(plan, subject.traits, run.crowd, seed, done)
        tally.unrepeated += len(run.lost_once - tally.findings.keys())
        if shrinks:
            run.settle()
    return tally


class _Run:
    def __init__(
        self, subject: Subject, plan: Race, crowd: Crowd, tally: Tally, max_trials: int
    ) -> None:
        self.subject, self.plan, self.crowd, self.tally = subject, plan, crowd, tally
        self.max_trials, self.has_hung = max_trials, False
        earlier = [each for each in tally.findings.values() if not each.history.concurrent]
        self.excused = {each.violation.law for each in earlier}
        self.lost_once: set[Identity] = set()
        self.witnesses: dict[Identity, list[Witness]] = {}

    def judge(self) -> tuple[History, Ruling]:
        """What the crowd has just played."""
        subject, crowd = self.subject, self.crowd
        history = History(subject.contract.name, crowd.config, tuple(crowd.steps))
        self.has_hung |= any(isinstance(step.observation, Hung) for step in history.steps)
        arguments = subject.contract, subject.traits, history, subject.profile
        try:
            return history, linearize(*arguments, excused=self.excused, max_trials=self.max_trials)
        except ValueError:
            if not self.excused:
                raise
            # A round relied on an answer that an excused law got wrong.
            return history, Ruling(unknown=True)

    def conclude(self, rules: Concurrency) -> bool:
        """Count a history. True if the engine has hung or crashed in one way twice."""
        tally, (history, ruling) = self.tally, self.judge()
        spans = [(step.operation, step.span) for step in history.steps if step.span]
        kills = sum(operation == rules.death(span.process) for operation, span in spans)
        tally.races += Races(1, len(spans) - kills, kills, int(ruling.unknown))
        tally.exercised[rules.law.name] += 0 if ruling.unknown else overlapping(history)
        lost = any(isinstance(step.observation, Hung | Crashed) for step in history.steps)
        # A busy machine can lose a process too, so a hang or a crash has to happen twice to count.
        counted = [each for each in ruling.findings if not lost or each.identity in self.lost_once]
        self.lost_once.update(each.identity for each in ruling.findings if lost)
        for finding in counted:
            self.keep(Witness(finding, self.crowd.rounds))
        return lost and bool(counted)

    def keep(self, witness: Witness) -> None:
        identity = witness.finding.identity
        kept = self.witnesses.setdefault(identity, [])
        kept[:] = sorted([*kept, witness], key=lambda each: each.size)[: Generator.witnesses]
        shown = self.tally.findings.setdefault(identity, witness.finding).history
        if shown.concurrent and witness.size < len(shown.steps):
            self.tally.findings[identity] = witness.finding

    def settle(self) -> None:
        """Shrink, for each finding, the shortest of its races that repeats."""
        self.crowd.least_patience_seconds = 0.04  # Or on a busy machine, little would repeat.
        for witnesses in self.witnesses.values():
            attempts = (shrink_race(each, partial(self.replay, each)) for each in witnesses)
            if shrunk := next(filter(None, attempts), None):
                self.keep(shrunk)

    def replay(self, original: Witness, rounds: Rounds) -> Witness | None:
        if self.has_hung:  # Each try might cost a whole timeout.
            return None
        self.crowd.open(original.finding.history.config)
        for round_ in rounds:
            if not self.crowd.failed:
                self.crowd.play(self.plan.playable(round_, self.crowd.steps))
        same = [f for f in self.judge()[1].findings if f.identity == original.finding.identity]
        return Witness(same[0], self.crowd.rounds) if same else None
