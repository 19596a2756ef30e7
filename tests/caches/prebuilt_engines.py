"""Engines with the trait `prebuilt`, which note each build in a file of the working directory."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

from cachelaw import Adapter
from cachelaw_spec.contract import operation_name
from cachelaw_spec.engine import CONTRACT

PROFILE = CONTRACT.profiles["unbounded"]


class Slow:
    def __init__(self, config):
        self.state = PROFILE.start(config)
        with Path("builds").open("a") as log:
            print(os.getpid(), config, file=log)

    def call(self, operation):
        self.state, outcome = PROFILE.step(self.state, operation)
        return outcome


for kind in CONTRACT.operations:
    setattr(Slow, operation_name(kind), Slow.call)


class Renews(Slow):
    def renew(self):
        self.state = PROFILE.start(self.state.config)


class Crashes(Slow):
    def abort(self, operation):
        os.kill(os.getpid(), signal.SIGSEGV)


class Hangs(Slow):
    def abort(self, operation):
        Path("hung").write_text(str(os.getpid()))
        time.sleep(600)


ADAPTERS = [
    Adapter("engine", kind, subject=kind.__name__, traits=replace(PROFILE.traits, prebuilt=True))
    for kind in (Slow, Renews, Crashes, Hangs)
]
