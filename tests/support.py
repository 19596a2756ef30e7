"""Helpers that several test files share."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from cachelaw_oracle import Subject, search
from cachelaw_spec import contracts
from cachelaw_spec.contract import operation_name
from cachelaw_spec.universal import Raised

ROOT = Path(__file__).resolve().parent.parent


def quick_if(condition, *values, **options):
    """A case of a test, which the quick run takes on this condition, and CI in any case."""
    return pytest.param(*values, marks=[] if condition else [pytest.mark.thorough], **options)


def ours(contract):
    """The bundled engine that has our own subjects for a contract."""
    return "reference_torch" if contract == "engine" else "reference"


class DirectDriver:
    """Calls an adapter with no wire in between."""

    def __init__(self, adapter):
        self.adapter, self.cache = adapter, None

    def open(self, config):
        if hasattr(self.cache, "close"):
            self.cache.close()
        self.cache = self.adapter.open(config)

    def step(self, operation, *, hurried=False):
        try:
            return getattr(self.cache, operation_name(type(operation)))(operation)
        except Exception as error:
            return Raised(type(error).__name__, str(error))

    def restart(self):
        pass


def subject_of(adapter):
    contract = contracts()[adapter.contract]
    profile = contract.profiles.get(adapter.profile)
    return Subject(contract, adapter.traits, profile, DirectDriver(adapter))


def hunt(adapter, law, cause=None, seed=0):
    """A standard search that stops at the wanted finding. Returns it or None, and the tally."""

    def wanted(tally):
        found = tally.findings.items()
        return next((f for (name, why), f in found if name == law and cause in (None, why)), None)

    tally = search(subject_of(adapter), seed, "standard", watch=wanted, shrinks=False)
    return wanted(tally), tally


def cachelaw(*arguments, cwd, program=(sys.executable, "-m", "cachelaw")):
    """Run the command. Whatever happens, the user must not see a traceback."""
    command = [*program, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
    done.output = done.stdout + done.stderr
    assert "Traceback" not in done.output, done.output
    return done


def unruly(name):
    return f"{ROOT / 'tests' / 'caches' / 'unruly.py'}:{name}"


def check(*arguments, cwd, **options):
    """A quick `cachelaw check`, with its JSON report as `.report` and `.results` by law."""
    command = ("check", "--effort", "quick", "--json", "report.json", *arguments)
    return with_report(cachelaw(*command, cwd=cwd, **options), cwd)


def with_report(done, cwd):
    if (cwd / "report.json").exists():
        done.report = json.loads((cwd / "report.json").read_text())
        done.results = {result["law"]: result for result in done.report["results"]}
        done.findings = {
            (result["law"], finding["cause"]): finding
            for result in done.report["results"]
            for finding in result["findings"]
        }
    return done


def program(engine, release, name="cachelaw"):
    """The command of an engine's environment. Skips the test if that has not been built."""
    path = ROOT / ".engines" / f"{engine}-{release}" / "bin" / name
    if not path.exists():
        pytest.skip(f"run ./dev engine {engine} {release}")
    return [path]
