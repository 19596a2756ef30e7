"""The proofs of `cachelaw verify`: running them, and their part of its output."""

import importlib.util
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from cachelaw.formats import codec
from cachelaw.formats.notation import show_fields
from cachelaw.reports import terminal
from cachelaw_oracle.prove.theorem import Proof, Theorem
from cachelaw_spec import Contract, Law

NO_SOLVER = "z3 is not installed: pip install 'cachelaw[prove]'"
Proofs = Sequence[tuple[Contract, Proof]]


def attempt(theorems: Sequence[tuple[Contract, Theorem]]) -> Proofs:
    """Without the solver, every claim is unproved."""
    if not theorems or importlib.util.find_spec("z3") is None:
        return [(contract, Proof(theorem, gaps={NO_SOLVER})) for contract, theorem in theorems]
    from cachelaw_oracle.prove.prover import prove

    proofs = []
    for contract, theorem in theorems:
        with Console(stderr=True).status(Text(f"proving {contract.name}, {theorem.name}")):
            proofs.append((contract, prove(theorem)))
    return proofs


def show(proofs: Proofs) -> None:
    headers = ("contract", "theorem", "paths", "claims", "verdict", "for all integers, with")
    terminal.show_table(headers, [_row(contract, proof) for contract, proof in proofs])
    terminal.say()
    for _, proof in proofs:
        _explain(proof)


def _row(contract: Contract, proof: Proof) -> tuple[str, ...]:
    statuses = [proof.status(law) for law in proof.theorem.claims]
    counts = ", ".join(f"{statuses.count(each)} {each}" for each in sorted(set(statuses)))
    theorem = proof.theorem
    return contract.name, theorem.name, f"{proof.paths:,}", counts, proof.verdict, theorem.bounds


def _explain(proof: Proof) -> None:
    for law, (case, violation) in proof.counterexamples.items():
        if law in proof.theorem.refutes:
            terminal.say(f"FALSE, as expected: {law.claim}", "yellow")
        else:
            terminal.show_violation(violation)
        terminal.say(f"  with {show_fields(case)}")
        terminal.show_difference(violation)
        terminal.say()
    if proof.verdict != "unknown":
        for problem in proof.problems:
            terminal.say(f"{proof.theorem.name}: {problem}", "bold red")
    for gap in sorted(proof.gaps) if proof.problems else ():
        terminal.say(f"{proof.theorem.name}: unproved, since {gap}", "yellow")


def to_json(proofs: Proofs) -> list[dict[str, Any]]:
    return [
        {
            "contract": contract.name,
            "theorem": proof.theorem.name,
            "bounds": proof.theorem.bounds,
            "paths": proof.paths,
            "verdict": proof.verdict,
            "gaps": sorted(proof.gaps),
            "claims": {law.name: _claim_to_json(proof, law) for law in proof.theorem.claims},
        }
        for contract, proof in proofs
    ]


def _claim_to_json(proof: Proof, law: Law) -> dict[str, Any]:
    found = proof.counterexamples.get(law)
    return {
        "claim": law.claim,
        "status": proof.status(law),
        "expected": "refuted" if law in proof.theorem.refutes else "proved",
        "counterexample": codec.encode(found.case) if found else None,
    }
