"""Hooks for MkDocs, which let docs/ be plain files that link to the rest of the repository.

The navigation lists whatever pages there are. A folder, or a file outside docs/, that a page links
to becomes a page under source/, and the link is turned to it.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

FIRST = (
    *("guides", "contracts", "library", "engines", "reference"),
    *("adapters.md", "ci.md", "prefix.md", "prefix-hybrid.md", "scheduler.md", "scoreboard.md"),
)
"""These lead their folder, in this order. The rest follows by name."""
MOST_SOURCE_BYTES = 100_000
_CODE_OR_LINK = re.compile(r"^ *(`{3,}).*?^ *\1$|\]\((?![a-z]+:)([^)#\s]+)", re.M | re.S)


def on_config(config: MkDocsConfig) -> None:
    config.nav = _navigation(Path(config.docs_dir), Path(config.docs_dir))


def _navigation(folder: Path, docs: Path) -> list[Any]:
    def place(path: Path) -> tuple[int, str]:
        order = ("index.md", *FIRST, path.name)
        return order.index(path.name), path.stem + ("/" if path.is_dir() else "")

    entries: list[Any] = []
    for path in sorted(folder.iterdir(), key=place):
        if path.suffix == ".md":
            entries.append(path.relative_to(docs).as_posix())
        elif path.is_dir() and (pages := _navigation(path, docs)):
            entries.append({path.name.capitalize(): pages})
    return entries


def on_files(files: Files, config: MkDocsConfig) -> None:
    docs = Path(config.docs_dir).resolve()

    def address(path: Path) -> str:
        """The name of a path's page. One for a source is made when it is first asked for."""
        if path.is_relative_to(docs) and path.is_file():
            return path.relative_to(docs).as_posix()
        name = path.relative_to(docs.parent).as_posix()
        uri = f"source/{name}.page.md".replace("/.", "/dot-")  # MkDocs hides dot files.
        if files.get_file_from_path(uri) is None:
            files.append(page := File.generated(config, uri, content=""))
            folder = path if path.is_dir() else path.parent
            text = relink("".join(_source_page(path, name)), folder, uri)
            page.content_string = f"---\nsearch: {{exclude: true}}\n---\n{text}"
        return uri

    def relink(text: str, folder: Path, uri: str) -> str:
        def turn(match: re.Match[str]) -> str:
            target = (folder / (match[2] or "")).resolve()
            if not match[2] or not target.exists() or not target.is_relative_to(docs.parent):
                return match[0]  # Code, or a broken link, which MkDocs reports.
            return "](" + os.path.relpath(address(target), Path(uri).parent)

        return _CODE_OR_LINK.sub(turn, text)

    for file in files.documentation_pages():
        text = re.sub(r"^<!-- (generated.*|end) -->$", "", file.content_string, flags=re.M)
        file.content_string = relink(text, (docs / file.src_uri).parent, file.src_uri)


def _source_page(path: Path, name: str) -> Iterator[str]:
    if path.suffix == ".md":
        yield path.read_text()
        return
    yield f"# `{name}`\n\n"
    if path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.name.startswith((".", "__pycache__")):
                yield f"- [`{child.name}`]({child.name})\n"
    elif path.stat().st_size > MOST_SOURCE_BYTES or b"\0" in path.read_bytes():
        yield f"This file of {path.stat().st_size:,} bytes is in the repository, and not shown.\n"
    else:
        text = path.read_text().rstrip()
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
        yield f"{fence}{path.suffix[1:] or 'text'}\n{text}\n{fence}\n"
