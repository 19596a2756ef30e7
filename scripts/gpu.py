"""Run every CUDA test and benchmark with the torch of this Python, offline, and write one table.

The script itself needs only the standard library, since a GPU machine may have nothing but torch.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import sysconfig
import time
import tomllib
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".gpu"
TOTAL_SECONDS = 450
TEST_TOOLS = ("pytest", "pillow", "psutil", "transformers")
BUILD_TOOLS = ("pip", "hatchling", "editables")

DESCRIBE_TORCH = """
import torch
name = torch.cuda.get_device_name() if torch.cuda.is_available() else ""
print(torch.__version__, name, sep="\\n")
"""
RUN_BENCHMARK = """
import importlib, json, sys
sys.path.insert(0, "benchmarks")
rows = importlib.import_module(sys.argv[1]).device_rows(sys.argv[2])
with open(sys.argv[3], "w") as file:
    json.dump(list(rows), file)
"""


class Row(NamedTuple):
    work: str
    result: str
    passed: bool = True


def refuse(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    raise SystemExit(2)


def prepare(wheels: Path, python_version: str | None) -> None:
    """Download what `Run.install` needs, for a machine of this one's kind."""
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary", ":all:"]
    command += ["--python-version", python_version] if python_version else []
    if subprocess.call([*command, "--dest", wheels, *needed, *TEST_TOOLS, *BUILD_TOOLS]):
        refuse("pip could not download the wheels.")
    size = sum(path.stat().st_size for path in wheels.iterdir())
    print(f"{wheels} holds {size / 2**20:.0f} MiB. Carry it to the GPU machine.")


