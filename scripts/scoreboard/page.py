"""The scoreboard as Markdown, from the catalogue and from what was measured."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from cachelaw_spec import contracts
from cachelaw_spec.contract import Harm
from scoreboard import record
from scoreboard.catalogue import BUGS, CURRENT, FAULTS, ROOT, Bug, Fault, is_explained
from scoreboard.record import Checked, Hunt, Json

PAGE = ROOT / "docs/engines/scoreboard.md"
VERDICTS = ("fail", "pass", "waived", "adapter", "unexercised")
"""Of an engine's subjects, the one whose verdict comes first here speaks for all."""
LAWS = {law.name: law for contract in contracts().values() for law in contract.laws}


@dataclass
class Scoreboard:
    checks: Sequence[Checked]
    hunts: Mapping[Bug, Hunt]
    histories: Mapping[Fault, Json]

    @classmethod
    def read(cls) -> "Scoreboard":
        return cls(
            record.read_checks(),
            {bug: hunt for bug in BUGS if bug.buggy and (hunt := record.read_hunt(bug))},
            {fault: history for fault in FAULTS if (history := record.read_history(fault))},
        )

    def problems(self) -> Iterator[str]:
        """Where the catalogue and the measurements disagree."""
        found = [(x.engine, x.release, x.subject, name) for x in self.checks for name in x.findings]
        for engine, release, subject, name in found:
            if not is_explained(engine, release, subject, name):
                yield f"unexplained in {engine}, {subject}: {name}"
        for engine, release in {(each.engine, each.release) for each in self.checks}:
            if release != CURRENT[engine]:
                yield f"measured on {release}, which is not current: {engine}"
        for fault in FAULTS:
            is_due = not (fault.release or fault.found_by)
            if is_due and not any(fault.explains(*each) for each in found):
                yield f"not found: {fault.name}"
            if fault not in self.histories:
                yield f"no history: {fault.name}"
        for bug in (bug for bug in BUGS if bug.buggy):
            hunt = self.hunts.get(bug)
            if not hunt or (bug.fixed and hunt.steps_once_fixed is None):
                yield f"not run: {bug.url}"
            elif hunt.survives:
                yield f"still found on {bug.fixed}: {bug.url}"
            elif not hunt.history or len(hunt.histories) < 0.9 * bug.seeds:
                yield f"missed on {bug.buggy}: {bug.url}"

    def page(self) -> str:
        tables = self.tables()
        marked = re.compile(r"(<!-- scoreboard: (\w+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
        return marked.sub(lambda match: match[1] + tables[match[2]], PAGE.read_text())

    def tables(self) -> dict[str, str]:
        engines = [name for name in CURRENT if any(x.engine == name for x in self.checks)]
        titles = [f"{engine} {CURRENT[engine]}" for engine in engines]
        worst_first = sorted(self.histories, key=lambda fault: get_args(Harm).index(_harm(fault)))
        return {
            "faults": _table(
                ("Harm", "Engine", "Fault", "Needs", "Known?", "A client saw", "Evidence"),
                map(self._fault, worst_first),
            ),
            "bugs": _table(
                ("Report", "Fault", "Buggy release", "CPU seconds", "Steps", "Fixed release"),
                (_hunted(bug, hunt) for bug, hunt in self.hunts.items()),
            ),
            "beyond": _table(
                ("Report", "Fault", "Why it is not found", "Wrong cache and its law"),
                (_beyond(bug) for bug in BUGS if bug.beyond),
            ),
            "matrix": _table(("Law", "Level", *titles), self._laws(engines)),
        }

    def _fault(self, fault: Fault) -> tuple[str, ...]:
        law, _, cause = fault.shows_as[0].partition(": ")
        folder, steps = "../../examples/findings", len(self.histories[fault]["steps"])
        evidence = (
            f"`{law}`, {cause}: [{steps}-step history]({folder}/histories/{fault.history.name}), "
            f"[script]({folder}/{fault.script})"
        )
        if fault.found_by:
            evidence += f". Found by {fault.found_by}"
        about = f"{fault.engine} {fault.seen_on}", fault.fault, fault.needs, _known(fault)
        return _harm(fault), *about, fault.client_saw or "Not tried", evidence

    def _laws(self, engines: Sequence[str]) -> Iterator[tuple[str, ...]]:
        seen = {
            (each.engine, law, verdict)
            for each in self.checks
            for verdict, laws in each.laws.items()
            for law in laws
        }
        for law in LAWS.values():
            words = {"fail": "advice" if law.level == "advisory" else "**fail**"}
            cells = [next((x for x in VERDICTS if (e, law.name, x) in seen), "") for e in engines]
            if any(cells):
                yield f"`{law.name}`", law.level, *(words.get(cell, cell) for cell in cells)


def _harm(fault: Fault) -> str:
    return LAWS[fault.shows_as[0].partition(":")[0]].harm


def _known(fault: Fault) -> str:
    if fault.reported:
        return f"Reported: {', '.join(map(_link, fault.reported))}"
    return f"Near {', '.join(map(_link, fault.relatives))}" if fault.relatives else "No report seen"


def _hunted(bug: Bug, hunt: Hunt) -> tuple[str, ...]:
    found = ("rediscovered", f"{hunt.seconds:.1f}") if hunt.history else ("**missed**", "")
    if not bug.fixed:
        fixed = "none"
    elif hunt.survives:
        fixed = f"{bug.fixed}: **still found**"
    elif hunt.steps_once_fixed:
        fixed = f"{bug.fixed}: absent in {hunt.steps_once_fixed:,} steps"
    else:
        fixed = f"{bug.fixed}: its {'history passes' if bug.seeds == 1 else 'histories pass'}"
    buggy = f"{bug.buggy}: {found[0]}"
    if bug.seeds > 1:
        buggy += f", on {len(hunt.histories)} of {bug.seeds} seeds"
    return _link(bug.url), bug.fault, buggy, found[1], f"{hunt.steps:,}", fixed


def _beyond(bug: Bug) -> tuple[object, ...]:
    caught = f"`{bug.wrong_cache}`, `{bug.law}`" if bug.wrong_cache else ""
    return _link(bug.url), bug.fault, bug.beyond, caught


def _link(url: str) -> str:
    *_, project, _kind, number = url.split("/")
    return f"[{project.lower()} {number}]({url})"


def _table(header: tuple[str, ...], rows: Iterable[Iterable[object]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
