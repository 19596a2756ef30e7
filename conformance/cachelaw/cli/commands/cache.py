"""`cachelaw cache`"""

import dataclasses
import faulthandler
import json
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cachelaw.errors import InputError
from cachelaw.formats import files
from cachelaw.reports import terminal

if TYPE_CHECKING:
    from cachelaw_impl.shared import SharedCache, Statistics

_directory = click.argument("directory", type=click.Path(path_type=Path))


@click.group()
def cache() -> None:
    """Look into a shared cache, check it or reset it, while it is in use or not."""


@cache.command()
@_directory
@click.option("--json", "json_file", type=click.Path(path_type=Path), help="Also write JSON here.")
def stats(directory: Path, json_file: Path | None) -> None:
    """Show how full the cache in DIRECTORY is, and who holds its snapshots and write lock."""
    its_files = [path for path in directory.glob("*") if path.suffix != ".json"]
    files.check_outputs({"--json": json_file}, {"the cache's file": its_files})
    stopped = _name_the_stopped(directory)
    with _opened(directory) as opened:
        statistics, settings = opened.statistics(), opened.settings
    for name, text in _describe(statistics).items():
        terminal.say(f"{name:<12}{text}")
    if json_file:
        figures = dataclasses.asdict(statistics) | {"settings": dataclasses.asdict(settings)}
        report = {"format": files.FORMAT, **figures, "stopped_pids": stopped}
        files.write_text(json_file, json.dumps(report) + "\n")


@cache.command()
@_directory
@click.pass_context
def verify(context: click.Context, directory: Path) -> None:
    """Check the items, chunks, order, leases and totals. Exit status 1 means damage."""
    _name_the_stopped(directory)
    # In a child, because LMDB ends the process when it meets certain kinds of damaged page.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), faulthandler.disable) as child:
        try:
            problems, items = child.submit(_examine, directory).result()
        except BrokenExecutor:
            problems, items = ["reading the data file crashed LMDB; remove the directory"], 0
    if not problems:
        terminal.say(f"intact: {items:,} live items", "green")
        return
    for problem in problems:
        terminal.say(f"damaged: {problem}", "red")
    context.exit(1)


@cache.command()
@_directory
def reset(directory: Path) -> None:
    """Start a new generation. Leased items stay readable until they are released."""
    _name_the_stopped(directory)
    with _opened(directory) as opened:
        generation = opened.reset()
        terminal.say(f"generation {generation}: {opened.statistics().items:,} leased items remain")


def _examine(directory: Path) -> tuple[list[str], int]:
    """The problems, and if there are none the count of live items."""
    try:
        with _opened(directory) as opened:
            problems = opened.verify()
            return problems, 0 if problems else opened.statistics().items
    except _DamagedCacheError as error:
        return [str(error)], 0


def _name_the_stopped(directory: Path) -> list[int]:
    """Before joining, since this command may have to wait for one of them too."""
    from cachelaw_impl.shared import stopped_users

    if pids := stopped_users(directory):
        terminal.say(f"{'stopped':<12}pids {', '.join(map(str, pids))}", "red")
    return pids


class _DamagedCacheError(InputError):
    pass


@contextmanager
def _opened(directory: Path) -> Iterator["SharedCache"]:
    # Here, so that other commands do not wait for numpy and LMDB to load.
    from cachelaw_impl.shared import DamagedError, SharedCache, SharedCacheError

    try:
        with SharedCache.visit(directory) as opened:
            yield opened
    except DamagedError as error:
        raise _DamagedCacheError(f"the cache in {directory} cannot be used: {error}") from None
    except SharedCacheError as error:
        raise InputError(str(error)) from None


def _describe(s: "Statistics") -> dict[str, str]:
    def mib(length: int) -> str:
        return f"{length / 2**20:,.1f} MiB"

    share = s.live_bytes / s.capacity_bytes
    pids = ", ".join(map(str, dict.fromkeys(s.snapshot_pids)))
    lines = {
        "generation": f"{s.generation:,}",
        "live": f"{s.items:,} items, {mib(s.live_bytes)} of {mib(s.capacity_bytes)} ({share:.0%})",
        "leased": f"{mib(s.leased_bytes)} in {s.leases:,} leases",
        "garbage": mib(s.garbage_bytes),
        "file": f"{mib(s.used_file_bytes)} used of {mib(s.file_bytes)}",
        "kept": f"{s.admitted:,} admitted, {s.reused:,} reused",
        "evicted": f"{s.evicted_by_evictor:,} by the evictor, {s.evicted_by_commits:,} by commits",
        "evictor": "running" if s.evictor_running else "not running",
        "snapshots": f"{len(s.snapshot_pids):,}" + (pids and f", oldest first in pids {pids}"),
        "write lock": f"pid {s.writer_pid} for {s.writer_seconds:,.3f} s"
        if s.writer_pid
        else "free",
    }
    if s.damaged:
        lines["damaged"] = "items travel inline until all users have left, and then it is discarded"
    if s.starved:
        lines["starved"] = "commits answer inline until the oldest snapshot closes"
    return lines
