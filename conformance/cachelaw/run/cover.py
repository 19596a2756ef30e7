"""Which of an engine's statements a run reached. Only those inside functions are counted."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cachelaw.wire.meter import Cover


@dataclass(frozen=True)
class FileCoverage:
    file: str
    """From the top package down, as `vllm/v1/core/block_pool.py`."""
    statements: int
    covered: int
    never_entered: dict[int, str]
    """The qualified name of each such function, by its line."""


def read_coverage(cover: Cover) -> list[FileCoverage]:
    """Put together what all the processes saved."""
    import coverage

    measured = coverage.Coverage(cover.data_file, config_file=False)
    measured.set_option("run:disable_warnings", ["no-data-collected"])
    measured.combine()
    files = []
    for path, name in sorted(dict(_sources(cover)).items()):
        try:
            _, statements, _, missing, _ = measured.analysis2(str(path))
        except (coverage.CoverageException, SyntaxError, OSError):
            continue  # Python could not run it either.
        reached, inside, never_entered = {*statements} - {*missing}, set[int](), {}
        for function, line, body in _functions(ast.parse(path.read_bytes())):
            own = set(body).intersection(statements)
            inside |= own
            if own and not own & reached:
                never_entered[line] = function
        if inside:
            files.append(FileCoverage(name, len(inside), len(inside & reached), never_entered))
    return files


def _sources(cover: Cover) -> Iterator[tuple[Path, str]]:
    for package, places in cover.places().items():
        top = Path(*package.split("."))
        for place in map(Path, places):
            if place.is_file():
                yield place, f"{top}.py"
            else:
                yield from ((x, str(top / x.relative_to(place))) for x in place.rglob("*.py"))


def _functions(parent: ast.AST, scope: str = "") -> Iterator[tuple[str, int, range]]:
    """Each function's qualified name, its line, and the lines of its body."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            body = range(node.body[0].lineno, (node.end_lineno or 0) + 1)
            yield scope + node.name, node.lineno, body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _functions(node, f"{scope}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _functions(node, scope)
