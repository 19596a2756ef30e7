"""The command line in the test's own process, which is cheaper. Engines still get theirs."""

import sys
from contextlib import chdir
from types import SimpleNamespace
from unittest.mock import patch

from click.testing import CliRunner

from cachelaw.cli import main
from cachelaw_oracle.search.generator import Generator
from support import with_report


def cachelaw(*arguments, cwd):
    with chdir(cwd):
        done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return SimpleNamespace(
        returncode=done.exit_code, stdout=done.stdout, stderr=done.stderr, output=done.output
    )


def brief(histories):
    """The command as a process of its own, which gives each subject only so many histories."""
    script = (
        "from cachelaw.cli import main; from cachelaw_oracle.search.generator import Generator; "
        f"Generator.histories = lambda *_: {histories}; main()"
    )
    return sys.executable, "-c", script


def check(*arguments, cwd, histories=None):
    """As `support.check`. With `histories`, each subject gets only that many."""
    count = (lambda *_: histories) if histories else Generator.histories
    with patch.object(Generator, "histories", count):
        done = cachelaw("check", "--effort", "quick", "--json", "report.json", *arguments, cwd=cwd)
    return with_report(done, cwd)
