"""`cachelaw simulate prefix`"""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import click
from rich.progress import Progress

from cachelaw.errors import InputError
from cachelaw.reports import terminal
from cachelaw.simulation import output
from cachelaw.simulation.lines import open_trace
from cachelaw.simulation.models import KV_DTYPES, Model, load_model, model_file
from cachelaw.simulation.pools import MAX_BLOCKS, POLICIES, SHARES, Pools, Run, Smallest
from cachelaw.simulation.prompts import Log
from cachelaw.simulation.sizes import Size, count_up_to, show_bytes, size
from cachelaw.simulation.workload import Workload, empty_workload

CEILING = "no eviction (ceiling)"


class _Scale(NamedTuple):
    """Between blocks and bytes, where there is a model."""

    block_size: int
    model: Model | None

    @property
    def block_bytes(self) -> int:
        return self.block_size * self.model.bytes_per_token if self.model else 0

    def blocks(self, pool: Size) -> int:
        if pool.in_bytes and not self.model:
            raise InputError(f"{pool.text} is in bytes; give --model, to know those of a token")
        blocks = pool.amount // self.block_bytes if pool.in_bytes else pool.amount
        if not blocks:
            raise InputError(f"{pool.text} is less than a block of {show_bytes(self.block_bytes)}")
        if blocks > MAX_BLOCKS:
            raise InputError(f"{pool.text} is {blocks:,} blocks, and the limit is {MAX_BLOCKS:,}")
        return blocks

    def show(self, blocks: int) -> str:
        memory = f" ({show_bytes(blocks * self.block_bytes)})" if self.model else ""
        return f"{blocks:,} blocks{memory}"


@click.command()
@click.argument("trace", type=click.Path(path_type=Path, allow_dash=True))
@click.option(
    "--policy",
    "policies",
    multiple=True,
    default=["lru"],
    type=click.Choice(POLICIES, case_sensitive=False),
    help="May be repeated. The default is lru. adaptive learns, and belady is the best possible.",
)
@click.option(
    "--blocks", "sizes", multiple=True, type=size, help="A pool's usable blocks. May be repeated."
)
@click.option(
    "--memory", multiple=True, type=size, help="A pool's bytes, such as 40GiB. May be repeated."
)
@click.option("--host-blocks", type=size, help="A second tier: blocks, or bytes such as 200GiB.")
@click.option(
    "--model", "model_name", metavar="CONFIG", help="A config.json, its folder, or a hub name."
)
@click.option(
    "--kv-dtype",
    type=click.Choice(list(KV_DTYPES), case_sensitive=False),
    help="The default is the config's.",
)
@click.option(
    "--tokenizer",
    metavar="NAME",
    help="For text: a tokenizer.json, its folder, or a hub name. The default is the model's.",
)
@click.option(
    "--tokens-per-id",
    type=count_up_to(2**24),
    help="What one of `hash_ids` stands for. The default is worked out from the lengths.",
)
@click.option(
    "--block-size", type=count_up_to(2**20), default=16, show_default=True, help="In tokens."
)
@click.option(
    "--in-flight",
    type=count_up_to(2**62),
    default=16,
    show_default=True,
    help="When this many requests are held, the oldest is released before the next is admitted.",
)
@click.option("--requests", type=count_up_to(2**62), metavar="N", help="Only the first N.")
@output.json_option
@output.plot_option
def prefix(
    trace: Path,
    policies: tuple[str, ...],
    sizes: tuple[Size, ...],
    memory: tuple[Size, ...],
    host_blocks: Size | None,
    model_name: str | None,
    kv_dtype: str | None,
    tokenizer: str | None,
    tokens_per_id: int | None,
    block_size: int,
    in_flight: int,
    requests: int | None,
    json_path: Path | None,
    plot_path: Path | None,
) -> None:
    """Replay a log of requests through the prefix cache, for several policies and pool sizes.

    With no size given, it sweeps, and finds the smallest pools that hit 90% and 99% of what a pool
    that never evicts would.

    TRACE holds JSON lines or one array: Mooncake or Bailian requests, token ids, OpenAI requests or
    ShareGPT conversations. It may be compressed, and `-` is standard input.
    """
    if kv_dtype and not model_name:
        raise InputError("--kv-dtype needs --model")
    config = model_file(model_name, "config.json") if model_name else None
    if model_name and not tokenizer:
        beside = (
            Path(model_name).with_name("tokenizer.json") if Path(model_name).is_file() else None
        )
        tokenizer = str(beside or model_name)
    tokenizers = [Path(tokenizer), Path(tokenizer, "tokenizer.json")] if tokenizer else []
    configs = [config] if config else []
    output.check_outputs(trace, json_path, plot_path, tokenizer=tokenizers, config=configs)
    scale = _Scale(block_size, load_model(config, kv_dtype) if config else None)
    in_bytes = (each._replace(in_bytes=True) for each in memory)
    asked = sorted({scale.blocks(each) for each in (*sizes, *in_bytes)})
    host = scale.blocks(host_blocks) if host_blocks else 0
    names = list(dict.fromkeys(policies))

    with empty_workload(block_size) as workload, output.progress(f"replaying {trace}") as bars:
        notes = _read(trace, tokenizer, tokens_per_id, requests, workload, bars)
        task = bars.add_task("", total=None)

        def announce(run: Run) -> None:
            bars.update(task, description=f"{run.policy}, {scale.show(run.blocks)}")

        pools = Pools(workload, in_flight, host, announce)
        chosen = asked or list(pools.sweep(names))
        runs = [pools.run(policy, blocks) for policy in names for blocks in chosen]
        shares = SHARES if workload.ceiling and not asked else ()
        smallest = [pools.smallest(policy, share, chosen) for policy in names for share in shares]

    summary = f"{workload.requests:,} requests, {workload.prompt_tokens:,} prompt tokens"
    terminal.say(f"{trace}: {summary}, blocks of {block_size}, {in_flight} in flight", "bold")
    notes += [f"{model_name}: {scale.model.description}"] if scale.model else []
    notes += [f"The host tier has {scale.show(host)}."] if host else []
    for note in notes:
        terminal.say(note)
    _show(runs, smallest, workload.ceiling, scale)
    if json_path:
        output.write_runs(
            json_path,
            runs,
            block_size=block_size,
            bytes_per_token=scale.model and scale.model.bytes_per_token,
            ceiling_hit_tokens=workload.ceiling,
            smallest=[each._asdict() for each in smallest],
        )
    if plot_path:
        _plot(plot_path, f"{trace.name}, {workload.requests:,} requests", runs, workload, scale)


