"""Every release that the docs cover can be driven. `./dev engine NAME RELEASE` builds one."""

import subprocess

import pytest

from support import cachelaw, program

RELEASES = {
    "vllm": "0.4.0 0.6.6 0.11.0 0.11.1 0.11.2 0.12.0 0.14.0 0.15.1 0.16.0 0.18.1 0.19.0 0.22.1 "
    "0.23.0 0.24.0 0.25.1 0.26.0 0.27.1 0.28.0 0.30.0 0.31.0 0.35.0 0.36.0",
    "sglang": "0.5.7 0.5.8 1.0.1",
    "transformers": "5.25.1 5.27.1",
    "lmcache": "0.5.4 0.5.5 0.5.7.post1",
    "mlx_lm": "0.31.3 0.32.2",
    "lmdeploy": "0.18.0",
}
ONLY = {"0.4.0": "policy", "0.6.6": "policy", "0.5.4": "keys", "0.5.5": "keys"}
A_FEW_HISTORIES = """
import sys
from cachelaw.wire.client import connect
from cachelaw_oracle import search

with connect(sys.argv[1], sys.argv[2:], timeout_seconds=5) as subjects:
    for each in subjects:
        tally = search(each.subject, watch=lambda tally: tally.histories >= 5, shrinks=False)
        assert tally.steps, each
        print(each, *tally.findings)
"""
pytestmark = [pytest.mark.engine, pytest.mark.long]


@pytest.mark.parametrize(
    ("engine", "release"),
    [(engine, release) for engine, releases in RELEASES.items() for release in releases.split()],
)
def test_every_subject_runs_without_an_error(engine, release):
    wanted = ONLY.get(release, "").split()
    command = [*program(engine, release, "python"), "-c", A_FEW_HISTORIES, engine, *wanted]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr


def test_shrinking_opens_no_groups_that_the_release_refuses(tmp_path):
    """Two equal windows are what is left of a hybrid without its full attention."""
    flags = ("--contract", "prefix", "--subject", "hybrid", "--seed", 4817)
    done = cachelaw("check", "vllm", *flags, cwd=tmp_path, program=program("vllm", "0.14.0"))
    assert done.returncode == 1, done.output
    assert "cannot drive" not in done.output
