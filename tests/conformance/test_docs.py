import doctest
import json
import re
import shutil
import subprocess
import sys

import pytest

import shortest
import write_docs
from cachelaw.formats.known import load_known
from cachelaw_spec import contracts
from support import ROOT, quick_if

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.parametrize("name", contracts())
def test_a_contract_has_a_page_with_its_current_laws(name):
    text = (ROOT / "docs/contracts" / f"{name}.md").read_text()
    assert "<!-- generated: laws -->" in text
    assert text == write_docs.page(contracts()[name]), "run ./dev docs"


LAWS = [law.name for contract in contracts().values() for law in contract.laws]


@pytest.mark.parametrize("law", [quick_if(law != shortest.RACED, law) for law in LAWS])
def test_a_laws_drawn_history_is_what_its_wrong_cache_does(law):
    record = shortest.stored(law.partition(".")[0]).get(law)
    assert record, "run ./dev docs"
    again = shortest.run_again(record)
    assert again, "it no longer breaks the law: run ./dev docs"
    assert shortest.is_same(again, record), "the cache has changed: run ./dev docs"


def test_a_history_that_breaks_nothing_is_replaced_and_the_rest_is_kept(tmp_path, monkeypatch):
    records, law = shortest.stored("policy"), "policy.capacity-holds"
    del records[law]["history"]["steps"][1:]
    assert not shortest.run_again(records[law])
    (tmp_path / "policy.jsonl").write_text("\n".join(map(json.dumps, records.values())))
    monkeypatch.setattr(shortest, "STORE", tmp_path)
    assert shortest.update("policy") == []
    fresh = shortest.stored("policy")
    assert [name for name in records if fresh[name] != records[name]] == [law]
    assert shortest.run_again(fresh[law])


def build_site(root, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


@pytest.mark.thorough
def test_the_site_builds_with_every_page_and_needs_no_other_host(tmp_path):
    done = build_site(ROOT, tmp_path)
    assert done.returncode == 0, done.stderr
    index = json.loads((tmp_path / "search" / "search_index.json").read_text())
    searched = {entry["location"].partition("#")[0] for entry in index["docs"]}
    pages = {str(page.relative_to(ROOT / "docs").with_suffix(".html")) for page in PAGES[1:]}
    assert searched == pages
    assert pages <= set(re.findall(r'href="([^"#]+)', (tmp_path / "index.html").read_text()))
    for page in tmp_path.rglob("*.html"):
        assert not re.findall(r'<(?!a )\w+ [^>]*(?:src|href)="(?:\w+:)?//', page.read_text()), page


def test_the_site_shows_linked_sources_and_refuses_broken_links(tmp_path):
    for folder in ("scripts", "docs/new", "examples"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("mkdocs.yml", "scripts/write_site.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "examples/a.py").write_text('"""\n```\n<script>[a](b)"""\n')
    (tmp_path / "docs/index.md").write_text("# Home\n\n[All](../examples)\n")
    (tmp_path / "docs/new/page.md").write_text("# New\n\n[Back](../index.md#home)\n")
    done = build_site(tmp_path, "site")
    assert done.returncode == 0, done.stderr
    home = (tmp_path / "site/index.html").read_text()
    assert 'href="source/examples.page.html"' in home
    assert 'href="new/page.html"' in home
    assert "&lt;script&gt;[a](b)" in (tmp_path / "site/source/examples/a.py.page.html").read_text()

    (tmp_path / "docs/index.md").write_text("# Start\n\n[Gone](../examples/b.py)\n")
    done = build_site(tmp_path, "site")
    assert done.returncode
    assert "examples/b.py" in done.stderr
    assert "#home" in done.stderr


@pytest.mark.parametrize("page", [p for p in PAGES if ">>>" in p.read_text()], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testfile(str(page), module_relative=False)
    assert attempted
    assert not failed


@each_page
def test_links_and_law_names_exist(page):
    text = page.read_text()
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", text):
        titles = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.M)
        anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
        assert anchor in anchors, target
    laws = {law.name for contract in contracts().values() for law in contract.laws}
    named = re.findall(rf"(?<![\w./])(?:{'|'.join(contracts())})\.[a-z]+(?:-[a-z]+)+", text)
    assert set(named) <= laws


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_documented_files_load(tmp_path):
    history = tmp_path / "known-histories" / "lora.json"
    history.parent.mkdir()
    history.write_text(block("reference/formats.md", "json"))
    (tmp_path / "known.toml").write_text(block("reference/commands.md", "toml"))
    [deviation] = load_known(tmp_path / "known.toml")
    assert len(deviation.history.steps) == 2