def _read(
    trace: Path,
    tokenizer: str | None,
    tokens_per_id: int | None,
    requests: int | None,
    workload: Workload,
    bars: Progress,
) -> list[str]:
    """Fill the workload, and say how the trace was understood."""
    with open_trace(trace) as file:
        log = Log(file, tokenizer, tokens_per_id)
        task = bars.add_task(file.name, total=requests or file.total_bytes)
        for prompt in islice(log, requests):
            workload.add(prompt)
            bars.update(task, completed=workload.requests if requests else file.bytes_read)
    if not workload.requests:
        raise InputError(f"{file.name} is empty")
    return log.notes


def _show(runs: list[Run], smallest: Sequence[Smallest], ceiling: int, scale: _Scale) -> None:
    total, tiered = runs[0].prompt_tokens, runs[0].host_blocks > 0

    def row(policy: str, blocks: int | None, hit: int, on_host: int | None) -> dict[str, str]:
        cells = {"policy": policy, "blocks": f"{blocks:,}" if blocks else "unlimited"}
        if scale.model:
            cells["memory"] = show_bytes(blocks * scale.block_bytes) if blocks else ""
        cells |= {"hit tokens": f"{hit:,}", "hit ratio": f"{hit / total:.2%}"}
        if tiered:
            cells["on device"] = "" if on_host is None else f"{(hit - on_host) / total:.2%}"
            cells["on host"] = "" if on_host is None else f"{on_host / total:.2%}"
        return cells

    by_size = sorted(runs, key=lambda run: run.blocks)
    rows = [row(run.policy, run.blocks, run.hit_tokens, run.host_hit_tokens) for run in by_size]
    rows.append(row("ceiling", None, ceiling, None))
    output.show_runs(list(rows[0]), [list(each.values()) for each in rows])
    for blocks, count in {run.blocks: run.too_long for run in runs if run.too_long}.items():
        terminal.say(f"{count:,} prompts do not fit {blocks:,} blocks, and missed.")
    if not ceiling:
        terminal.say("No prompt shares a whole block with an earlier one, so no pool would hit.")
    for policy, share, enough in smallest:
        pool = scale.show(enough) if enough else f"more than {scale.show(MAX_BLOCKS)}"
        terminal.say(f"{policy} reaches {share:.0%} of the ceiling with {pool}.")


def _plot(path: Path, title: str, runs: list[Run], workload: Workload, scale: _Scale) -> None:
    curves: dict[str, dict[int, float]] = {}
    for run in runs:
        pool = run.blocks * (scale.block_bytes or 1)
        curves.setdefault(run.policy, {})[pool] = run.hit_tokens / run.prompt_tokens
        curves.setdefault(CEILING, {})[pool] = workload.ceiling / run.prompt_tokens
    unit = "KV memory" if scale.model else f"blocks of {scale.block_size} tokens"
    unit += f", beside a host tier of {scale.show(host)}" if (host := runs[0].host_blocks) else ""
    output.write_plot(path, title, unit, curves, CEILING, in_bytes=scale.model is not None)
