"""Our prefix cache beside that of another checkout, in CPU time and in one run.

python benchmarks/prefix_before.py TRACE CHECKOUT
"""

import gc
import importlib
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import click
from prefix_work import (
    Ours,
    OursBatched,
    OursHybrid,
    decoding,
    first_prompts,
    full,
    replay,
    row,
    show,
    timed,
    tokens,
)


def package_of(checkout):
    others = {name: module for name, module in sys.modules.items() if "cachelaw_impl" not in name}
    with (
        patch.dict(sys.modules, others, clear=True),
        patch.object(sys, "path", [str(checkout / "impl"), *sys.path]),
    ):
        package = importlib.import_module("cachelaw_impl.prefix")
    if not Path(package.__file__).is_relative_to(checkout):
        raise click.UsageError(f"{checkout} has no impl/cachelaw_impl")
    return package


def rows(prompts, other):
    traced, first = (partial(replay, prompts=each) for each in (prompts, prompts[:500]))
    short = partial(replay, prompts=list(tokens(5000, 64)))
    for title, engine, work, count, unit in (
        ("Trace, 262,143 blocks", Ours, traced, len(prompts), "request"),
        ("48 in and 2,000 out, a call a token", Ours, decoding(256, 48, 2000), 512_000, "token"),
        ("The same, batched", OursBatched, decoding(256, 48, 2000), 512_000, "token"),
        ("2,000 in and 48 out", Ours, decoding(256, 2000, 48), 256, "request"),
        ("64-token prompts", Ours, short, 5000, "request"),
        ("Hybrid: the trace's first 500", OursHybrid, first, 500, "request"),
        ("Hybrid: 48 in and 2,000 out", OursHybrid, decoding(64, 48, 2000), 128_000, "token"),
        ("Hybrid: 2,000 in and 48 out", OursHybrid, decoding(128, 2000, 48), 128, "request"),
    ):
        theirs = other.HybridCache if engine is OursHybrid else other.PrefixCache
        pair = (engine, partial(engine, new_cache=theirs))
        is_trace = work in (traced, first)
        pools = (partial(e, 262_143) if is_trace else partial(full, e, 40_000) for e in pair)
        yield row(title, *timed(work, *pools, repeats=7), count, unit)


@click.command()
@click.argument("trace", type=click.Path(exists=True, path_type=Path))
@click.argument("checkout", type=click.Path(exists=True, resolve_path=True, path_type=Path))
def main(trace, checkout):
    """TRACE is Mooncake's conversation trace, and CHECKOUT a directory with another commit."""
    prompts, other = first_prompts(trace, 3000), package_of(checkout)
    gc.collect()
    gc.freeze()
    show(("Work", "This checkout", "The other", "Ratio"), rows(prompts, other))


if __name__ == "__main__":
    main()