class Run:
    """Steps that share one deadline and one log."""

    def __init__(self, device: str, folder: Path, deadline: float) -> None:
        self.device, self.folder, self.deadline = device, folder, deadline
        self.python, self.log = folder / "venv" / "bin" / "python", folder / "log.txt"
        self.log.write_text("")

    def call(self, seconds: float, *arguments: str | Path) -> str:
        """Run the environment's Python. Returns what went wrong, or nothing."""
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "CACHELAW_DEVICE": self.device}
        environment |= {"CUDA_VISIBLE_DEVICES": ""} if self.device == "cpu" else {}
        if (seconds := min(seconds, self.deadline - time.monotonic())) <= 0:
            return "no time was left"
        with self.log.open("a") as log:
            child = subprocess.Popen(
                [self.python, *arguments],
                cwd=ROOT,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            return f"exit status {child.returncode}" if child.wait(seconds) else ""
        except subprocess.TimeoutExpired:
            return f"stopped after {seconds:.0f} s"
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()

    def install(self, wheels: Path) -> None:
        """An environment that sees this Python's packages, and adds those that it lacks."""
        if not (pips := sorted(wheels.glob("pip-*.whl"))):
            refuse(f"{wheels} has no wheels. Fill it with `./dev gpu --prepare` on a network.")
        home = self.python.parent.parent
        venv.create(home, clear=True, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
        theirs = [
            path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")
        ]
        (packages / "with_torch.pth").write_text("\n".join(theirs) + "\n")
        offline = ("--no-index", "--no-compile", "--find-links", wheels)
        wanted = ("--editable", ROOT, *TEST_TOOLS)
        if failure := self.call(120, pips[-1] / "pip", "install", *offline, *wanted):
            refuse(
                f"Installing from {wheels} failed ({failure}): see {self.log}. Were the wheels "
                f"prepared with --python-version {sysconfig.get_python_version()}?"
            )

    def tests(self) -> Iterator[Row]:
        """Those with the marker `cuda` or that word in their name. A rehearsal adds those for
        the CPU. Only files that speak of CUDA are imported, as others need more packages."""
        report = self.folder / "tests.xml"
        report.unlink(missing_ok=True)
        files = [p for p in sorted(ROOT.glob("tests/*/test_*.py")) if '"cuda"' in p.read_text()]
        chosen = "cuda" if self.device == "cuda" else "cuda or cpu"
        options = ("-k", chosen, "-m", "not engine and not long", f"--junitxml={report}")
        failure = self.call(
            180, "-m", "pytest", "--continue-on-collection-errors", *options, *files
        )
        outcomes: dict[str, list[str]] = {}
        for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
            tags = {each.tag for each in case}
            outcome = "skipped" if "skipped" in tags else "passed"
            outcome = "failed" if tags & {"failure", "error"} else outcome
            outcomes.setdefault(case.get("classname") or case.get("name", ""), []).append(outcome)
        for module, found in outcomes.items():
            counts = ", ".join(f"{found.count(kind)} {kind}" for kind in sorted(set(found)))
            yield Row(module, counts, "failed" not in found)
        if failure:
            yield Row("pytest", failure, False)

    def laws(self) -> Iterator[Row]:
        arguments = ("check", "reference_torch", "--effort", "quick")
        failure = self.call(120, "-m", "cachelaw", *arguments)
        yield Row(f"cachelaw {' '.join(arguments)}", failure or "no law is broken", not failure)

    def benchmarks(self) -> Iterator[Row]:
        """A benchmark takes part through a function `device_rows(device)`, which yields a title,
        our seconds and a peer's."""
        results = self.folder / "benchmark.json"
        for path in sorted(ROOT.glob("benchmarks/*.py")):
            if "def device_rows(" not in path.read_text():
                continue
            if failure := self.call(60, "-c", RUN_BENCHMARK, path.stem, self.device, results):
                yield Row(path.stem, failure, False)
                continue
            for title, ours, peer in json.loads(results.read_text()):
                times = f"{1e3 * ours:.3f} ms beside {1e3 * peer:.3f} ms"
                yield Row(f"{path.stem}: {title}", f"{times}, {ours / peer:.2f} times as long")


def find_device(rehearse: bool) -> str:
    """The table's heading. Asking in a child leaves this process without a CUDA context."""
    asked = subprocess.run([sys.executable, "-c", DESCRIBE_TORCH], capture_output=True, text=True)
    if asked.returncode:
        refuse(f"{sys.executable} cannot import torch. Set PYTHON to an interpreter that can.")
    version, name = asked.stdout.splitlines()[-2:]
    if not name and not rehearse:
        refuse(f"There is no GPU: torch {version} finds none. --rehearse runs on the CPU instead.")
    machine = "A rehearsal on the CPU, in which no CUDA code ran" if rehearse else name
    return f"{machine}. Python {sysconfig.get_python_version()}, torch {version}."


def main() -> int:
    parser = argparse.ArgumentParser("./dev gpu", description=__doc__.partition("\n")[0])
    parser.add_argument("--prepare", action="store_true", help="only download the wheels")
    parser.add_argument("--python-version", metavar="3.X", help="the Python to download them for")
    parser.add_argument("--rehearse", action="store_true", help="run the same steps on the CPU")
    parser.add_argument("--wheels", type=Path, default=FOLDER / "wheels", metavar="FOLDER")
    parser.add_argument("--output", type=Path, default=FOLDER / "results.md", metavar="FILE")
    options, started = parser.parse_args(), time.monotonic()
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / ".gitignore").write_text("*\n")
    if options.prepare:
        prepare(options.wheels, options.python_version)
        return 0
    if not options.output.parent.is_dir() or options.output.is_dir():
        refuse(f"Cannot write {options.output}: it must be a file in a folder that exists.")
    lines = [find_device(options.rehearse), "", "| Work | Result |", "| --- | --- |"]
    run = Run("cpu" if options.rehearse else "cuda", FOLDER, started + TOTAL_SECONDS)
    run.install(options.wheels.resolve())
    print(*lines, sep="\n", flush=True)
    passed = True
    for step in (run.tests, run.benchmarks, run.laws):
        for row in step():
            passed &= row.passed
            lines.append(f"| {row.work} | {'' if row.passed else '**FAILED**: '}{row.result} |")
            print(lines[-1], flush=True)
            options.output.write_text("\n".join(lines) + "\n")
    print(f"\nWrote {options.output} after {time.monotonic() - started:.0f} s. Log: {run.log}")
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
