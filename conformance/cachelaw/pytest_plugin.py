"""The pytest plugin. It is loaded in every run, so it imports the suite only once that is used."""

from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    def add(name: str, metavar: str, words: str, **more: Any) -> None:
        group.addoption(f"--cachelaw-{name}", metavar=metavar, help=words, **more)

    group = parser.getgroup("cachelaw", "the laws of an inference engine's caches")
    add("seed", "N", "The first seed. Default 0.", type=int, default=0)
    add("seeds", "N", "How many seeds to run on each subject. Default 1.", type=int, default=1)
    add("effort", "EFFORT", "quick, standard or deep.", choices=("quick", "standard", "deep"))
    add("json", "FILE", "Write one report for all subjects, seeds and workers as JSON.")
    add("html", "FILE", "Write it as a page, with pictures.")
    add("save", "DIR", "Where the history of each finding goes.", default="cachelaw-findings")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.cachelaw_seeds < 1:
        raise pytest.UsageError("--cachelaw-seeds is at least 1")
    wants_report = config.option.cachelaw_json or config.option.cachelaw_html
    if wants_report and not hasattr(config, "workerinput"):
        from cachelaw.testing.merging import Merger

        config.pluginmanager.register(Merger(config))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if parametrize := getattr(metafunc.function, "cachelaw_parametrize", None):
        parametrize(metafunc)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """xdist carries a report's attributes from its worker to the controller."""
    outcome = yield
    if result := vars(item).pop("cachelaw_result", None):
        outcome.get_result().cachelaw_result = result
