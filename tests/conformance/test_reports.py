"""JUnit XML and the HTML page. The tests marked `browser` open the page in Chromium."""

import os
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from cachelaw.formats.histories import load_history
from cachelaw.formats.known import load_known
from cachelaw.reports import html, json, junit
from cachelaw.reports.pictures import frames_of
from cachelaw.run import parcel
from cachelaw.run.results import Report, SubjectRun
from cachelaw.wire.client import connect
from cachelaw_oracle import Finding, History, Step, Tally
from cachelaw_oracle.concurrency.linearizer import linearize
from cachelaw_oracle.core.checker import begin, perform
from cachelaw_oracle.core.history import Span
from cachelaw_spec import Violation, policy, prefix, shared
from caches import unruly as adapters
from caches import wrong_shared
from inline import check
from support import ROOT, unruly

SAVED = ROOT / "tests" / "data" / "format-1"
MARKUP = "<img src=x onerror=alert(1)>]]>&\x00\x1b\ud800"


def run_of(adapter, config, operations):
    """The run that has only this history."""
    with connect((replace(adapter, engine="toy"),)) as [loaded]:
        checker = perform(loaded.subject, begin(loaded.subject, config), operations)
    run = SubjectRun(loaded, Tally(1, len(checker.steps), checker.exercised, checker.findings))
    return run, checker.history


def lora_run():
    history, _ = load_history(SAVED / "lora.json")
    return run_of(adapters.lora_fault, history.config, history.operations)[0]


def lease_run():
    operations = [
        shared.Begin("sender"),
        shared.Offer("sender", "a"),
        shared.Commit("sender", "request"),
        shared.Begin("worker"),
        shared.Evict(),
    ]
    adapter = wrong_shared.adapter_for(wrong_shared.EvictsLeasedItems)
    return run_of(adapter, shared.Config(2), operations)[0]


def race_run():
    """A reader sees half of a commit, in which the sender is killed."""
    a, nothing = shared.Item(0, "a", 0, 1), shared.Outcome()
    steps = (
        Step(shared.Begin("p"), nothing, Span("p", 0, 1)),
        Step(shared.Offer("p", "a"), nothing, Span("p", 2, 3)),
        Step(shared.Offer("p", "b"), nothing, Span("p", 4, 5)),
        Step(shared.Commit("p"), None, Span("p", 6, 12, killed=True)),
        Step(shared.Begin("q"), shared.Outcome(items=frozenset([a])), Span("q", 7, 8)),
        Step(shared.Crash("p"), None, Span("p", 9, 12)),
    )
    run, history = lease_run(), History("shared", shared.Config(2), steps)
    found = linearize(shared.CONTRACT, shared.Traits(), history, None).findings
    return replace(run, tally=Tally(findings={each.identity: each for each in found}))


def hostile_run():
    run, history = run_of(adapters.lru, policy.Config(1), [policy.Access(MARKUP[:-1])])
    finding = Finding(Violation(run.laws[0], MARKUP, MARKUP, MARKUP), history)
    run.tally.findings[finding.identity] = finding
    run.error, run.error_history = MARKUP, history
    return replace(run, loaded=replace(run.loaded, name=MARKUP, engine=MARKUP))


def cases_of(report):
    root = ElementTree.fromstring(junit.render(report).encode())
    return root, {case.get("name"): case[0] for case in root.iter("testcase")}


def test_the_command_writes_all_three_reports_and_they_agree(tmp_path):
    flags = ("--junit", "ci/laws.xml", "--html", "ci/laws.html")
    done = check(unruly("raises"), "absent.py:x", *flags, cwd=tmp_path, histories=5)
    root = ElementTree.parse(tmp_path / "ci" / "laws.xml").getroot()
    tags = {"pass": "system-out", "fail": "failure"}
    assert {case.get("name"): case[0].tag for case in root.iter("testcase")} == {
        "load": "error",
        **{law: tags.get(result["verdict"], "skipped") for law, result in done.results.items()},
    }
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == (
        str(len(done.results) + 1),
        "1",
        "1",
    )
    assert "1. remove" in root.find(".//failure").text
    assert "replay: " in root.find(".//failure").text
    assert "remove raised KeyError" in (tmp_path / "ci" / "laws.html").read_text()


