"""KV connectors that are given by their class, behind vLLM's real scheduler."""

import pytest

from support import ROOT, check, program

pytestmark = pytest.mark.engine
WRONG = {
    "KeysOnTokensAlone": "scheduler.load-brings-the-prefix",
    "StoresBeforeTheForwardPass": "scheduler.load-brings-the-prefix",
    "NeverReportsALoad": "scheduler.requests-finish",
    "NeverEndsADelayedFree": "scheduler.requests-finish",
    "KeepsItsFilesOverAReset": "scheduler.hit-is-computed",
}


def test_the_guides_connector_passes_by_its_class_alone(tmp_path):
    named = f"{ROOT / 'examples' / 'file_connector.py'}:FileConnector"
    done = check(named, cwd=tmp_path, program=program("vllm", "0.36.0"))
    assert done.returncode == 0
    assert done.results["scheduler.load-brings-the-prefix"]["verdict"] == "pass"


@pytest.mark.long
def test_each_wrong_connector_is_caught_by_its_law(tmp_path):
    named = f"{ROOT / 'tests' / 'caches' / 'wrong_connectors.py'}:ADAPTERS"
    done = check(named, cwd=tmp_path, program=program("vllm", "0.36.0"))
    results = done.report["results"]
    assert set(WRONG.items()) <= {
        (r["subject"], r["law"]) for r in results if r["verdict"] == "fail"
    }
