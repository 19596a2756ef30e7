"""One search of one subject, which all the tests of its laws share."""

import fcntl
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from cachelaw.errors import InputError
from cachelaw.formats.files import write_bytes
from cachelaw.run import parcel
from cachelaw.run.results import SubjectRun
from cachelaw.run.saving import save_histories
from cachelaw_oracle.search.generator import Effort


@dataclass
class Search:
    test: str
    subject_number: int
    seed: int
    effort: Effort
    check: Callable[[], SubjectRun]
    replay_arguments: list[str]
    _result: SubjectRun | str | None = None

    @property
    def name(self) -> str:
        """The same on every worker."""
        test = hashlib.sha256(self.test.encode()).hexdigest()[:8]
        return f"{test}-{self.subject_number}-{self.seed}"

    def run(self, request: pytest.FixtureRequest) -> SubjectRun | str:
        """The run, or why there is none. The first test to ask takes it to the merged report."""
        if self._result is None:
            try:
                packed = self._once_on_this_host(request)
            except InputError as error:
                self._result = str(error)
                return self._result
            self._result = parcel.unpack(packed)
            folder = Path(request.config.option.cachelaw_save)
            save_histories(self._result, folder, self.replay_arguments)
            vars(request.node)["cachelaw_result"] = {
                "key": [self.test, self.subject_number, self.seed],
                "effort": self.effort,
                "run": packed.decode(),
                "replay": self.replay_arguments,
            }
        return self._result

    def _once_on_this_host(self, request: pytest.FixtureRequest) -> bytes:
        """`pytest -n` deals a subject's laws to several workers, which have a folder in common."""
        local = getattr(request.config, "workerinput", None) and request.config.option.basetemp
        if not local or not Path(local).name.startswith("popen-"):
            return parcel.pack(self.check())
        path = Path(local).parent / f"cachelaw-{self.name}.json"
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                write_bytes(path, parcel.pack(self.check()))
            return path.read_bytes()
