"""Running the shipped vectors on an adapter, and counting the wrong caches that they catch."""

import importlib
import json

from cachelaw.histories import decode_history
from cachelaw_oracle.checker import begin
from cachelaw_spec.keys import Keyed
from support import ROOT, subject_of

VECTORS = ROOT / "conformance" / "vectors"


def cases_in(path):
    """Each case as it is written, and as a history."""
    data = json.loads(path.read_text())
    for case in data["cases"]:
        yield case, decode_history({"contract": data["contract"], **case})


def run_case(subject, case, history):
    """Whether an answer differed from the case's, and whether a law was broken by then."""
    checker, differed, names = begin(subject, history.config), False, {}
    for written, step in zip(case["steps"], history.steps, strict=True):
        if differed or checker.objection(step.operation):
            break
        answer = subject.driver.step(step.operation)
        checker.observe(step.operation, answer)
        if isinstance(answer, Keyed):  # As the summary of that contract's profile says to.
            answer = Keyed(names.setdefault(answer.key, f"k{len(names) + 1}"))
        optional = getattr(answer, "__dataclass_fields__", {})
        differed = type(answer) is not type(step.observation) or any(
            getattr(answer, name) != getattr(step.observation, name)
            for name in written["observation"]
            if getattr(answer, name) is not None or not optional[name].metadata.get("optional")
        )
    return differed, bool(checker.findings)


def is_caught(adapter):
    """A different answer counts only if it is wrong, and not just another cache's free choice."""
    subject = subject_of(adapter)
    paths = sorted((VECTORS / adapter.contract).glob(f"{adapter.profile or '*'}.json"))
    try:
        return any(
            all(run_case(subject, case, history))
            for path in paths
            for case, history in cases_in(path)
            if all(getattr(adapter.traits, need) for need in case["needs"])
        )
    finally:
        getattr(subject.driver.cache, "close", lambda: None)()


def wrong_adapters(contract):
    module = importlib.import_module(f"caches.wrong_{contract}")
    adapter_for = getattr(module, "adapter_for", None)
    adapter_for = adapter_for or importlib.import_module("caches.toy").adapter_for
    return {cache: adapter_for(cache) for cache in module.WRONG}