def test_junit_fails_only_where_the_command_would():
    run = lora_run()
    assert cases_of(Report(0, "quick", [run]))[1]["prefix.hit-is-sound"].tag == "failure"
    [deviation] = load_known(SAVED / "known.toml")
    run.known[deviation.identity] = deviation.entry
    root, cases = cases_of(Report(0, "quick", [run]))
    assert (root.get("failures"), root.get("errors")) == ("0", "0")
    assert "keyed by name" in cases["prefix.hit-is-sound"].get("message")
    assert cases["prefix.reset-is-total"].tag == "skipped"
    assert cases_of(Report(0, "standard", [run]))[1]["prefix.reset-is-total"].tag == "error"


def test_an_engines_text_stays_text():
    report = Report(0, "quick", [hostile_run()], {MARKUP: MARKUP})
    failure = cases_of(report)[0].find(".//failure")
    assert failure.get("message") == r"<img src=x onerror=alert(1)>]]>&\x00\x1b\ud800"
    page = html.render(report).encode()
    assert (b"<img" in page, b"&lt;img" in page, b"\0" in page) == (False, True, False)


def test_a_run_survives_the_way_from_another_process():
    for run in (lora_run(), lease_run(), race_run()):
        before, after = (
            Report(0, "quick", [each]) for each in (run, parcel.unpack(parcel.pack(run)))
        )
        assert json.render(after) == json.render(before)


def test_the_picture_follows_blocks_through_sharing_release_and_eviction():
    def admit(name, *tokens):
        return prefix.Admit(name, prefix.Prompt(tokens)), prefix.Commit()

    operations = [
        *admit("a", 1, 2, 3),
        *admit("b", 1, 2, 4),
        prefix.Release("a"),
        prefix.Release("b"),
        *admit("c", 5, 6, 7, 8, 9),
    ]
    frames = frames_of(run_of(adapters.fixed, prefix.Config(2, 3), operations)[1])
    assert [frames[step]["block 1"][:2] for step in (0, 2, 4, 5, 6)] == [
        ("[1 2]", "a"),
        ("[1 2]", "a b"),
        ("[1 2]", "b"),
        ("[1 2]", "free"),
        ("[9]", "c"),
    ]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from selenium import webdriver

    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert program, "install chromium"
    assert driver, "install chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync disable-dev-shm-usage"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('profile')}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def show(browser, folder, *runs, width=1200):
    """Opens the page, and returns a function that finds its elements."""
    (folder / "page.html").write_text(html.render(Report(0, "quick", list(runs))))
    size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get((folder / "page.html").as_uri())
    return lambda selector: browser.find_elements("css selector", selector)


@pytest.mark.browser
def test_the_page_shows_the_pool_and_marks_the_offending_step(browser, tmp_path):
    find = show(browser, tmp_path, lora_run())
    assert len(find(".laws tbody tr")) == len(prefix.CONTRACT.laws)
    assert [each.text for each in find("th.place")] == ["block 1", "block 2"]
    first, offending = find(".step")
    assert "breaks it" in offending.text
    assert "breaks it" not in first.text
    colours = {step.value_of_css_property("background-color") for step in (first, offending)}
    assert len(colours) == 2
    assert [each.text.split("\n") for each in find(".blamed")] == [["[0]", "r1 r2"]]
    find(".laws a")[0].click()
    assert "differs in lora" in find(":target")[0].text


@pytest.mark.browser
def test_each_actor_has_a_lane(browser, tmp_path):
    find = show(browser, tmp_path, lease_run())
    lanes = {each.text: each.rect for each in find(".finding:first-of-type th.lane")}
    assert list(lanes) == ["sender", "worker", "no actor"]
    [call] = [each for each in find(".finding:first-of-type code") if each.text == "begin worker"]
    assert 0 <= call.rect["x"] - lanes["worker"]["x"] < lanes["worker"]["width"]


@pytest.mark.browser
def test_concurrent_calls_overlap_in_the_lanes_of_their_processes(browser, tmp_path):
    find = show(browser, tmp_path, race_run())
    lanes = {each.text: each.rect for each in find(".timeline .lane")}
    [commit], [look] = find(".timeline .killed"), find(".timeline .offending")
    assert "begin q" in look.text
    for call, lane in ((commit.rect, lanes["p"]), (look.rect, lanes["q"])):
        assert lane["x"] <= call["x"] <= lane["x"] + lane["width"] - call["width"]
    assert 0 < look.rect["y"] - commit.rect["y"] < commit.rect["height"] - look.rect["height"]


@pytest.mark.browser
@pytest.mark.parametrize("width", [375, 1200])
def test_the_page_loads_nothing_runs_nothing_and_fits(browser, tmp_path, width):
    find = show(browser, tmp_path, lora_run(), lease_run(), race_run(), hostile_run(), width=width)
    assert find("img, script, link") == []
    assert "<img src=x" in find("#subjects")[0].text
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
