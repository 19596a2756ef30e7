"""Real engines are tested as on their developers' machines, which have NVIDIA's driver."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def mock_driver(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "libnvidia-ml.so.1"
    source = Path(__file__).with_name("mock_nvml.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library.parent


@pytest.fixture(autouse=True)
def driver_on_the_library_path(request, monkeypatch):
    if request.node.get_closest_marker("engine"):
        folders = [str(request.getfixturevalue("mock_driver")), os.environ.get("LD_LIBRARY_PATH")]
        monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(filter(None, folders)))
