"""One report from the runs of every seed, worker and host."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

import pytest

from cachelaw.errors import InputError
from cachelaw.formats.files import check_outputs
from cachelaw.reports import write_reports
from cachelaw.run import parcel
from cachelaw.run.results import Report
from cachelaw.run.saving import save_histories
from cachelaw_oracle.search.generator import Effort

_REFUSAL = "cachelaw writes no report: "


def _report_paths(config: pytest.Config) -> dict[str, Path]:
    given = {"json": config.option.cachelaw_json, "html": config.option.cachelaw_html}
    return {name: config.invocation_params.dir / path for name, path in given.items() if path}


def guard_inputs(config: pytest.Config, inputs: Mapping[str, Iterable[Path]]) -> None:
    try:
        check_outputs(
            {f"--cachelaw-{x}": path for x, path in _report_paths(config).items()}, inputs
        )
    except InputError as error:
        raise pytest.UsageError(f"{_REFUSAL}{error}") from None


class Merger:
    """A plugin of the process that the user started."""

    def __init__(self, config: pytest.Config) -> None:
        guard_inputs(config, {})
        self._options, self._paths = config.option, _report_paths(config)
        self._results: dict[tuple[str, int, int], dict[str, Any]] = {}
        self._unloaded: dict[str, str] = {}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """The inputs are known only where the tests are collected, which may be a worker."""
        if _REFUSAL in report.longreprtext:
            self._paths = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        result = getattr(report, "cachelaw_result", {})
        self._unloaded |= result.get("unloaded", {})
        if "key" in result:  # Two workers may have the same search. It counts once.
            self._results[tuple(result["key"])] = result

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        efforts = [result["effort"] for result in self._results.values()] or ["standard"]
        seeds = {seed for *_, seed in self._results} or {self._options.cachelaw_seed}
        effort = min(efforts, key=get_args(Effort).index)
        report = Report(min(seeds), effort, unloaded=self._unloaded, seeds=len(seeds))
        report.interrupted = exitstatus == pytest.ExitCode.INTERRUPTED
        for _, keys in groupby(sorted(self._results), lambda key: key[:2]):
            results = [self._results[key] for key in keys]
            merged, *others = (parcel.unpack(result["run"].encode()) for result in results)
            for other in others:
                merged.absorb(other)
            save_histories(merged, Path(self._options.cachelaw_save), results[0]["replay"])
            report.runs.append(merged)
        write_reports(report, self._paths)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for path in self._paths.values():
            terminalreporter.write_sep("-", f"cachelaw's report: {path}")
