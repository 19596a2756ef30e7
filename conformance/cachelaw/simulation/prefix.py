"""`cachelaw simulate prefix`"""

from itertools import islice
from pathlib import Path

import click

from cachelaw.errors import InputError
from cachelaw.reports import terminal
from cachelaw.simulation import output
from cachelaw.simulation.lines import open_trace
from cachelaw.simulation.pools import Run, replay
from cachelaw.simulation.prompts import read_log
from cachelaw.simulation.workload import empty_workload

MAX_BLOCKS = 2**26
CEILING = "no eviction (ceiling)"


@click.command()
@click.argument("trace", type=click.Path(path_type=Path, allow_dash=True))
@click.option(
    "--blocks",
    "sizes",
    multiple=True,
    required=True,
    type=click.IntRange(1, MAX_BLOCKS),
    metavar="N",
    help="The usable blocks of the pool. May be repeated.",
)
@click.option(
    "--block-size", type=click.IntRange(1, 2**20), default=16, show_default=True, help="In tokens."
)
@click.option(
    "--in-flight",
    type=click.IntRange(1),
    default=16,
    show_default=True,
    help="When this many requests are held, the oldest is released before the next is admitted.",
)
@click.option("--requests", type=click.IntRange(1, 2**62), metavar="N", help="Only the first N.")
@output.json_option
@output.plot_option
def prefix(
    trace: Path,
    sizes: tuple[int, ...],
    block_size: int,
    in_flight: int,
    requests: int | None,
    json_path: Path | None,
    plot_path: Path | None,
) -> None:
    """Replay the prompts of a trace through the prefix cache, for several pool sizes.

    TRACE holds Mooncake JSON lines. It may be gzipped, and `-` is standard input.
    """
    output.check_outputs(trace, json_path, plot_path)
    with empty_workload(block_size) as workload, output.progress(f"replaying {trace}") as bars:
        with open_trace(trace) as file:
            task = bars.add_task(file.name, total=requests or file.total_bytes)
            for count, prompt in enumerate(islice(read_log(file), requests), 1):
                workload.add(prompt)
                bars.update(task, completed=count if requests else file.bytes_read)
        if not (total := workload.prompt_tokens):
            raise InputError(f"{file.name} is empty")
        pools = bars.track(sorted(set(sizes)), description="pools")
        runs = [replay(workload, blocks, in_flight) for blocks in pools]

    summary = f"{runs[0].requests:,} requests, {total:,} prompt tokens"
    terminal.say(f"{trace}: {summary}, blocks of {block_size}, {in_flight} in flight", "bold")
    _show(runs, workload.ceiling)
    if json_path:
        output.write_runs(json_path, runs)
    if plot_path:
        curves = {
            "prefix cache": {run.blocks: run.hit_tokens / total for run in runs},
            CEILING: {run.blocks: workload.ceiling / total for run in runs},
        }
        title, unit = (
            f"{trace.name}, {runs[0].requests:,} requests",
            f"blocks of {block_size} tokens",
        )
        output.write_plot(plot_path, title, unit, curves, CEILING)


def _show(runs: list[Run], most: int) -> None:
    hits = [*((f"{run.blocks:,}", run.hit_tokens) for run in runs), ("unlimited", most)]
    rows = [(blocks, f"{hit:,}", f"{hit / runs[0].prompt_tokens:.2%}") for blocks, hit in hits]
    output.show_runs(("blocks", "hit tokens", "hit ratio"), rows)
    for run in (run for run in runs if run.too_long):
        terminal.say(f"{run.too_long:,} prompts do not fit {run.blocks:,} blocks, and missed.")
