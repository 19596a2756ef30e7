"""Running the engines. Their logs and whole reports are left in `.scoreboard`."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click
import msgspec
from packaging.version import Version

from cachelaw.formats.files import read_json
from scoreboard import record
from scoreboard.catalogue import CURRENT, HERE, ROOT, Bug

WORK = ROOT / ".scoreboard"


def _program(engine: str, release: str, name: str) -> Path:
    path = ROOT / ".engines" / f"{engine}-{release}" / "bin" / name
    if not path.exists():
        build = [sys.executable, str(ROOT / "scripts" / "engine_env.py"), engine, release]
        if subprocess.run(build, check=False).returncode:
            raise click.ClickException(f"could not build {engine} {release}")
    return path


def _run(name: str, command: Sequence[str], good: Sequence[int], given: bytes = b"") -> None:
    click.echo(f"Running {name}", err=True)
    WORK.mkdir(exist_ok=True)
    with (path := WORK / f"{name}.log").open("w") as log:
        done = subprocess.run(command, input=given, stdout=log, stderr=log, cwd=WORK, check=False)
    if done.returncode not in good:
        raise click.ClickException(f"that run failed; see {path}")


def check(engine: str, contracts: Sequence[str]) -> None:
    """A plain `cachelaw check` of the current release replaces these contracts' records."""
    output = WORK / f"check-{engine}.json"
    output.unlink(missing_ok=True)
    command = [
        str(_program(engine, CURRENT[engine], "cachelaw")),
        "check",
        engine,
        f"--json={output}",
    ]
    _run(output.stem, [*command, *(f"--contract={each}" for each in contracts)], good=(0, 1))
    report = read_json(output)
    errors = [each["error"] for each in (*report["unloaded"], *report["subjects"])]
    if error := next(filter(None, errors), None):
        raise click.ClickException(f"{output}: {error}")
    for contract in contracts:
        record.checks_file(engine, contract).unlink(missing_ok=True)
    record.take(report)


def hunt(bugs: Sequence[Bug]) -> None:
    """Each release is loaded once, the oldest first, so a fixed one meets the history found."""
    releases = defaultdict(list)
    for bug in bugs:
        record.hunt_file(bug).unlink(missing_ok=True)
        for release in filter(None, (bug.buggy, bug.fixed)):
            releases[bug.engine, Version(release)].append(bug)
    for (engine, version), wanted in sorted(releases.items()):
        release = str(version)
        command = [
            str(_program(engine, release, "python")),
            "-P",
            f"{HERE}/hunt.py",
            engine,
            release,
        ]
        _run(f"hunt-{engine}-{release}", command, good=(0,), given=msgspec.json.encode(wanted))
