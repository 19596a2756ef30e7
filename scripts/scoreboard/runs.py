"""Running the engines. Each run leaves a file, so that an interrupted scoreboard can go on."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import click
import msgspec

from scoreboard.catalogue import BUGS, CURRENT, HERE, ROOT

WORK = ROOT / ".scoreboard"
Json = dict[str, Any]


def _program(engine: str, release: str, name: str) -> Path:
    path = ROOT / ".engines" / f"{engine}-{release}" / "bin" / name
    if not path.exists():
        build = [sys.executable, str(ROOT / "scripts" / "engine_env.py"), engine, release]
        if subprocess.run(build, check=False).returncode:
            raise click.ClickException(f"could not build {engine} {release}")
    return path


def _result_of(command: list[Any], output: Path, given: bytes = b"") -> Json:
    if not output.exists():
        click.echo(f"Running for {output.stem}", err=True)
        WORK.mkdir(exist_ok=True)
        with output.with_suffix(".log").open("w") as log:
            subprocess.run(command, input=given, stdout=log, stderr=log, cwd=WORK, check=False)
        if not output.exists():
            raise click.ClickException(f"that run failed; see {output.with_suffix('.log')}")
    result: Json = json.loads(output.read_text())
    return result


def check_current(engine: str) -> Json:
    """The report of a plain `cachelaw check`."""
    output = WORK / f"check-{engine}.json"
    cachelaw = _program(engine, CURRENT[engine], "cachelaw")
    report = _result_of([cachelaw, "check", engine, "--json", output], output)
    if errors := [each for each in (*report["unloaded"], *report["subjects"]) if each["error"]]:
        output.unlink()
        raise click.ClickException(f"could not drive {engine}: {errors[0]['error']}")
    return report


def hunt_bugs() -> dict[tuple[str, str], Json]:
    """By the bug's address and the release: the steps run, and if it was found, a history."""
    wanted = defaultdict(list)
    for bug in BUGS:
        for release in filter(None, (bug.buggy, bug.fixed)):
            wanted[bug.engine, release].append(bug)
    outcomes = {}
    for (engine, release), bugs in wanted.items():
        output = WORK / f"hunt-{engine}-{release}.json"
        command = [_program(engine, release, "python"), "-P", HERE / "hunt.py", engine, output]
        for url, outcome in _result_of(command, output, msgspec.json.encode(bugs)).items():
            outcomes[url, release] = outcome
    return outcomes
