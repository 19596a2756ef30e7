"""`cachelaw budget`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from cachelaw.errors import InputError
from cachelaw.formats.files import FORMAT, check_writable, write_text
from cachelaw.reports import terminal
from cachelaw_impl.budget import Allowance, Budget, SchedulerLimits


@click.command()
@click.option("--max-model-len", type=int, required=True, help="The tokens of the longest prompt.")
@click.option("--max-num-seqs", type=int, required=True, help="The most sequences in a batch.")
@click.option("--max-num-batched-tokens", type=int, required=True, help="The most tokens in one.")
@click.option(
    "--modality",
    "modalities",
    type=(str, int, int),
    multiple=True,
    metavar="NAME LIMIT TOKENS",
    help="Its most items in a prompt, and the embeddings of its largest item. May be repeated.",
)
@click.option(
    "--accepts-embeddings",
    multiple=True,
    metavar="NAME",
    help="A modality that needs room for ready-made embeddings even at a limit of 0.",
)
@click.option(
    "--chunked-prefill/--no-chunked-prefill",
    default=True,
    show_default=True,
    help="Whether a prompt may be split across steps.",
)
@click.option(
    "--chunked-mm-input/--no-chunked-mm-input",
    default=True,
    show_default=True,
    help="Whether an item may be.",
)
@click.option("--requested-compute-budget", type=int, help="By default, the tokens of a batch.")
@click.option("--requested-cache-size", type=int, help="By default, the tokens of a batch.")
@click.option(
    "--json",
    "json_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write the budget as JSON.",
)
def budget(
    modalities: tuple[tuple[str, int, int], ...],
    accepts_embeddings: tuple[str, ...],
    json_path: Path | None,
    **settings: Any,
) -> None:
    """Say how many media items fit a prompt and a batch, and which limit binds."""
    names = [name for name, _, _ in modalities]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the modality {repeated[0]!r} is given twice")
    if unknown := [name for name in accepts_embeddings if name not in names]:
        raise InputError(f"--accepts-embeddings names {unknown[0]!r}, which is no --modality")
    limits = {name: limit for name, limit, _ in modalities}
    tokens = {name: count for name, _, count in modalities}
    try:
        scheduler = SchedulerLimits(**settings)
        result = Budget(scheduler, limits, tokens, accepts_embeddings=accepts_embeddings)
    except ValueError as error:
        raise InputError(str(error)) from None
    if json_path:
        check_writable(json_path)
        write_text(json_path, json.dumps(_to_json(result), indent=1) + "\n")
    _show(result)


def _show(result: Budget) -> None:
    scheduler, batch = result.scheduler, result.scheduler.max_num_batched_tokens
    for title, size, request in (
        ("compute budget", result.compute_budget, scheduler.requested_compute_budget),
        ("cache size", result.cache_size, scheduler.requested_cache_size),
    ):
        request = batch if request is None else request
        raised = f", raised from {request:,} to hold the largest item" * (size > request)
        terminal.say(f"{title}: {size:,}{raised}")
    terminal.say(f"encoder budget: {result.encoder_budget:,}")
    if not result.modalities:
        terminal.say("No modality has a positive limit, so nothing is encoded.")
        return
    terminal.say(f"largest modality: {result.largest_modality}")
    terminal.say()
    headers = ("modality", "tokens", "per prompt", "bound by", "per batch", "bound by")
    terminal.show_table(headers, [_row(*pair) for pair in result.modalities.items()])
    for name, allowance in result.modalities.items():
        if allowance.tokens_per_item > scheduler.max_model_len:
            terminal.say(f"The largest {name} item exceeds max_model_len by itself.", "yellow")


def _row(name: str, allowance: Allowance) -> tuple[str, ...]:
    return (
        name,
        f"{allowance.tokens_per_item:,}",
        f"{allowance.items_per_prompt:,}",
        ", ".join(allowance.prompt_bound_by) or "no tokens",
        f"{allowance.items_per_batch:,}",
        ", ".join(allowance.batch_bound_by) or "no tokens",
    )


def _to_json(result: Budget) -> dict[str, Any]:
    totals = ("compute_budget", "cache_size", "encoder_budget", "largest_modality")
    return {
        "format": FORMAT,
        **{name: getattr(result, name) for name in totals},
        "modalities": {name: asdict(row) for name, row in result.modalities.items()},
    }
