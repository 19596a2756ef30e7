"""The prover: a theorem's code along every path, with its integers unknown.

It runs the spec's own functions, so there is no second model. Importing it needs `cachelaw[prove]`.
"""

from typing import Any

from cachelaw_oracle.prove.symbolic import Path, unbranched_extremes
from cachelaw_oracle.prove.theorem import Counterexample, Proof, Theorem
from cachelaw_spec import Law, Violation

MAX_PATHS = 20_000


def prove(theorem: Theorem, max_paths: int = MAX_PATHS) -> Proof:
    """Explore every path. A theorem that proves nothing stops once all its claims are refuted."""
    proof, pending = Proof(theorem), [Path()]
    while pending:
        if proof.paths == max_paths:
            proof.gaps.add(f"there are more than {max_paths:,} paths")
            break
        path = pending.pop()
        _follow(proof, path)
        pending += map(Path, path.others)
        if not theorem.proves and not proof.problems:
            break
    return proof


def _follow(proof: Proof, path: Path) -> None:
    theorem = proof.theorem
    proof.paths += 1
    try:
        with unbranched_extremes():
            evidence = list(theorem.check(theorem.case(path)))
    except Exception as error:
        proof.gaps.add(f"a path raised {type(error).__name__}: {error}")
        return
    if path.undecided:
        proof.gaps.add("the solver could not decide a branch")
    broken = {item.law for item in evidence if isinstance(item, Violation)}
    proof.exercised.update(broken.union(item for item in evidence if isinstance(item, Law)))
    if broken - proof.counterexamples.keys():
        _confirm(proof, path.example())
    if broken - proof.counterexamples.keys():
        proof.gaps.add("a path breaks a claim, but no counterexample was confirmed")


class _Values(dict[str, Any]):
    integer = boolean = dict[str, Any].__getitem__


def _confirm(proof: Proof, values: dict[str, Any] | None) -> None:
    if values is not None:
        case = proof.theorem.case(_Values(values))
        for item in proof.theorem.check(case):
            if isinstance(item, Violation):
                proof.counterexamples.setdefault(item.law, Counterexample(case, item))
