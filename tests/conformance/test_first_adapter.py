"""What a new user meets: `cachelaw init`, the trait that a finding names, and whose error it is."""

import sys
from dataclasses import replace

import pytest

import inline
import shortest
from cachelaw import Adapter
from cachelaw.errors import EngineError
from cachelaw.formats import codec
from cachelaw.formats.histories import decode_history
from cachelaw.reports.hints import hints_for
from cachelaw.wire.client import connect
from cachelaw_oracle import Subject, check_history
from cachelaw_oracle.core.checker import begin, perform
from cachelaw_spec import contracts, policy, prefix
from cachelaw_spec.kv import Prompt
from support import cachelaw, quick_if, subject_of


@pytest.mark.parametrize("contract", [quick_if(x in ("engine", "prefix"), x) for x in contracts()])
def test_init_writes_an_adapter_that_passes(contract, tmp_path):
    assert inline.cachelaw("init", contract, "new", cwd=tmp_path).returncode == 0
    done = inline.check(f"new/{contract}_adapter.py:adapter", cwd=tmp_path, histories=5)
    assert done.returncode == 0, done.output


@pytest.mark.long
@pytest.mark.parametrize("contract", contracts())
def test_the_pytest_file_of_init_passes(contract, tmp_path):
    inline.cachelaw("init", contract, cwd=tmp_path)
    done = cachelaw(cwd=tmp_path, program=(sys.executable, "-m", "pytest"))
    assert (done.returncode, " passed" in done.stdout) == (0, True), done.stdout


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "test_keys_laws.py").write_text("mine")
    done = inline.cachelaw("init", "keys", cwd=tmp_path)
    assert (done.returncode, "test_keys_laws.py exists" in done.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


class ShowsBlocksAtRelease:
    """It never hits, which is right while the first request runs."""

    def __init__(self, config):
        self.tables = {}

    def admit(self, op):
        self.tables[op.request] = (2 * len(self.tables), 2 * len(self.tables) + 1)
        return self.commit(op)

    def commit(self, op):
        return prefix.Outcome(tables=dict(self.tables))


def test_the_mildest_value_that_excuses_a_finding_is_named():
    subject = subject_of(Adapter("prefix", ShowsBlocksAtRelease))
    first, second = (prefix.Admit(name, Prompt((1, 2))) for name in "ab")
    checker = perform(
        subject, begin(subject, prefix.Config(1, 4)), [first, prefix.Commit(), second]
    )
    [finding] = checker.findings.values()
    hints = {hint.trait: (hint.value, hint.allows) for hint in hints_for(subject, finding)}
    assert hints["prompt_visible_at"] == ("release", True)
    assert "salt" not in hints


@pytest.mark.thorough
def test_every_report_names_the_trait_and_its_duty(tmp_path):
    inline.cachelaw("init", "prefix", cwd=tmp_path)
    adapter = tmp_path / "prefix_adapter.py"
    adapter.write_text(adapter.read_text().replace('publish="commit"', 'publish="allocation"'))
    outputs = ("--html", "page.html", "--junit", "junit.xml", "--law", "prefix.written-before-read")
    done = inline.check("prefix_adapter.py:adapter", *outputs, cwd=tmp_path)
    assert "with caller_ensures_written=True this would be allowed. That declares" in done.stdout
    for name in ("page.html", "junit.xml", "report.json"):
        assert "Run the forward pass of every allocation" in (tmp_path / name).read_text()


@pytest.mark.thorough
@pytest.mark.parametrize("name", contracts())
def test_a_named_trait_does_what_the_hint_says(name):
    contract = contracts()[name]
    for record in shortest.stored(name).values():
        history = decode_history(record["history"])
        if history.concurrent:
            continue
        traits = codec.decode(record["traits"], contract.traits)
        for finding in check_history(contract, traits, history):
            for hint in hints_for(Subject(contract, traits, None, None), finding):
                declared = replace(traits, **{hint.trait: hint.value})
                if hint.allows:
                    found = check_history(contract, declared, finding.history)
                    assert finding.identity not in [each.identity for each in found]
                else:
                    with pytest.raises(ValueError, match="step"):
                        check_history(contract, declared, finding.history)


class Engine:
    def __init__(self):
        raise RuntimeError("no such setting")


class Panic(BaseException):
    pass


class BuildsOnFirstUse:
    def __init__(self, config):
        if config.capacity > 1:
            raise Panic("in Rust")

    def access(self, op):
        self.engine = self.build()

    def remove(self, op):
        self.requests = {}
        self.requests[op.key] = self.build()

    def build(self):
        return Engine()

    evict = remove


def test_an_error_while_the_engine_is_built_is_no_finding():
    with connect((Adapter("policy", BuildsOnFirstUse),)) as [loaded]:
        driver = loaded.subject.driver
        with pytest.raises(EngineError, match=r"opening a cache .* Panic: in Rust"):
            driver.open(policy.Config(2))
        driver.open(policy.Config(1))
        with pytest.raises(EngineError, match=r"no such setting, at `return Engine\(\)`"):
            driver.step(policy.Access("a"))
        assert driver.step(policy.Remove("a")).exception == "RuntimeError"
