"""The report as a file. Each module here is a format, and exports `render`."""

import importlib
from collections.abc import Mapping
from pathlib import Path

from cachelaw.formats.files import write_text
from cachelaw.run.results import Report


def write_reports(report: Report, paths: Mapping[str, Path | None]) -> None:
    for name, path in paths.items():
        if path:
            write_text(path, importlib.import_module(f"{__name__}.{name}").render(report))
