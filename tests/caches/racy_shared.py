"""Shared caches that are right in one process, and each go wrong in one way among several.

`OnFile` is the toy cache with its state in a file. It is replaced whole under a lock, so that a
reader needs none, and the death of a writer frees it.
"""

import fcntl
import os
import pickle
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from wrong_shared import EvictsAllItMay, EvictsBelowTheThreshold, Toy

from cachelaw import Adapter
from cachelaw_spec.shared import Crash, Outcome, Traits


class OnFile:
    toy = Toy

    def __init__(self, config, directory=None):
        self.scratch = None if directory else tempfile.TemporaryDirectory()
        self.path = Path(directory or self.scratch.name, "state")
        self.transactions = {}
        if not self.path.exists():
            self.save(self.toy(config))

    def load(self):
        toy = self.toy.__new__(self.toy)
        vars(toy).update(pickle.loads(self.path.read_bytes()), open=self.transactions)
        return toy

    def save(self, toy):
        self.path.with_suffix(".new").write_bytes(pickle.dumps({**vars(toy), "open": None}))
        self.path.with_suffix(".new").replace(self.path)

    @contextmanager
    def locked(self):
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            toy = self.load()
            yield toy
            self.save(toy)

    def own(self, op):
        """Among several processes, an actor goes by its process's id."""
        return (
            op if self.scratch or not hasattr(op, "actor") else replace(op, actor=f"{os.getpid()}")
        )

    def looking(self, op):
        return getattr(self.load(), type(op).__name__.lower())(self.own(op))

    def writing(self, op):
        with self.locked() as toy:
            return getattr(toy, type(op).__name__.lower())(self.own(op))

    begin = lookup = read = touch = offer = abort = stall = looking
    commit = release = reset = crash = tick = writing

    def evict(self, op):
        with self.locked() as toy:
            self.bury(toy)
            return toy.evict(op)

    def bury(self, toy):
        for holder in {lease[0] for lease in toy.leases}:
            if isinstance(holder, str) and holder.isdigit() and not Path("/proc", holder).exists():
                toy.crash(Crash(holder))

    def close(self):
        if self.scratch:
            self.scratch.cleanup()


class MakesOtherChoices(OnFile):
    """Right, with no profile to predict it."""

    toy = EvictsAllItMay


class ChecksOutsideTheLock(OnFile):
    """It asks whether a key is stored before it takes the lock, and writes if it was not."""

    def commit(self, op):
        op, stored = self.own(op), self.load().items
        with self.locked() as toy:
            for item in self.transactions[op.actor][2]:
                rival = toy.items.get(item.reference) if item.reference not in stored else None
                if rival and item.generation == toy.generation:
                    toy.items[item.reference] = item
            return toy.commit(op)


class CommitsInTwoTransactions(OnFile):
    """The first entry of the queue in one, and the rest in another."""

    def commit(self, op):
        op, answers = self.own(op), []
        _, _, queue = self.transactions.pop(op.actor)
        for part in (queue[:1], queue[1:]):
            with self.locked() as toy:
                toy.named = {item.reference for item in queue}
                answers += [toy.decide(op, item) for item in part]
        return toy.outcome(answers=tuple(answers))


class EvictsFromAStaleSnapshot(OnFile):
    """It chooses its victims without the lock, and deletes them under it."""

    def evict(self, op):
        plan = self.load()
        self.bury(plan)
        victims = set(plan.items) - {item.reference for item in plan.evict(op).items}
        with self.locked() as toy:
            self.bury(toy)
            toy.leases = [lease for lease in toy.leases if not toy.is_overdue(lease[0])]
            for reference in victims.intersection(toy.items):
                toy.remove(reference)
            return toy.collect()


class GivesUpWhenBusy(OnFile):
    """Safe, but less eager: its evictor spares every item if a commit holds the lock."""

    def evict(self, op):
        with self.path.with_suffix(".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                fcntl.flock(lock, fcntl.LOCK_EX)
                toy = self.load()
                self.bury(toy)
                toy.leases = [lease for lease in toy.leases if not toy.is_overdue(lease[0])]
                toy.collect()
                self.save(toy)
                return Outcome()
        return super().evict(op)


class LockFile:
    """A lock that outlives a killed holder."""

    def __init__(self, path, patient):
        self.path, self.patient = path, patient

    def __enter__(self):
        while True:
            try:
                return self.path.touch(exist_ok=False)
            except FileExistsError:
                if not self.patient:
                    raise
                time.sleep(0.01)

    def __exit__(self, *_exception):
        self.path.unlink()


class RaisesAfterADeath(OnFile):
    patient = False

    @contextmanager
    def locked(self):
        with super().locked() as toy, LockFile(self.path.with_suffix(".busy"), self.patient):
            yield toy


class HangsAfterADeath(RaisesAfterADeath):
    patient = True


class IsWrongAloneToo(OnFile):
    toy = EvictsBelowTheThreshold


RACY = (ChecksOutsideTheLock, CommitsInTwoTransactions, EvictsFromAStaleSnapshot)
RIGHT = (OnFile, MakesOtherChoices)
OTHERS = (GivesUpWhenBusy, RaisesAfterADeath, HangsAfterADeath, IsWrongAloneToo)
ADAPTERS = [
    Adapter("shared", cache, subject=cache.__name__, traits=Traits(processes=True))
    for cache in (*RACY, *RIGHT, *OTHERS)
]
