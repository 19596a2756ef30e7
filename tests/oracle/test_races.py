"""Real processes on one cache, and the search for a legal order of their calls."""

import itertools
import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from random import Random

import hypothesis
import pytest
from hypothesis import strategies as st

import inline
from cachelaw.formats.histories import Origin, decode_history, encode_history, save_finding
from cachelaw.wire.client import connect
from cachelaw.wire.program import Program
from cachelaw_oracle import History, Step, Tally, search
from cachelaw_oracle.concurrency.linearizer import linearize, overlapping
from cachelaw_oracle.concurrency.race import Call
from cachelaw_oracle.concurrency.racing import race
from cachelaw_oracle.concurrency.shrink import Witness, shrink_race
from cachelaw_oracle.contracts.shared.race import RACE
from cachelaw_oracle.core.history import Finding, Span
from cachelaw_spec.shared import (
    CONTRACT,
    Answer,
    Begin,
    Commit,
    Config,
    Crash,
    Evict,
    Item,
    Offer,
    Outcome,
    Traits,
)

RACY = f"{Path(__file__).parent.parent / 'caches' / 'racy_shared.py'}:"
LEASED = CONTRACT.profiles["leased"]
ILLEGAL = ("shared.is-linearizable", "no legal order")
A, B = Item(0, "a", 1, 1), Item(0, "b", 2, 1)
KEPT = Answer(generation=0)
either_way = pytest.mark.parametrize("profile", [LEASED, None], ids=["profile", "judge"])
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caches here need Linux")


def history(*steps):
    return History("shared", Config(2), tuple(sorted(steps, key=lambda step: step.span.start)))


def sender(end, *, killed=False):
    """It commits two items, from time 10."""
    answer = None if killed else Outcome(answers=(KEPT, KEPT))
    yield Step(Begin("p"), Outcome(), Span("p", 0, 1))
    yield Step(Offer("p", "a", 1), Outcome(), Span("p", 2, 3))
    yield Step(Offer("p", "b", 2), Outcome(), Span("p", 4, 5))
    yield Step(Commit("p"), answer, Span("p", 10, end, killed))
    if killed:
        yield Step(Crash("p"), None, Span("p", 11, end))


def sees(actor, start, *items):
    return Step(Begin(actor), Outcome(items=frozenset(items)), Span(actor, start, start + 1))


@either_way
@pytest.mark.parametrize(
    ("killed", "looks", "legal"),
    [
        (False, [sees("q", 12), sees("r", 14, A, B)], True),
        (False, [sees("q", 12, A, B), sees("r", 14)], False),
        (False, [sees("q", 12, A)], False),
        (False, [sees("q", 6, A, B)], False),
        (False, [sees("q", 22)], False),
        (True, [sees("q", 22)], True),
        (True, [sees("q", 22, A, B)], True),
        (True, [sees("q", 22), sees("r", 24, A, B)], False),
        (True, [sees("q", 22, replace(A, value=3), B)], False),
    ],
)
def test_a_commit_is_one_instant_within_its_call(profile, killed, looks, legal):
    record = replace(history(*sender(20, killed=killed), *looks), config=Config(2, min_age=1))
    ruling = linearize(CONTRACT, Traits(), record, profile)
    assert [finding.identity for finding in ruling.findings] == [ILLEGAL] * (not legal)


def test_the_order_follows_what_was_seen_and_a_finding_says_where_it_ends():
    record = history(*sender(20), sees("q", 12), sees("r", 14, A, B))
    assert linearize(CONTRACT, Traits(), record).order == (1, 2, 3, 5, 4, 6)
    assert overlapping(record) == 3
    torn = history(*sender(20), sees("q", 12, replace(A, value=-1)), sees("r", 30, A, B))
    [finding] = linearize(CONTRACT, Traits(), torn).findings
    assert "step 5 (begin) cannot follow" in finding.violation.observed
    assert finding.history.steps == torn.steps[:5]


def test_another_choice_than_the_profile_is_charged_to_the_profile_alone():
    record = history(*sender(11), Step(Evict(), Outcome(), Span("e", 12, 13)), sees("q", 14))
    longer = history(*record.steps, sees("r", 16))
    assert linearize(CONTRACT, Traits(), longer).findings == ()
    [finding] = linearize(CONTRACT, Traits(), longer, LEASED).findings
    assert finding.history == record
    assert finding.identity == ("shared.follows-profile", "in a race")


def test_a_search_that_gives_up_says_unknown():
    record = history(*sender(20), sees("q", 12, replace(A, value=-1)))
    assert linearize(CONTRACT, Traits(), record, max_trials=5) == ((), (), True)


