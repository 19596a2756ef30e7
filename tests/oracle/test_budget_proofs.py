"""The prover says "proved" only of what it has shown for all integers."""

import operator
import subprocess
import sys
from dataclasses import replace

import pytest

from cachelaw_oracle.contracts.budget.theorems import THEOREMS
from cachelaw_oracle.prove import symbolic
from cachelaw_oracle.prove.prover import prove
from cachelaw_oracle.prove.theorem import Theorem
from cachelaw_spec import Law, Violation
from cachelaw_spec.budget import (
    Build,
    Modality,
    Placeholder,
    Settings,
    allowances,
    formula,
    profiles,
)

CLAIM = Law("claim", "safety", "It holds.", premise="any")
BY_NAME = {theorem.name: theorem for theorem in THEOREMS}


def theorem_that(holds, premise=lambda a, b: True):
    def check(case):
        if premise(*case):
            yield CLAIM if holds(*case) else Violation(CLAIM, "false", "", "")

    def case(unknowns):
        return unknowns.integer("a"), unknowns.integer("b")

    return Theorem(name="test", bounds="", case=case, check=check, proves=(CLAIM,))


def test_a_claim_that_fails_for_one_huge_value_is_refuted():
    proof = prove(theorem_that(lambda a, b: max(a, b) != 10**30 or min([a, b]) != -7))
    assert proof.verdict == "fail"
    assert sorted(proof.counterexamples[CLAIM].case) == [-7, 10**30]


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "floordiv", "lt", "le", "eq", "ne", "gt", "ge"]
)
def test_arithmetic_is_pythons_on_either_side(name):
    function = getattr(operator, name)
    for x, y in [(7, 2), (-7, 2), (7, -2), (-7, -2), (2, 2)]:
        theorem = theorem_that(
            lambda a, b, x=x, y=y: function(a, y) == function(x, y) == function(x, b),
            premise=lambda a, b, x=x, y=y: (a, b) == (x, y),
        )
        assert prove(theorem).status(CLAIM) == "proved"


@pytest.mark.parametrize(
    ("theorem", "gap"),
    [
        (theorem_that(lambda a, b: a // b * 0 == 0), "ZeroDivisionError"),
        (theorem_that(lambda a, b: a <= a * 1.0), "met a float"),
        (theorem_that(lambda a, b: a in {a, b}), "unhashable"),
        (theorem_that(lambda a, b: all(a != n or a >= 0 for n in range(9))), "more than 5 paths"),
        (theorem_that(lambda a, b: isinstance(a, int)), "no counterexample was confirmed"),
    ],
)
def test_what_is_not_confirmed_is_unproved(theorem, gap):
    proof = prove(theorem, max_paths=5)
    assert (proof.status(CLAIM), proof.verdict) == ("unproved", "unknown")
    assert gap in " ".join(proof.gaps)


def test_a_solver_that_gives_up_proves_nothing(monkeypatch):
    theorem = theorem_that(lambda a, b: a // b * b <= a, premise=lambda a, b: b > 0)
    assert prove(theorem).status(CLAIM) == "proved"
    monkeypatch.setattr(symbolic, "SOLVER_STEPS", 1)
    assert prove(theorem).verdict == "unknown"


def test_a_claim_whose_premise_never_arises_is_unproved():
    proof = prove(theorem_that(lambda a, b: True, premise=lambda a, b: a < b < a))
    assert (proof.status(CLAIM), proof.verdict) == ("unproved", "fail")


def test_it_is_the_specs_own_function_that_is_proved(monkeypatch):
    right = formula._allowance

    def wrong(settings, encoder, modality, tokens):
        return right(settings, encoder + 1 if tokens == 123_456 else encoder, modality, tokens)

    monkeypatch.setattr(formula, "_allowance", wrong)
    theorem = replace(BY_NAME["one-modality"], proves=(), refutes=(allowances.BATCH_FITS_ENCODER,))
    case, violation = prove(theorem).counterexamples[allowances.BATCH_FITS_ENCODER]
    assert formula.token_counts(case)[0][1] == 123_456
    assert "tokens_per_item=123456" in violation.observed


@pytest.mark.parametrize(
    ("module", "part", "wrong", "sequences"),
    [
        (formula, "prompts_per_batch", lambda settings, tokens: 1, 4),
        (formula, "requests", lambda settings: (9, 9), 4),
        (formula, "token_counts", lambda build: [(build.modalities[0], 3)], 4),
        (profiles, "can_be_scheduled", lambda settings: True, 9),
    ],
)
def test_a_slip_in_a_part_of_the_formula_breaks_a_law(monkeypatch, module, part, wrong, sequences):
    image = Modality("image", placeholders=(Placeholder(2, gaps=1),))
    build = Build(Settings(8, sequences, 8), (image,), measured=True)
    check = BY_NAME["one-modality"].check
    assert {type(item) for item in check(build)} == {Law}
    monkeypatch.setattr(getattr(module, part), "__code__", wrong.__code__)  # For every importer.
    assert Violation in {type(item) for item in check(build)}


@pytest.mark.long
@pytest.mark.parametrize("name", ["two-modalities", "three-modalities"])
def test_the_laws_hold_for_more_modalities(name):
    assert prove(BY_NAME[name]).verdict == "pass"


def test_checking_does_not_import_the_solver():
    modules = "cachelaw.cli.commands.check, cachelaw.cli.proofs, "
    modules += "cachelaw_oracle.contracts.budget.theorems"
    code = f"import sys, {modules}; sys.exit('z3' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
