"""Saving the histories that a run found, each with the command that replays it."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from cachelaw.adapters.devices import asked_device
from cachelaw.engines import adapter_file
from cachelaw.errors import InputError
from cachelaw.formats.histories import encode_history, save_finding, save_history
from cachelaw.run.results import SubjectRun
from cachelaw.wire.client import DEFAULT_TIMEOUT_SECONDS
from cachelaw.wire.program import Program


def engine_files(engine: str | Program) -> list[Path]:
    """What an engine is run from, which no output may replace."""
    if isinstance(engine, str):
        return [path] if (path := adapter_file(engine)) else []
    first, *rest = shlex.split(engine.command)
    words = [shutil.which(first) or first, *rest, *(word.partition("=")[2] for word in rest)]
    files = [Path(word) for word in words if os.path.isfile(word)]  # noqa: PTH113 - any length
    return [*files, *filter(None, map(adapter_file, rest))]


def replay_arguments(engine: str | Program, timeout_seconds: float) -> list[str]:
    words = ["--exec", engine.command] if isinstance(engine, Program) else [engine]
    if asked_device() != "cpu":
        words += ["--device", asked_device()]
    usual = timeout_seconds == DEFAULT_TIMEOUT_SECONDS
    return words if usual else [*words, "--timeout", f"{timeout_seconds:g}"]


def save_histories(run: SubjectRun, folder: Path, arguments: Sequence[str]) -> None:
    """Save the new findings and what led to an error, and note their commands in the run."""

    def command(save: Callable[[], Path]) -> str:
        try:
            return shlex.join([*_program(), "replay", str(save()), *arguments])
        except InputError as error:
            return f"not possible: {error}. Choose another folder for the findings."

    loaded = run.loaded
    for identity, finding in run.tally.findings.items():
        if run.is_new(identity):
            run.replays[identity] = command(partial(save_finding, folder, finding, loaded.origin))
    if run.error_history:
        data = encode_history(run.error_history, loaded.name)
        run.error_replay = command(partial(save_history, folder, f"{loaded.engine} error", data))


def _program() -> list[str]:
    """How the user can start this same cachelaw again. A launcher script names itself."""
    path = os.environ.get("CACHELAW_PROGRAM", sys.argv[0])
    if Path(path).name != "cachelaw":
        return [sys.executable, "-m", "cachelaw"]
    return ["cachelaw" if shutil.which("cachelaw") == path else path]
