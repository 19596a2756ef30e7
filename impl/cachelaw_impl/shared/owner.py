"""Standing for owner, and as the owner keeping one evictor process running."""

import logging
import os
import subprocess
import sys
import threading
import time

from cachelaw_impl.shared.locks import OWNER
from cachelaw_impl.shared.membership import Member
from cachelaw_impl.shared.threads import working

log = logging.getLogger("cachelaw.shared")

_POLL_SECONDS = 0.25
_STOP_SECONDS = 5
_LONGEST_RETRY_SECONDS = 30
_PROGRAM = "import sys; from cachelaw_impl.shared.evictor import main; main(sys.argv[1])"


class Candidate:
    """The evictor's standard input is a pipe from its owner, and it ends when that closes.

    So it needs no process ids, which mislead under pid 1 and under a subreaper.
    """

    def __init__(self, member: Member) -> None:
        self.is_owner = False
        self._member = member
        self._evictor: subprocess.Popen[bytes] | None = None
        self._started_at, self._retry_seconds = -float("inf"), 0.0
        self._stopping = threading.Event()
        self._tend()
        self._thread = threading.Thread(target=self._watch, name="cachelaw-owner", daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            with working():
                self._tend()

    def _tend(self) -> None:
        self.is_owner = self.is_owner or self._member.locks.take(OWNER)
        if self._evictor and (status := self._evictor.poll()) is not None:
            log.warning("the evictor of %s ended with status %d", self._member.path, status)
            self._close_pipe()
            self._evictor = None
        waited = time.monotonic() - self._started_at
        if self.is_owner and not self._evictor and waited >= self._retry_seconds:
            # One that keeps dying is started ever less often.
            longer = min(2 * self._retry_seconds, _LONGEST_RETRY_SECONDS)
            self._retry_seconds = longer if waited < 2 * longer else _POLL_SECONDS
            self._started_at = time.monotonic()
            self._start()

    def _start(self) -> None:
        try:
            self._evictor = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(self._member.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the owner to handle.
            )
        except OSError as error:
            log.warning("the evictor of %s cannot be started: %s", self._member.path, error)

    def _close_pipe(self) -> None:
        if self._evictor and self._evictor.stdin:
            self._evictor.stdin.close()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._member.locks.drop(OWNER)
        self._close_pipe()
        if self._evictor:
            try:
                self._evictor.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._evictor.kill()
                self._evictor.wait()

    def abandon(self) -> None:
        """In a forked child, which must not keep the evictor alive, or wait for it."""
        self._close_pipe()
        if self._evictor:
            self._evictor.returncode = 0
