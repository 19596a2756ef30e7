"""Build a CPU environment for releases of an engine.

An engine's releases share one virtual environment with its requirements and this checkout of
cachelaw. Each release adds the files of its wheel that a CPU needs, and `bin/python` and
`bin/cachelaw`, which put those first on the path. The release `latest` is the newest on
the package index, and `.engines/ENGINE-latest` is a link to it.

Only the modules that get imported are compiled, and their bytecode is kept in `.engines/bytecode`.
"""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from fnmatch import fnmatch
from pathlib import Path

import click
from packaging.version import InvalidVersion, Version

ROOT = Path(__file__).resolve().parent.parent
RECIPES = ROOT / "scripts" / "engines"
ENGINES = sorted(path.stem for path in RECIPES.glob("*.txt") if "-no-deps" not in path.name)
WANTED = ("*.py", "*.json", "*/METADATA", "lmcache/lmcache_native.*", "sglang/*")


def pip(python: Path | str, *arguments: str | Path) -> bytes:
    command = [python, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        raise click.ClickException(f"`pip {shlex.join(map(str, arguments))}` failed")
    return done.stdout


def resolve(engine: str, release: str) -> str:
    """The release's number, in its normal form."""
    if release == "latest":
        trial = ("--dry-run", "--ignore-installed", "--no-deps", "--only-binary=:all:")
        report = json.loads(pip(sys.executable, "install", *trial, "--report", "-", engine))
        release = report["install"][0]["metadata"]["version"]
    try:
        return str(Version(release))
    except InvalidVersion as error:
        raise click.UsageError(f"{error}; a release looks like 0.36.0, or is `latest`") from None


def build_shared(engine: str, folder: Path) -> None:
    recipe, bare = RECIPES / f"{engine}.txt", RECIPES / f"{engine}-no-deps.txt"
    sources = [path for path in (recipe, bare, ROOT / "pyproject.toml") if path.exists()]
    inputs = "".join(path.read_text() for path in sources)
    stamp, python = folder / "built-from.txt", folder / "bin" / "python"
    if stamp.exists() and stamp.read_text() == inputs:
        return
    click.echo(f"Installing the requirements of {engine} into {folder}", err=True)
    venv.create(folder, with_pip=True, symlinks=True)
    pip(python, "install", "--no-compile", "--requirement", recipe, "--editable", ROOT)
    if bare.exists():
        pip(python, "install", "--no-compile", "--no-deps", "--requirement", bare)
    stamp.write_text(inputs)


def unpack(engine: str, release: str, target: Path) -> None:
    click.echo(f"Fetching {engine} {release}", err=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        wanted = f"{engine}=={release}"
        pip(sys.executable, "download", "--no-deps", "--only-binary=:all:", "-d", scratch, wanted)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            names = [n for n in wheel.namelist() if any(fnmatch(n, each) for each in WANTED)]
            wheel.extractall(Path(scratch, "site"), names)
        shutil.move(Path(scratch, "site"), target)


def write_launchers(folder: Path, shared: Path) -> None:
    (folder / "bin").mkdir(exist_ok=True)
    for name in ("python", "cachelaw"):
        site, program = shlex.quote(str(folder / "site")), shlex.quote(str(shared / "bin" / name))
        launcher = folder / "bin" / name
        launcher.write_text(
            "#!/bin/sh\n"
            f'export PYTHONPATH={site}"${{PYTHONPATH:+:$PYTHONPATH}}"\n'
            "export VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 LMCACHE_TRACK_USAGE=false\n"
            f"export TORCH_EXTENSIONS_DIR={shlex.quote(str(folder / 'extensions'))}\n"
            f"export PYTHONPYCACHEPREFIX={shlex.quote(str(folder.with_name('bytecode')))}\n"
            "unset PYTHONDONTWRITEBYTECODE\n"
            'export CACHELAW_PROGRAM="$0"\n'
            f'exec {program} "$@"\n'
        )
        launcher.chmod(0o755)


@click.command()
@click.argument("engine", type=click.Choice(ENGINES))
@click.argument("releases", nargs=-1, required=True)
def main(engine: str, releases: tuple[str, ...]) -> None:
    """Build .engines/ENGINE-RELEASE for each release or `latest`, unless it is there."""
    numbers = {release: resolve(engine, release) for release in releases}
    shared = (ROOT / ".engines").resolve() / f"{engine}-shared"
    for release in numbers.values():
        if not (site := shared.with_name(f"{engine}-{release}") / "site").exists():
            unpack(engine, release, site)
    build_shared(engine, shared)
    for asked, release in numbers.items():
        folder = shared.with_name(f"{engine}-{release}")
        write_launchers(folder, shared)
        if asked == "latest":
            link = shared.with_name(f"{engine}-latest")
            link.unlink(missing_ok=True)
            link.symlink_to(folder.name)
            click.echo(f"Linked .engines/{link.name} to {folder.name}")
        click.echo(f"Ready: .engines/{folder.name}/bin has cachelaw and python")


if __name__ == "__main__":
    main(prog_name="./dev engine")
