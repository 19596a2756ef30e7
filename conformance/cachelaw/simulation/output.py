"""What a simulation shows: progress, a table, JSON and a plot."""

import importlib.util
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from cachelaw.errors import InputError
from cachelaw.formats import files
from cachelaw.formats.files import FORMAT, write_bytes, write_text
from cachelaw.reports import terminal
from cachelaw.simulation.sizes import show_bytes

PLOT_FORMATS = ("png", "svg", "pdf")
Curve = Mapping[int, float]
"""Hit ratios by capacity."""

_FILE = click.Path(path_type=Path)
json_option = click.option(
    "--json", "json_path", type=_FILE, metavar="FILE", help="Write the runs as JSON."
)
plot_option = click.option(
    "--plot",
    "plot_path",
    type=_FILE,
    metavar="FILE",
    help="Draw hit ratio against capacity, under its ceiling, as PNG, SVG or PDF.",
)


def check_outputs(
    trace: Path, json_path: Path | None, plot_path: Path | None, **inputs: Iterable[Path]
) -> None:
    """Refuse before a long run what would fail after it, or would overwrite an input."""
    inputs["trace"] = [Path("/dev/stdin") if str(trace) == "-" else trace]
    named = {f"the {what}": paths for what, paths in inputs.items()}
    files.check_outputs({"--json": json_path, "--plot": plot_path}, named)
    if plot_path and plot_path.suffix[1:].lower() not in PLOT_FORMATS:
        raise InputError(f"the name of a plot ends in .png, .svg or .pdf, unlike {plot_path}")
    if plot_path and importlib.util.find_spec("matplotlib") is None:
        raise InputError("--plot needs matplotlib: pip install 'cachelaw[plot]'")


@contextmanager
def progress(title: str) -> Iterator[Progress]:
    """Bars on a terminal, and one line in a log."""
    console = Console(stderr=True)
    if not console.is_terminal:
        terminal.say(title, stderr=True)
    text = TextColumn("{task.description}", markup=False)
    columns = (text, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bars:
        yield bars


def show_runs(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A table whose columns after the first hold numbers."""
    widths = [0, *(max(map(len, column)) for column in [*zip(headers, *rows, strict=True)][1:])]
    top, *body = (tuple(map(str.rjust, row, widths)) for row in (headers, *rows))
    terminal.show_table(top, list(body))


def write_runs(path: Path, runs: Iterable[Any], **more: Any) -> None:
    """Each run is a dataclass."""
    report = {"format": FORMAT, "runs": [asdict(run) for run in runs], **more}
    write_text(path, json.dumps(report, indent=1) + "\n")


def write_plot(
    path: Path,
    title: str,
    x_label: str,
    curves: Mapping[str, Curve],
    ceiling: str,
    in_bytes: bool = False,
) -> None:
    """One line for each curve, the best first in the legend. The one named `ceiling` is dashed."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, PercentFormatter

    figure = Figure(figsize=(8, 4.8), dpi=150, layout="constrained")
    axes = figure.subplots()
    for index, name in sorted(enumerate(curves), key=lambda pair: -sum(curves[pair[1]].values())):
        style: dict[str, Any] = {"color": f"C{index}", "marker": "osD^vP*Xph<>"[index % 12]}
        if name == ceiling:
            style = {"color": "black", "linestyle": "--", "marker": "_", "markersize": 12}
        axes.plot(*zip(*sorted(curves[name].items()), strict=True), label=name, alpha=0.85, **style)
    capacities = sorted(curves[ceiling])
    if capacities[-1] >= 8 * capacities[0]:
        axes.set_xscale("log")
    axes.set_xticks(capacities[:: -(-len(capacities) // (8 if in_bytes else 10))])
    axes.minorticks_off()
    short = EngFormatter(sep="")
    axes.xaxis.set_major_formatter(lambda value, _place: short(float(f"{value:.3g}")))
    if in_bytes:
        axes.xaxis.set_major_formatter(lambda value, _place: show_bytes(value))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=x_label, ylabel="hit ratio", ylim=(0, None))
    axes.set_title(title.encode(errors="replace").decode(), parse_math=False)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower())
    write_bytes(path, image.getvalue())
