"""What every test of a real engine gets."""

import os
import re
import subprocess

import pytest

from support import ROOT

RELEASE = re.compile(r"\d+\.\d+\.\d+[\w.]*")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A case is `long` if a parameter of it is a release that CI does not build."""
    built = set(RELEASE.findall((ROOT / ".ci" / "run").read_text()))
    for item in items:
        if item.get_closest_marker("engine") and hasattr(item, "callspec"):
            words = {each for each in item.callspec.params.values() if isinstance(each, str)}
            if any(map(RELEASE.fullmatch, words - built)):
                item.add_marker(pytest.mark.long)


@pytest.fixture(scope="session")
def mock_driver(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "libnvidia-ml.so.1"
    source = ROOT / "tests" / "engines" / "mock_nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library.parent


@pytest.fixture(autouse=True)
def driver_on_the_library_path(request, monkeypatch):
    """As on the machines of the engines' developers, which have NVIDIA's driver."""
    if request.node.get_closest_marker("engine"):
        folders = [str(request.getfixturevalue("mock_driver")), os.environ.get("LD_LIBRARY_PATH")]
        monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(filter(None, folders)))