@either_way
@hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=8)
@hypothesis.given(source=st.data(), seed=st.integers())
def test_any_sequential_history_stays_legal_when_its_calls_are_stretched(profile, source, seed):
    random, steps, free = Random(seed), [], {}
    plan = source.draw(RACE.plans(Traits()))
    config, state = plan.config, LEASED.start(plan.config)
    for number in range(9):
        calls = list(RACE.tick(config) if number % 2 else source.draw(RACE.rounds(plan, steps)))
        assert RACE.playable(tuple(calls), steps) == tuple(calls)
        while calls:
            name, now = random.choice(calls).process, 100 * (len(steps) + 5)
            calls.remove(call := next(call for call in calls if call.process == name))
            state, outcome = LEASED.step(state, call.operation)
            start = max(free.get(name, 0), now - random.randrange(300))
            steps.append(Step(call.operation, outcome, Span(name, start, now + 1)))
            free[name] = now + 2
    ruling = linearize(CONTRACT, Traits(), replace(history(*steps), config=config), profile)
    assert (ruling.findings, len(ruling.order)) == ((), len(steps))


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([sees("p", 0), Step(Evict(), Outcome())], "step 2 has no span"),
        ([sees("p", 5), sees("q", 0)], "step 2 starts before step 1"),
        ([sees("p", 0), Step(Evict(), Outcome(), Span("p", 0, 3))], "before its process is free"),
        ([Step(Evict(), None, Span("p", 0, 1))], "nothing was observed"),
        ([sees(f"p{n}", n) for n in range(33)], "the limits are 1000 steps and 32 processes"),
        ([sees("p", 0), sees("p", 2)], "step 2 is not valid: p already has a transaction"),
    ],
)
def test_what_cannot_be_a_record_is_refused(steps, reason):
    with pytest.raises(ValueError, match=reason):
        linearize(CONTRACT, Traits(), History("shared", Config(2), tuple(steps)))


@pytest.fixture(scope="module")
def caches():
    with connect(RACY + "ADAPTERS", timeout_seconds=60) as subjects:
        yield {loaded.name: loaded.subject for loaded in subjects}


def until(subject, wanted):
    """Races are not repeatable, so this has the histories of a deep run to find it in."""
    tally = race(subject, 0, "deep", watch=lambda t: wanted(t.findings), shrinks=False)
    return wanted(tally.findings), tally


@pytest.mark.parametrize(
    "name", ["ChecksOutsideTheLock", "CommitsInTwoTransactions", "EvictsFromAStaleSnapshot"]
)
def test_a_cache_that_is_right_in_one_process_is_caught_among_several(caches, name, tmp_path):
    alone = search(caches[name], effort="quick", watch=lambda tally: tally.histories == 5)
    assert alone.findings == {}
    finding, _ = until(caches[name], lambda findings: findings.get(ILLEGAL))
    assert decode_history(encode_history(finding.history, name)) == finding.history
    assert linearize(CONTRACT, Traits(), finding.history).findings[0].identity == ILLEGAL


def test_a_race_shrinks_to_the_calls_and_the_pause_that_matter():
    """The finding needs p paused while q calls, and shows on every other try."""
    tries = itertools.count()
    calls = Call("p", "store", 0.5, kill=True), Call("q", "store"), Call("r", "look")
    rounds = [calls[::-1][:2], calls, (Call("owner", "tick"),), calls[2:]]

    def witness(rounds):
        steps = (Step(None, None),) * sum(map(len, rounds))
        return Witness(Finding(None, History("shared", None, steps)), [r for r in rounds if r])

    def replay(rounds):
        roles = [{(call.process, call.pause_at is None) for call in each} for each in rounds]
        shows = any(each >= {("p", False), ("q", True)} for each in roles)
        return witness(rounds) if shows and next(tries) % 2 else None

    [(paused, other)] = shrink_race(witness(rounds), replay).rounds
    assert (paused.process, paused.kill, other) == ("p", False, calls[1])
    assert shrink_race(witness(rounds), lambda _: None) is None


@pytest.mark.thorough
def test_a_race_of_real_processes_is_shrunk(caches):
    """On a busy machine a race may not repeat, and is then rightly left as it is."""

    def shrinks(seed):
        sizes = []

        def found(tally):
            if ILLEGAL in tally.findings:
                sizes.append(len(tally.findings[ILLEGAL].history.steps))
            return bool(sizes)

        tally = race(caches["CommitsInTwoTransactions"], seed, "deep", watch=found)
        shrunk = tally.findings[ILLEGAL].history
        assert linearize(CONTRACT, Traits(), shrunk).findings[0].identity == ILLEGAL
        return len(shrunk.steps) < max(sizes[0], 7)  # The first may be a shortest already.

    assert any(map(shrinks, range(5)))


@pytest.mark.parametrize("name", ["OnFile", "MakesOtherChoices"])
def test_a_right_cache_that_claims_no_profile_passes(caches, name):
    tally = race(caches[name], 1, "quick")
    assert (tally.findings, tally.races.histories) == ({}, 5)
    assert tally.exercised[ILLEGAL[0]]


