import doctest
import re

import pytest

import write_docs
from cachelaw.run.known import load_known
from cachelaw_spec import contracts
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.parametrize("name", contracts())
def test_a_contract_has_a_page_with_its_current_laws(name):
    text = (ROOT / "docs/contracts" / f"{name}.md").read_text()
    assert "<!-- generated: laws -->" in text
    assert text == write_docs.page(contracts()[name]), "run ./dev docs"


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
