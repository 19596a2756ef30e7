"""Taking engines through a check, with its progress on the terminal."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from cachelaw.engines import loads
from cachelaw.errors import EngineError, InputError
from cachelaw.reports import terminal
from cachelaw.run import parallel
from cachelaw.run.results import Report, SubjectRun
from cachelaw.run.runner import Settings, check_subject, peers
from cachelaw.run.saving import replay_arguments, save_histories
from cachelaw.wire.client import LoadedSubject, connect
from cachelaw.wire.meter import Cover
from cachelaw.wire.program import Program
from cachelaw_oracle import Tally
from cachelaw_oracle.search.generator import generator_for


@dataclass(kw_only=True)
class Checking:
    report: Report
    engines: list[str | Program]
    settings: Settings
    contracts: tuple[str, ...]
    subjects: tuple[str, ...]
    cover: Cover | None
    jobs: int
    in_process: bool
    timeout_seconds: float
    save: Path
    verbose: bool
    _offered: list[LoadedSubject] = field(default_factory=list)

    def run(self) -> None:
        """Fill the report. If this is interrupted, it has what was found so far."""
        for engine, contracts in self._loads():
            if str(engine) in self.report.unloaded:
                continue
            runs: dict[int, SubjectRun] = {}
            try:
                for index, run in self._check_engine(engine, contracts):
                    runs[index] = run
                    save_histories(run, self.save, replay_arguments(engine, self.timeout_seconds))
            except EngineError as error:
                self.report.unloaded[str(engine)] = str(error)
                terminal.say(f"error: cannot load {engine}: {error}", "red", stderr=True)
            finally:
                finished = [runs[index] for index in sorted(runs)]
                self.report.runs += finished
                terminal.show_runs(finished, self.settings.seed, verbose=self.verbose)
        self._note_missing_contracts()

    def refuse_absent_names(self) -> None:
        offered = dict.fromkeys(each.name for each in self._offered)
        if absent := [name for name in self.subjects if offered and name not in offered]:
            raise InputError(f"there is no subject {absent[0]!r}; there are {', '.join(offered)}")
        if self.cover and (unknown := {*self.cover.packages} - {*self.cover.places()}):
            raise InputError(f"--cover: the engine has no Python source named {min(unknown)!r}")

    def _loads(self) -> list[tuple[str | Program, tuple[str, ...]]]:
        """Under `--in-process` there is one process, and so an engine's first load only."""
        return [
            (engine, contracts)
            for engine in self.engines
            for contracts in loads(str(engine), self.contracts)[: 1 if self.in_process else None]
        ]

    def _check_engine(
        self, engine: str | Program, contracts: tuple[str, ...]
    ) -> Iterator[tuple[int, SubjectRun]]:
        with connect(
            engine,
            contracts,
            in_process=self.in_process,
            timeout_seconds=self.timeout_seconds,
            cover=self.cover,
        ) as offered:
            self._offered += offered
            if len(self._loads()) == 1:  # Among several, another may have the name.
                self.refuse_absent_names()
            if chosen := [x for x in offered if not self.subjects or x.name in self.subjects]:
                yield from self._check_subjects(chosen, [peers(x, offered) for x in chosen])

    def _check_subjects(
        self, subjects: list[LoadedSubject], shares: list[int]
    ) -> Iterator[tuple[int, SubjectRun]]:
        """A subject that is picked by name gets the same histories as it does among all."""
        goals, costs = [], []
        for loaded, share in zip(subjects, shares, strict=True):
            generator = generator_for(loaded.subject.contract)
            goals.append(generator.histories(self.settings.effort, share))
            costs.append(goals[-1] * generator.moves_per_history)

        def check(index: int, watch: Callable[[Tally], None]) -> SubjectRun:
            return check_subject(subjects[index], self.settings, shares[index], watch)

        first, count = subjects[0], len(subjects)
        title = str(first) if count == 1 else f"{count} subjects of {first.title}"
        with (
            terminal.progress_bars(title, subjects, goals) as bars,
            closing(parallel.check_all(subjects, costs, check, bars.update, self.jobs)) as finished,
        ):
            for index, run in finished:
                bars.finish(index)
                yield index, run

    def _note_missing_contracts(self) -> None:
        """A law that is named without its contract need not be found in each that has it."""
        offered = {each.subject.contract.name for each in self._offered}
        missing = set() if self.settings.laws and offered else {*self.contracts} - offered
        missed = " or ".join(sorted(missing)) or ("" if offered else "any contract")
        if missed and not self.report.unloaded:
            names = list(map(str, self.engines))
            self.report.unloaded |= dict.fromkeys(names, f"no adapter for {missed}")
            text = f"error: no adapter for {missed} in {' or '.join(names)}"
            terminal.say(text, "red", stderr=True)
