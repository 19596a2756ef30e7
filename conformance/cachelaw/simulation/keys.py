"""`cachelaw simulate keys`"""

from pathlib import Path
from typing import get_args

import click

from cachelaw.errors import InputError
from cachelaw.reports import terminal
from cachelaw.simulation import output
from cachelaw.simulation.columns import Columns, Layout
from cachelaw.simulation.key_traces import Format, read_keys
from cachelaw.simulation.lines import open_trace
from cachelaw.simulation.replay import Replay, Run
from cachelaw.simulation.sizes import Size, size
from cachelaw_impl.policy import POLICIES

# Without hints, which a trace does not have, these two are LRU.
DEFAULT_POLICIES = [name for name in POLICIES if name not in ("priority", "deepest-lru")]


@click.command()
@click.argument("trace", type=click.Path(path_type=Path, allow_dash=True))
@click.option(
    "--policy",
    "policies",
    multiple=True,
    type=click.Choice(list(POLICIES), case_sensitive=False),
    help="May be repeated. The default is every policy that needs no hints, and belady.",
)
@click.option(
    "--capacity",
    "capacities",
    multiple=True,
    required=True,
    type=size,
    metavar="N",
    help="In keys, or in the unit of the sizes: 1000, 50k, 4GiB. May be repeated.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(get_args(Format), case_sensitive=False),
    help="The format of the trace, where its content does not tell.",
)
@click.option("--key-column", metavar="COLUMN", help="Its name, or its number from 1.")
@click.option("--size-column", metavar="COLUMN", help="Its name, its number from 1, or `none`.")
@output.json_option
@output.plot_option
def keys(
    trace: Path,
    policies: tuple[str, ...],
    capacities: tuple[Size, ...],
    form: Format | None,
    key_column: str | None,
    size_column: str | None,
    json_path: Path | None,
    plot_path: Path | None,
) -> None:
    """Replay a trace of keys through eviction policies.

    TRACE holds Mooncake requests, CSV or JSON with a key and an optional size, or one key a line.
    It may be compressed, and `-` is standard input.
    """
    output.check_outputs(trace, json_path, plot_path)
    names = dict.fromkeys([*(policies or DEFAULT_POLICIES), *(["belady"] if plot_path else [])])
    replay = Replay(names, sorted({capacity.amount for capacity in capacities}))
    description = _replay(replay, trace, form, Columns(key_column, size_column), capacities)
    runs, first = replay.runs, replay.runs[0]
    sized = first.accessed_size != first.accesses
    terminal.say(f"{trace}: {first.accesses:,} accesses; {description}", "bold")
    _show(runs, sized)
    if json_path:
        output.write_runs(json_path, runs)
    if plot_path:
        _plot(plot_path, f"{trace.name}, {first.accesses:,} accesses", runs, sized)


def _replay(
    replay: Replay, trace: Path, form: Format | None, columns: Columns, capacities: tuple[Size, ...]
) -> str:
    """Returns how the trace was understood."""
    with open_trace(trace) as file:
        description, batches, layout = read_keys(file, form, columns)
        for capacity in (each.text for each in capacities if each.in_bytes):
            _check_sizes_are_bytes(file.name, layout, capacity)
        with output.progress(f"replaying {file.name} through {len(replay.runs)} caches") as bars:
            reading = bars.add_task(file.name, total=file.total_bytes)
            for batch in batches:
                replay.feed(batch)
                bars.update(reading, completed=file.bytes_read)
            left = replay.offline_accesses
            offline = bars.add_task("belady", total=left, visible=left > 0)
            replay.finish(lambda count: bars.advance(offline, count))
    if not replay.runs[0].accesses:
        raise InputError(f"{file.name} holds no access, read as: {description}")
    return description


def _check_sizes_are_bytes(name: str, layout: Layout | None, capacity: str) -> None:
    doubt = f"--capacity {capacity} is in bytes, but {name}"
    if layout is None or layout.size is None:
        raise InputError(f"{doubt} is read without sizes; give a number of keys, such as 50k")
    if layout.size_unit:
        raise InputError(f"{doubt} has sizes in {layout.size_unit!r}; give a number in that unit")


def _hit_ratio(run: Run) -> float:
    return 1 - run.misses / run.accesses


def _show(runs: list[Run], sized: bool) -> None:
    headers = ["policy", "capacity", "misses", "hit ratio", "by size"][: 4 + sized]
    rows = [
        [
            run.policy,
            f"{run.capacity:,}",
            f"{run.misses:,}",
            f"{_hit_ratio(run):.2%}",
            f"{1 - run.missed_size / run.accessed_size:.2%}",
        ][: len(headers)]
        for run in sorted(runs, key=lambda run: (run.capacity, run.misses))
    ]
    output.show_runs(headers, rows)
    if sized and any(run.policy == "belady" for run in runs):
        terminal.say("With unequal sizes belady is a guide, and another policy can beat it.")


def _plot(path: Path, title: str, runs: list[Run], sized: bool) -> None:
    ceiling = "belady (a guide)" if sized else "belady (ceiling)"
    curves: dict[str, dict[int, float]] = {}
    for run in runs:
        name = ceiling if run.policy == "belady" else run.policy
        curves.setdefault(name, {})[run.capacity] = _hit_ratio(run)
    output.write_plot(path, title, "capacity" if sized else "capacity in keys", curves, ceiling)
