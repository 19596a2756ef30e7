"""Running the shipped vectors on an adapter, and counting the wrong caches that they catch."""

import importlib
import json
from dataclasses import fields, replace

from cachelaw.formats import codec
from cachelaw.vectors import CASES, shipped
from cachelaw_oracle.core.checker import begin
from cachelaw_spec.keys import Keyed
from cachelaw_spec.universal import Failure
from caches import hybrid_prefix, spoilt_prefix, toy, toy_hybrid, wrong_prefix
from support import subject_of


def cases_of(contract, profile):
    """Each case as it is written, and as a history of its operations."""
    written = json.loads((CASES / contract.name / f"{profile}.json").read_text())["cases"]
    return zip(written, shipped(contract, profile), strict=True)


def differs(answer, expected):
    given = json.loads(json.dumps(codec.encode(answer)))
    optional = {field.name for field in fields(answer) if field.metadata.get("optional")}
    return any(
        given[name] != value
        for name, value in expected.items()
        if given[name] is not None or name not in optional
    )


def run_case(subject, case, history):
    """Whether an answer differed from the case's, and whether a law was broken by then."""
    checker, differed, names = begin(subject, history.config), False, {}
    for written, step in zip(case["steps"], history.steps, strict=True):
        if differed or checker.why_invalid(step.operation):
            break
        answer = subject.driver.step(step.operation)
        checker.observe(step.operation, answer)
        if isinstance(answer, Keyed):  # As the summary of that contract's profile says to.
            answer = Keyed(names.setdefault(answer.key, f"k{len(names) + 1}"))
        if getattr(answer, "plan", None):  # No choice of a scheduler's, and no profile lists them.
            answer = replace(answer, plan=replace(answer.plan, free=()))
        differed = isinstance(answer, Failure) or differs(answer, written["observation"])
    return differed, bool(checker.findings)


def is_caught(adapter):
    """A different answer counts only if it is wrong, and not just another cache's free choice."""
    subject = subject_of(adapter)
    profiles = [adapter.profile] if adapter.profile else subject.contract.profiles
    try:
        return any(
            all(run_case(subject, case, history))
            for profile in profiles
            for case, history in cases_of(subject.contract, profile)
            if all(getattr(adapter.traits, need) for need in case["needs"])
            and not subject.contract.why_invalid(
                subject.contract.start(history.config, adapter.traits), history.operations[0]
            )
        )
    finally:
        getattr(subject.driver.cache, "close", lambda: None)()


def wrong_adapters(contract):
    if contract == "prefix":
        plain = map(toy.adapter_for, wrong_prefix.WRONG)
        return [*plain, *map(toy_hybrid.adapter_for, hybrid_prefix.WRONG), *spoilt_prefix.SPOILT]
    names = (contract, "tiers") if contract == "scheduler" else (contract,)
    modules = [importlib.import_module(f"caches.wrong_{name}") for name in names]
    return [module.adapter_for(kind) for module in modules for kind in module.WRONG]
