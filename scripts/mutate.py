"""Mutation testing: change one thing in spec/ or oracle/, and see whether a test notices.

The mutants are cosmic-ray's. There are tens of thousands, so this takes a seeded sample, and gives
each only the quick tests that are about its file. It works in a copy of the checkout.
"""

import difflib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import click
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.plugins import get_operator, operator_names

from cachelaw_spec import contracts

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ("spec", "oracle", "impl", "conformance")
SECONDS = 200
"""A mutant whose tests take longer is taken to hang, and so to be noticed."""
TESTS_OF_MODULE = {
    "explorer scope retrace": "verify",
    "linearizer race racing crowd": "races",
    "prover symbolic theorem theorems false_claims": "budget_proofs",
    "faults soak payloads": "shared_faults shared_kills",
}
TESTS_OF_THE_REST = "shrink replay known policy_laws check supervision"

Run = tuple[str, ...]
"""The arguments of one run of pytest."""


class Mutant(NamedTuple):
    path: Path
    operator: str
    occurrence: int
    line: int


def mutants_of(path: Path) -> Iterator[Mutant]:
    nodes = list(ast_nodes(get_ast(path.read_text())))
    for name in operator_names():
        if not (kind := get_operator(name)).arguments():
            operator = kind()
            places = [
                (node, start) for node in nodes for start, _ in operator.mutation_positions(node)
            ]
            for occurrence, (node, (line, _)) in enumerate(places):
                if not is_declaration(node):
                    yield Mutant(path.relative_to(ROOT), name, occurrence, line)


def is_declaration(node: Any) -> bool:
    """Annotations and the arguments of decorators are mypy's to check."""
    while parent := node.parent:
        before = node.get_previous_sibling()
        annotates = parent.type in ("annassign", "tfpdef") and before == ":"
        if annotates or before == "->" or parent.type == "decorator":
            return True
        node = parent
    return False


def runs_for(path: Path) -> list[Run]:
    """The quickest first, since a mutant's tests end at the first failure."""
    for modules, names in TESTS_OF_MODULE.items():
        if path.stem in modules.split():
            return [files(*names.split())]
    if (name := path.parent.name) not in contracts():
        return [files(*TESTS_OF_THE_REST.split())]
    [shipped] = files("shipped")
    vectors = f"{shipped}::test_each_profile_has_vectors_with_the_specs_answers[{name}]"
    own = files(*(name + kind for kind in ("", "_judge", "_radix", "_hybrid", "_laws", "_scopes")))
    return [(*files("spec", "verify"), "-k", name), (vectors, *own)]


def files(*names: str) -> Run:
    return tuple(str(p.relative_to(ROOT)) for n in names for p in ROOT.glob(f"tests/*/test_{n}.py"))


def passes(copy: Path, run: Run) -> bool:
    imports = os.pathsep.join(str(copy / package) for package in PACKAGES)
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", "--exitfirst", "--tb=no", *run],
        cwd=copy,
        env={**os.environ, "PYTHONPATH": imports},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as tests:
        try:
            return tests.wait(SECONDS) == 0
        except subprocess.TimeoutExpired:
            return False
        finally:
            with suppress(ProcessLookupError):  # A mutant can leave its workers spinning.
                os.killpg(tests.pid, signal.SIGKILL)


def survives(copy: Path, mutant: Mutant) -> bool:
    path = copy / mutant.path
    before = path.read_text()
    after = mutate_code(before, get_operator(mutant.operator)(), mutant.occurrence)
    rewrite(path, after)
    survived = all(passes(copy, run) for run in runs_for(mutant.path))
    rewrite(path, before)
    click.echo(f"{'SURVIVED' if survived else 'killed  '} {mutant.path}:{mutant.line}")
    for line in difflib.ndiff(before.splitlines(), after.splitlines()) if survived else ():
        if line[0] in "+-":
            click.echo(f"    {line}")
    return survived


def rewrite(path: Path, text: str) -> None:
    path.write_text(text)
    for compiled in path.parent.glob(f"__pycache__/{path.stem}.*"):  # Its stamp has whole seconds.
        compiled.unlink()


@click.command()
@click.argument("folders", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--count", type=click.IntRange(1), default=100, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(folders: tuple[Path, ...], count: int, seed: int) -> None:
    """Try a sample of the mutants of FOLDERS or files, by default spec and oracle."""
    roots = [folder.resolve() for folder in folders] or [ROOT / "spec", ROOT / "oracle"]
    paths = [path for root in roots for path in sorted(root.rglob("*.py")) or [root]]
    lines: dict[tuple[Path, int], list[Mutant]] = {}
    for mutant in (mutant for path in paths for mutant in mutants_of(path)):
        lines.setdefault((mutant.path, mutant.line), []).append(mutant)
    random = Random(seed)  # By line, since one `+` has eleven mutants and one `and` has one.
    chosen = list(map(random.choice, random.sample(list(lines.values()), min(count, len(lines)))))
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(ROOT, f"{scratch}/copy", ignore=shutil.ignore_patterns(".*")))
        for run in {run for mutant in chosen for run in runs_for(mutant.path)}:
            if not passes(copy, run):
                raise click.ClickException(f"pytest {' '.join(run)} fails with nothing changed")
        killed = sum(not survives(copy, mutant) for mutant in chosen)
    click.echo(f"Killed {killed} of {len(chosen)} mutants, drawn from {len(lines):,} lines")


if __name__ == "__main__":
    main()
