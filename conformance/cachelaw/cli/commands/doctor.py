"""`cachelaw doctor`"""

import platform
import subprocess
import sys

import click
from rich.text import Text

from cachelaw.engines import bundled_engines, loads
from cachelaw.errors import EngineError
from cachelaw.reports import terminal
from cachelaw.wire.client import connect
from cachelaw.wire.transport import LOAD_SECONDS

# Each program does a little real work, since an import can succeed where that fails.
_BACK_ENDS = {
    "numpy": "import numpy; numpy.ones(2).sum(); print(numpy.__version__)",
    "lmdb": "import lmdb, tempfile\n"
    "with tempfile.TemporaryDirectory() as folder: lmdb.open(folder).close()\n"
    "print(lmdb.__version__)",
    "torch": "import torch; torch.ones(2).sum(); print(torch.__version__)",
    "cuda": "import torch; torch.ones(2, device='cuda').sum().item(); "
    "print(torch.version.cuda, 'on', torch.cuda.get_device_name())",
}


@click.command()
def doctor() -> None:
    """Show which engines and back ends really load here, and their versions."""
    terminal.say(f"Python {platform.python_version()} at {sys.executable}")
    terminal.say()
    terminal.show_table(("engine", "loads", "details"), list(map(_try_engine, bundled_engines())))
    terminal.say()
    terminal.show_table(("back end", "loads", "details"), list(map(_try_back_end, _BACK_ENDS)))


def _row(name: str, loads: bool, details: str) -> tuple[str | Text, ...]:
    return name, Text("yes", "green") if loads else Text("no", "yellow"), details


def _try_engine(name: str) -> tuple[str | Text, ...]:
    try:
        subjects = []
        for contracts in loads(name):
            with connect(name, contracts) as loaded:
                subjects += loaded
    except EngineError as error:
        return _row(name, False, str(error))
    names: dict[str, list[str]] = {}
    for each in subjects:
        names.setdefault(each.subject.contract.name, []).append(each.name)
    listed = "; ".join(f"{contract} ({', '.join(its)})" for contract, its in names.items())
    return _row(name, True, f"{subjects[0].version}: {listed}")


def _try_back_end(name: str) -> tuple[str | Text, ...]:
    command = [sys.executable, "-c", _BACK_ENDS[name]]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=LOAD_SECONDS)
    except subprocess.TimeoutExpired:
        return _row(name, False, f"no answer in {LOAD_SECONDS:.0f} seconds")
    output = done.stderr if done.returncode else done.stdout
    last_line = output.strip().rpartition("\n")[2]
    return _row(name, not done.returncode, last_line or f"exit status {done.returncode}")
