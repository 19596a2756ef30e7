"""`--exec`: programs in any language, right, wrong and unruly."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from cachelaw.errors import EngineError
from cachelaw.vectors import CASES
from cachelaw.wire.client import connect
from cachelaw.wire.program import Program
from cachelaw_spec import contracts
from cachelaw_spec.policy import Access, Config
from cachelaw_spec.universal import Crashed, Hung
from inline import cachelaw, check
from support import ROOT

SUBJECT = {"engine": "sh", "version": "1", "contract": "policy", "subject": "s"}
OBSERVED = '{"reply": "observed", "observation": {"resident": ["k"]}}'


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The example in C, as `right` and `wrong`."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    folder = tmp_path_factory.mktemp("with space")
    sources = sorted((ROOT / "examples" / "c").glob("*.c"))
    for name, flags in {"right": [], "wrong": ["-DSEEDED_FAULT"]}.items():
        command = ["cc", "-Wall", "-Wextra", "-Werror", *flags, "-o", folder / name, *sources]
        subprocess.run(command, check=True)
    return folder


def test_the_example_in_c_passes(built, tmp_path):
    done = check("--exec", shlex.quote(str(built / "right")), cwd=tmp_path, histories=50)
    assert done.returncode == 0, done.output
    for law in ("hit-is-sound", "salts-are-isolated", "follows-profile"):
        assert done.results[f"prefix.{law}"]["verdict"] == "pass"


def test_its_seeded_fault_is_found_and_replays(built, tmp_path):
    done = check("--exec", shlex.quote(str(built / "wrong")), cwd=tmp_path, histories=30)
    assert done.returncode == 1
    [finding] = done.results["prefix.salts-are-isolated"]["findings"]
    assert len(finding["history"]["steps"]) == 2
    command = shlex.split(re.search(r"replay: .* -m cachelaw (.*salts-are.*)", done.stdout)[1])
    assert cachelaw(*command, cwd=tmp_path).returncode == 1
    assert cachelaw(*command[:3], shlex.quote(str(built / "right")), cwd=tmp_path).returncode == 0


def test_the_example_runs_the_vectors_without_python(built):
    vectors = CASES / "prefix" / "vllm-0.35.json"
    right, wrong = (
        subprocess.run([built / name, vectors], capture_output=True, text=True)
        for name in ("right", "wrong")
    )
    assert (right.returncode, wrong.returncode) == (0, 1), right.stdout
    assert int(re.fullmatch(r"(\d+) cases run, 0 failed\n", right.stdout)[1]) >= 5
    assert "wrong answer" in wrong.stdout


@pytest.mark.thorough
def test_every_contract_runs_over_standard_streams_as_it_does_in_python(tmp_path):
    served = shlex.join([sys.executable, "-m", "cachelaw", "serve"])
    done = check("--exec", served, "--contract", "prefix", cwd=tmp_path, histories=3)
    assert done.report == check("--contract", "prefix", cwd=tmp_path, histories=3).report
    with connect(Program(served)) as subjects:
        assert {each.subject.contract.name for each in subjects} == set(contracts()) - {"engine"}


def shell(on_step, subjects=(SUBJECT,), version=1):
    """A program that answers `describe` and `open`, and runs `on_step` for each step."""
    described = json.dumps({"reply": "described", "format": version, "subjects": subjects})
    script = f"""while read -r line; do case $line in
        *'"describe"'*) echo '{described}';;
        *'"open"'*) echo '{{"reply": "opened"}}';;
        *) {on_step};;
    esac; done"""
    return Program(shlex.join(["sh", "-c", script]))


def two_steps(program, seconds=30, key="k"):
    with connect(program, timeout_seconds=seconds) as [loaded]:
        for _ in range(2):
            loaded.subject.driver.open(Config(1))
            answer = loaded.subject.driver.step(Access(key))
        return answer


@pytest.mark.parametrize(
    ("on_step", "words"),
    [
        ("echo debug", "`access` was answered with `debug`, where a valid `observed` or `raised`"),
        ("echo", "answered with an empty line"),
        (r"printf '\377\n'", r"answered with `\xff`"),
        ("""echo '{"reply": "opened"}'""", "was expected: it is `opened`"),
        ("""echo '{"reply": "observed"}'""", "missing required field `observation`"),
        (f"echo '{OBSERVED.replace('resident', 'keys')}'", "missing required field `resident`"),
        (f"""echo '{OBSERVED.replace('"k"', "7")}'""", "got `int` - at `$.resident[0]`"),
        (f"echo '{OBSERVED.replace('[', '[' * 20_000)}'", "was answered with"),
        ("""echo '{"reply": "error", "message": "not written yet"}'""", "not written yet"),
        (f"printf '%s\\n%s\\n' '{OBSERVED}' more", "`more`"),
        ("yes", "answered with `y`"),
        (f"yes '{OBSERVED}'", "unasked; a call gets one line"),
        ("yes | tr -d '\\n'", "over 16 MiB with no line end: `yyy"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_reply_is_quoted_with_what_was_expected(on_step, words):
    with pytest.raises(EngineError, match=re.escape(words)):
        two_steps(shell(on_step))


@pytest.mark.parametrize(
    ("on_step", "seconds", "failure"),
    [
        ("echo oops >&2; exit 4", 30, "exited with status 4, and its last words were 'oops'"),
        ("sleep 100 & kill -SEGV $$", 30, "died of signal 11"),
        ("exec >&-; sleep 100", 1, "closed its standard output"),
        ("sleep 100", 1, None),
        ("while sleep 0.01; do echo noise >&2; done", 1, None),
    ],
)
def test_an_exit_or_silence_in_a_step_is_the_engines_failure(on_step, seconds, failure):
    answer = two_steps(shell(on_step), seconds)
    assert (isinstance(answer, Crashed) and failure in answer.how) if failure else answer == Hung()


def test_neither_a_long_call_nor_a_long_log_blocks():
    answer = two_steps(shell(f"head -c 1000000 /dev/zero >&2; echo '{OBSERVED}'"), key="k" * 70_000)
    assert answer.resident == {"k"}


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("./absent", 3, "'./absent' cannot be started: No such file"),
        ("true", 3, "`describe` got no reply: the process exited with status 0"),
        ("cat", 3, "where a valid `described` reply was expected"),
        (shell(":", version=2), 3, "it speaks protocol 2, not 1"),
        (shell(":", [SUBJECT, SUBJECT]), 3, "have the same name"),
        (shell(":", [SUBJECT | {"contract": "polcy"}]), 3, "no contract 'polcy'"),
        (shell(":", [SUBJECT | {"profile": "lur"}]), 3, "no profile 'lur'"),
        (shell(":", [SUBJECT | {"traits": {"pin": True}}]), 3, "unknown field `pin`"),
        (shell(":", []), 3, "no adapter for any contract"),
        ("'unclosed", 2, "No closing quotation"),
        (" ", 2, "the command is empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_program_that_cannot_be_used_is_refused_with_the_cause(tmp_path, command, status, words):
    done = check("--exec", command, cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (status, True), done.output


def test_a_program_that_never_speaks_is_given_up_on(tmp_path):
    done = check("--exec", "sleep 100", "--timeout", "0.1", cwd=tmp_path)
    assert (done.returncode, "flush standard output" in done.stderr) == (3, True)
