"""Measuring which statements a worker runs, although no worker ends of its own accord."""

import glob
import importlib.util
import os
import signal
import time
from pathlib import Path

import msgspec

SAVE_AND_DIE = signal.SIGUSR2


class Cover(msgspec.Struct, frozen=True):
    """What to measure, and the folder in which each process leaves its data."""

    packages: tuple[str, ...]
    folder: str

    @property
    def data_file(self) -> str:
        return str(Path(self.folder, "lines"))

    def locate(self) -> None:
        """Note where the packages are. Only a process that has loaded the engine can tell."""
        found = {name: places for name in self.packages if (places := _places(name))}
        Path(self.folder, "places").write_bytes(msgspec.json.encode(self.places() | found))

    def places(self) -> dict[str, list[str]]:
        """The folders of each package that has been located, or the file of a plain module."""
        path = Path(self.folder, "places")
        return dict(msgspec.json.decode(path.read_bytes())) if path.exists() else {}


def _places(package: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return []
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    return [
        os.path.realpath(each) for each in places if each.endswith(".py") or Path(each).is_dir()
    ]


class Meter:
    """Measures this process from now on."""

    def __init__(self, cover: Cover) -> None:
        import coverage

        places = [glob.escape(place) for each in cover.places().values() for place in each]
        self._coverage = coverage.Coverage(
            cover.data_file,
            data_suffix=True,
            config_file=False,
            include=[*places, *(f"{place}/*" for place in places)],
        )
        self._coverage.set_option("run:disable_warnings", ["no-data-collected", "already-imported"])
        self._began, self._saving_seconds = time.monotonic(), 0.0
        self._coverage.start()

    def forget(self) -> None:
        self._coverage.get_data().erase()

    def save(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [SAVE_AND_DIE])
        self._coverage.save()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [SAVE_AND_DIE])

    def save_if_affordable(self) -> None:
        """In case of a crash: after each call at first, and then for a twentieth of the time."""
        now = time.monotonic()
        if self._saving_seconds < 0.1 + (now - self._began) / 20:
            self.save()
            self._saving_seconds += time.monotonic() - now

    def save_and_die(self, *_signal: object) -> None:
        """The engine gets no chance to tidy up, just as if it had been killed."""
        try:
            self.save()
        finally:
            os.kill(os.getpid(), signal.SIGKILL)

    def stop(self) -> None:
        self._coverage.stop()
        self.save()
