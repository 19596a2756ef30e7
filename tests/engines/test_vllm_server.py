"""The shared cache in a real `vllm serve`, and the entry point that puts it there."""

import os
import subprocess
import sys
import tomllib

import pytest

from support import ROOT, program

TWO_FRONT_ENDS = "--api-server-count 2"
WORKERS_READ = "--mm-processor-cache-type shm"
LAYOUTS = [
    ("0.36.0", f"{TWO_FRONT_ENDS} {WORKERS_READ}", []),
    ("0.35.0", f"{TWO_FRONT_ENDS} --spawn", pytest.mark.long),
    ("0.36.0", f"{TWO_FRONT_ENDS} --data-parallel-size 2", pytest.mark.long),
    ("0.36.0", f"{TWO_FRONT_ENDS} --tensor-parallel-size 2 {WORKERS_READ}", pytest.mark.long),
]


def python(command, *arguments, **variables):
    environment = {**os.environ, "CACHELAW_MEDIA_CACHE": "", **variables}
    return subprocess.run(
        [*command, *arguments], env=environment, capture_output=True, text=True, timeout=1800
    )


@pytest.mark.engine
@pytest.mark.parametrize(("release", "flags"), [pytest.param(*x, marks=m) for *x, m in LAYOUTS])
def test_a_server_answers_exactly(release, flags):
    script = ROOT / "tests" / "engines" / "media_server_checks.py"
    done = python(program("vllm", release, "python"), script, *flags.split())
    assert done.returncode == 0, done.stdout + done.stderr


def test_unset_the_only_plug_in_imports_nothing():
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    [target] = [x for name in groups if name.startswith("vllm") for x in groups[name].values()]
    code = (
        "import os, pkgutil, sys; before = {*sys.modules}; "
        f"pkgutil.resolve_name({target!r})(); print(*sorted({{*sys.modules}} - before))"
    )
    printed = python([sys.executable], "-c", code).stdout
    assert printed.split() == ["cachelaw_impl", "cachelaw_impl.vllm_plugin"]


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("", "vllm.renderers.base:processor_cache_from_config(vllm_config)"),
        (
            "def processor_cache_from_config(model): ...",
            ":processor_cache_from_config(vllm_config)",
        ),
        ("def processor_cache_from_config(vllm_config): ...", "BaseRenderer._process_multimodal"),
    ],
)
def test_a_release_whose_hook_has_moved_is_refused_by_name(tmp_path, source, named):
    (tmp_path / "vllm" / "renderers").mkdir(parents=True)
    (tmp_path / "vllm" / "__init__.py").write_text("__version__ = '9.9.9'")
    (tmp_path / "vllm" / "renderers" / "base.py").write_text(source)
    code = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); "
        "from cachelaw_impl.vllm_plugin import install; install()"
    )
    done = python([sys.executable], "-c", code, CACHELAW_MEDIA_CACHE=str(tmp_path / "cache"))
    last = done.stderr.splitlines()[-1]
    assert "CACHELAW_MEDIA_CACHE is set, but cachelaw cannot serve vLLM 9.9.9" in last
    assert named in last
    assert not (tmp_path / "cache").exists()


@pytest.mark.engine
@pytest.mark.long
def test_stock_vllm_does_not_start_with_its_ring_and_data_parallel(tmp_path):
    flags = f"--api-server-count 1 --data-parallel-size 2 {WORKERS_READ}".split()
    code = (
        "import pathlib; from cachelaw.engines.vllm.whole.server import serving\n"
        f"with serving(pathlib.Path({str(tmp_path)!r}), {flags}, {{}}): pass"
    )
    done = python(program("vllm", "0.36.0", "python"), "-c", code)
    assert "FileNotFoundError: [Errno 2] No such file or directory: '/vllm_mm_" in done.stderr
