"""The laws as pytest tests."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import pytest

from cachelaw.adapters.adapter import Adapter
from cachelaw.errors import CachelawError, EngineError
from cachelaw.formats.known import load_known
from cachelaw.reports.faults import group_faults
from cachelaw.reports.outcomes import outcome_of
from cachelaw.run.results import severity
from cachelaw.run.runner import Settings, check_subject, peers
from cachelaw.run.saving import engine_files, replay_arguments
from cachelaw.testing.merging import guard_inputs
from cachelaw.testing.searches import Search
from cachelaw.wire.client import DEFAULT_TIMEOUT_SECONDS, Engine, connect
from cachelaw.wire.program import Program
from cachelaw_oracle.search.generator import Effort
from cachelaw_spec import Law
from cachelaw_spec import contracts as every_contract


@dataclass(frozen=True)
class _Declaration:
    engine: Engine
    contracts: tuple[str, ...]
    known: Path | None
    effort: Effort
    timeout_seconds: float


def law_tests(
    engine: str | Adapter | Sequence[Adapter] | None = None,
    *,
    command: str | None = None,
    contracts: str | Sequence[str] = (),
    known: str | os.PathLike[str] | None = None,
    effort: Effort = "standard",
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
) -> Callable[..., None]:
    """A test for each law on each subject. Give it a name that pytest collects, as `test_laws`.

    `engine` is what `cachelaw check` takes, and `command` what its `--exec` does. An `Adapter`
    itself runs in pytest's process, where a hang or a crash is not caught. A file is looked for
    beside the test, and then in the working directory.
    """
    wanted = (contracts,) if isinstance(contracts, str) else tuple(contracts)
    if unknown := set(wanted) - set(every_contract()):
        raise ValueError(f"no contract {min(unknown)!r}; there are {', '.join(every_contract())}")
    if effort not in get_args(Effort) or not timeout_seconds > 0:
        raise ValueError("effort is quick, standard or deep, and timeout_seconds is above 0")
    source = _source(engine, command)
    declared = _Declaration(source, wanted, Path(known) if known else None, effort, timeout_seconds)

    def test(cachelaw_case: Callable[..., None], request: pytest.FixtureRequest) -> None:
        """Its first argument comes from the plugin `cachelaw.pytest_plugin`."""
        cachelaw_case(request)

    vars(test)["cachelaw_parametrize"] = partial(_parametrize, declared)
    return test


def _source(engine: str | Adapter | Sequence[Adapter] | None, command: str | None) -> Engine:
    if command is not None and engine is None:
        return Program(command)
    if command is not None or engine is None:
        raise TypeError("give either an engine or a command")
    if isinstance(engine, str):
        return engine
    adapters: tuple[Any, ...] = tuple(engine) if isinstance(engine, Sequence) else (engine,)
    if not all(isinstance(adapter, Adapter) for adapter in adapters):
        raise TypeError("the engine is a name, a cachelaw.Adapter or a list of them")
    return tuple(replace(adapter, engine=adapter.engine or "adapter") for adapter in adapters)


def _parametrize(declared: _Declaration, metafunc: pytest.Metafunc) -> None:
    """The engine is loaded here, since only it can say which subjects there are."""
    try:
        cases = list(_cases(_located(declared, metafunc.definition.path.parent), metafunc))
    except CachelawError as error:  # One failed test, so that the rest of the run goes on.
        cases = [pytest.param(partial(_fail_to_load, declared, str(error)), id="load")]
    metafunc.parametrize("cachelaw_case", cases)


def _located(declared: _Declaration, folder: Path) -> _Declaration:
    def find(path: str | Path) -> Path:
        return folder / path if (folder / path).exists() else Path(path)

    engine = declared.engine
    if isinstance(engine, str) and (file := engine.rpartition(":")[0]).endswith(".py"):
        engine = os.path.relpath(find(file)) + engine.removeprefix(file)
    return replace(declared, engine=engine, known=declared.known and find(declared.known))


def _cases(declared: _Declaration, metafunc: pytest.Metafunc) -> Iterator[Any]:
    config, engine, seconds = metafunc.config, declared.engine, declared.timeout_seconds
    files = [] if isinstance(engine, tuple) else engine_files(engine)
    known = filter(None, [declared.known])
    guard_inputs(config, {"the adapter": files, "the known deviations": known})
    deviations = load_known(declared.known) if declared.known else []
    guard_inputs(config, {"a known history": [each.path for each in deviations]})
    resources = ExitStack()
    config.add_cleanup(resources.close)
    subjects = resources.enter_context(
        connect(engine, declared.contracts, timeout_seconds=seconds, path=sys.path)
    )
    offered = {each.subject.contract.name for each in subjects}
    if missed := sorted(set(declared.contracts) - offered) or ([] if offered else ["any contract"]):
        raise EngineError(f"it has no adapter for {' or '.join(missed)}")
    effort, first = config.option.cachelaw_effort or declared.effort, config.option.cachelaw_seed
    seeds = range(first, first + config.option.cachelaw_seeds)
    replay = (
        ["YOUR_FILE.py:adapter"] if isinstance(engine, tuple) else replay_arguments(engine, seconds)
    )
    for seed in seeds:
        for number, loaded in enumerate(subjects):
            count = peers(loaded, subjects)
            check = partial(check_subject, loaded, Settings(seed, effort, deviations), count)
            search = Search(metafunc.definition.nodeid, number, seed, effort, check, replay)
            words = [loaded.name] * (count > 1) + [f"seed{seed}"] * (len(seeds) > 1)
            grouped = config.pluginmanager.has_plugin("xdist") or hasattr(config, "workerinput")
            marks = [pytest.mark.xdist_group(search.name)] if grouped else []
            for law in sorted(loaded.subject.contract.laws, key=severity):
                case = partial(_conclude, search, law)
                yield pytest.param(case, id="-".join([law.name, *words]), marks=marks)


def _conclude(search: Search, law: Law, request: pytest.FixtureRequest) -> None:
    run = search.run(request)
    if isinstance(run, str):
        pytest.fail(run, pytrace=False)
    outcome = outcome_of(run, law, search.effort, group_faults([run]))
    if outcome.kind in ("failed", "error"):
        pytest.fail(f"{outcome.details}\n({run.loaded}, seed {search.seed})", pytrace=False)
    if outcome.kind == "expected":
        pytest.xfail(outcome.summary)
    if outcome.kind == "skipped":
        pytest.skip(outcome.summary)


def _fail_to_load(declared: _Declaration, reason: str, request: pytest.FixtureRequest) -> None:
    engine = declared.engine
    name = "the adapter" if isinstance(engine, tuple) else str(engine)
    vars(request.node)["cachelaw_result"] = {"unloaded": {name: reason}}
    pytest.fail(f"cannot check {name}: {reason}", pytrace=False)