@pytest.mark.thorough
def test_a_cache_that_is_only_less_eager_breaks_no_safety_law(caches):
    _, tally = until(caches["GivesUpWhenBusy"], bool)
    [finding] = tally.findings.values()
    assert (finding.violation.law.level != "safety", finding.violation.cause) == (True, "in a race")


def test_a_lock_that_outlives_a_killed_holder_is_caught(caches):
    _, tally = until(caches["RaisesAfterADeath"], bool)
    [(law, cause), *_] = tally.findings
    assert (law, cause.endswith("raised FileExistsError")) == ("shared.calls-succeed", True)


@pytest.mark.long
def test_a_hang_counts_once_it_has_happened_twice():
    with connect(RACY + "ADAPTERS", timeout_seconds=2) as subjects:
        [subject] = [each.subject for each in subjects if each.name == "HangsAfterADeath"]
        tally = race(subject, 0, "deep")
    assert {law for law, _ in tally.findings} == {"shared.calls-end"}
    assert 2 <= tally.races.histories < 1000


def test_a_fault_that_one_process_shows_is_not_told_again(caches):
    subject = caches["IsWrongAloneToo"]
    tally = search(subject, watch=lambda tally: bool(tally.findings), shrinks=False)
    before = dict(tally.findings)
    assert race(subject, 0, "quick", tally).findings == before
    assert (tally.races.histories, tally.races.unknown) == (5, 0)


def test_undecided_histories_exercise_nothing(caches):
    tally = race(caches["OnFile"], 0, "quick", Tally(), watch=lambda _: True, max_trials=3)
    assert (tally.races.unknown, tally.exercised[ILLEGAL[0]], tally.findings) == (1, 0, {})


def test_check_races_our_cache_unless_it_runs_in_process(tmp_path):
    done = inline.check("--contract", "shared", cwd=tmp_path)
    [subject] = done.report["subjects"]
    assert (done.returncode, done.results[ILLEGAL[0]]["verdict"]) == (0, "pass")
    assert subject["races"] | {"calls": 0, "kills": 0} == {
        "histories": 5,
        "calls": 0,
        "kills": 0,
        "unknown": 0,
    }
    assert f"{subject['races']['kills']} kills" in done.stdout
    assert subject["races"]["kills"]
    done = inline.check("--contract", "shared", "--in-process", cwd=tmp_path, histories=1)
    assert done.results[ILLEGAL[0]]["verdict"] == "unsupported"


@pytest.mark.thorough
def test_a_saved_race_is_judged_again_and_can_be_a_known_deviation(tmp_path):
    record = replace(history(*sender(20, killed=True), sees("q", 22, A, B), sees("r", 24)))
    [finding] = linearize(CONTRACT, Traits(), replace(record, config=Config(2, min_age=1))).findings
    path = save_finding(tmp_path, finding, Origin("reference", "0", "shared", "lmdb"))
    done = inline.cachelaw("replay", path, "--in-process", cwd=tmp_path)
    assert done.returncode == 1
    assert "FAIL shared.is-linearizable: no legal order" in done.stdout
    assert "[p 10-20] commit p\n        -> killed" in done.stdout

    entry = {"engine": "reference", "subject": "lmdb", "law": ILLEGAL[0], "cause": ILLEGAL[1]}
    lines = [f'{k} = "{v}"' for k, v in (entry | {"reason": "x", "history": path.name}).items()]
    (tmp_path / "known.toml").write_text("\n".join(["format = 1", "[[known]]", *lines]))
    arguments = "--contract", "shared", "--known", "known.toml", "--in-process"
    done = inline.check(*arguments, cwd=tmp_path, histories=1)
    assert (done.returncode, done.results[ILLEGAL[0]]["verdict"]) == (0, "known")

    data = json.loads(path.read_text())
    path.write_text(json.dumps(data | {"steps": data["steps"][:-1]}))
    done = inline.cachelaw("replay", path, "--in-process", cwd=tmp_path)
    assert (done.returncode, "The legal order: 1 2 3 4 5 6" in done.stdout) == (0, True)


@pytest.mark.long
@pytest.mark.parametrize("pauses", [True, False])
def test_a_program_is_raced_as_copies_of_itself(pauses):
    script = (
        "import sys; from cachelaw.engines import load_adapters; "
        "from cachelaw.wire.server import Server; "
        "server = Server(load_adapters('reference', ['shared'])); "
        "[print(server.answer(line).decode(), flush=True) for line in sys.stdin.buffer]"
    )
    words = ["-m", "cachelaw", "serve"] if pauses else ["-c", script]
    with connect(Program(shlex.join([sys.executable, *words])), ["shared"]) as [loaded]:
        tally = race(loaded.subject, 0, "quick")
    assert (tally.findings, tally.races.histories) == ({}, 5)
    assert tally.races.kills
    assert tally.exercised[ILLEGAL[0]]
