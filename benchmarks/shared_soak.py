"""Senders, receivers and evictors use one shared cache while they are killed and stopped.

It fails at a wrong read, a lost lease, an error, a crash, a hang, damage, growing memory, or space
that does not come back. The seed fixes what each process does, but not how they interleave.
"""

import argparse
import itertools
import logging
import mmap
import signal
import sys
import time
from collections import deque
from contextlib import suppress
from functools import partial
from random import Random

import numpy as np
import psutil

from cachelaw_impl.shared import (
    Inline,
    MissingError,
    Reference,
    Settings,
    SharedCache,
    SharedCacheError,
    space,
)
from cachelaw_impl.shared.arena import Arena
from cachelaw_impl.shared.control import WRITER
from cachelaw_impl.shared.datafile import require_sound_pages
from cachelaw_oracle.concurrency.faults import until
from cachelaw_oracle.concurrency.payloads import Payloads
from cachelaw_oracle.concurrency.soak import Crew, Fault, soak

MIB = 2**20
SENDERS, RECEIVERS, EVICTOR = range(5), range(5, 8), 8
SPARED = SENDERS[0], RECEIVERS[0]
"""Never killed, so that a leak has the whole run to show."""
CANDIDATES, MORTAL_SENDERS = SENDERS[1:3], SENDERS[3:]
"""A candidate may become the owner, and start an evictor process."""
PHASES = {
    "after its reservation": (Arena, "pin"),
    "after its copy": (Arena, "write"),
    "while it publishes": (space, "take"),
    "before it unpins": (Arena, "unpin"),
}
"""With the function whose call, or for the first three whose return, marks each."""
ANYWHERE = 255
KEYS, SLOTS, LIVES = 2000, 12, 4
# With no minimum age and room for a fraction of the keys, only its lease keeps an item.
SETTINGS = Settings(
    capacity_bytes=12 * MIB,
    max_item_bytes=MIB // 4,
    spare_bytes=16 * MIB,
    chunk_bytes=4080,
    min_age_seconds=0,
    grace_seconds=1,
    evict_from=0.99,
    batch_bytes=MIB // 4,
    arena_from_bytes=16384,
)
PAYLOADS, METADATA = Payloads(300_000), Payloads(100)
KINDS = (
    "commits",
    "commits with an inline answer",
    "releases",
    "resets",
    "rounds of eviction",
    "reads",
    "reads of a dead sender's lease",
)


class Board:
    """Where senders post the references that they hold leases on, as a request would carry them.

    Each life of a sender has a row: when it was last seen alive, whether it has been replaced, and
    its posts. Each is one word, so that a kill tears none.
    """

    def __init__(self, pause_seconds):
        self.pause_seconds = pause_seconds
        words = memoryview(mmap.mmap(-1, 8 * len(SENDERS) * LIVES * (SLOTS + 2))).cast("q")
        self.rows = [words[at : at + SLOTS + 2] for at in range(0, len(words), SLOTS + 2)]
        self.traps = mmap.mmap(-1, EVICTOR + 1)
        """For a sender that is to die, the number of the phase in which it stops, or `ANYWHERE`."""

    def pause(self, index, random):
        """Between two operations, unless this worker's killer is waiting for it."""
        if not self.traps[index]:
            time.sleep(2 * random.random() * self.pause_seconds)

    def take_row(self, sender, life):
        self.rows[sender * LIVES + (life - 1) % LIVES][-2] = True
        row = self.rows[sender * LIVES + life % LIVES]
        for place in range(SLOTS + 1):
            row[place] = 0
        return row

    @staticmethod
    def post(row, slot, serial, reference):
        row[slot] = (serial % 2**24 + 1) << 38 | reference.generation << 12 | int(reference.key)

    @staticmethod
    def reference(post):
        return Reference(post >> 12 & 2**26 - 1, str(post & 2**12 - 1))

    @staticmethod
    def still_holds(row, slot, post):
        """A sender takes a post down before it releases, and dies after it was last seen."""
        in_grace = time.monotonic_ns() - row[-1] < 1e9 * SETTINGS.grace_seconds
        return in_grace and row[slot] == post


def set_traps(board, index):
    def trapped(number, call, *arguments):
        is_due = board.traps[index] == number
        result = None if is_due and number == len(PHASES) else call(*arguments)
        if is_due:
            signal.raise_signal(signal.SIGSTOP)
            signal.pause()
        return result

    for number, (owner, name) in enumerate(PHASES.values(), 1):
        call = partial(trapped, number, getattr(owner, name))
        setattr(owner, name, lambda *arguments, call=call: call(*arguments))


def require_whole(key, array):
    PAYLOADS.require_whole(key, array.tobytes())


def send(directory, board, seed, index, life):
    logging.getLogger("cachelaw.shared").setLevel(logging.ERROR)  # It warns of each dead evictor.
    random, row = Random(f"{seed} {index} {life}"), board.take_row(index, life)
    set_traps(board, index)
    cache, requests = SharedCache(directory, evictor=index in CANDIDATES), [None] * SLOTS
    for serial in itertools.count():
        board.pause(index, random)
        row[-1] = time.monotonic_ns()
        with cache.begin() as transaction:
            for _ in range(random.randint(1, 3)):
                key, version = str(int(KEYS * random.random() ** 2)), random.getrandbits(63)
                if key in transaction:
                    METADATA.require_whole(key, transaction.metadata(key))
                    transaction.touch(key)
                else:
                    payload = np.frombuffer(PAYLOADS.make(key, version), np.uint8)
                    transaction.offer(key, payload, METADATA.make(key, version))
            answers = transaction.commit(lease=f"request {serial}")
        references = [answer for answer in answers if not isinstance(answer, Inline)]
        for key, payload in (answer for answer in answers if isinstance(answer, Inline)):
            require_whole(key, payload)
            if cache.statistics().damaged:
                raise AssertionError(f"damage: {cache.verify()}")
        yield "commits" if len(references) == len(answers) else "commits with an inline answer"
        # Each slot is replaced half as often as the one before, so some leases are held for long.
        slot = serial if serial < SLOTS else SLOTS - (random.getrandbits(SLOTS) | 1).bit_length()
        row[slot] = 0
        if requests[slot]:
            cache.release(requests[slot])
            yield "releases"
        requests[slot] = f"request {serial}"
        if references:
            board.post(row, slot, serial, random.choice(references))
        if random.random() < 1 / 1500:
            cache.reset()
            yield "resets"


def receive(directory, board, seed, index, life):
    random, cache = Random(f"{seed} {index} {life}"), SharedCache(directory, evictor=False)
    views = deque()  # Of items without a lease, and checked again long after their snapshots.
    while True:
        row, slot = random.choice(board.rows), random.randrange(SLOTS)
        if not (post := row[slot]) or not board.still_holds(row, slot, post):
            if random.random() < 0.1:
                time.sleep(0.001)  # Perhaps nothing is posted.
            continue
        board.pause(index, random)
        leased, orphaned = board.reference(post), row[-2]
        unleased = leased._replace(key=str(int(KEYS * random.random() ** 2)))
        with cache.begin() as transaction:
            time.sleep(random.random() / 1000)  # Commits and evictions pass the snapshot by.
            with suppress(MissingError):
                views.append((unleased.key, transaction.view(unleased)))
            try:
                require_whole(leased.key, transaction.get(leased))
            except MissingError as error:
                if board.still_holds(row, slot, post):
                    raise AssertionError(f"lost lease: {error}") from None
                continue
        if views:
            require_whole(*random.choice(views))
        if len(views) > 8:
            require_whole(*views.popleft())
        yield "reads of a dead sender's lease" if orphaned else "reads"


def evict(directory, board, seed, life):
    """The evictor's rounds, in a process that is quick to replace."""
    random, cache = Random(f"{seed} {life}"), SharedCache(directory, evictor=False)
    while True:
        cache.evict()
        yield "rounds of eviction"
        board.pause(EVICTOR, random)


class Faults:
    def __init__(self, cache, crew, board, random):
        self.cache, self.crew, self.board, self.random = cache, crew, board, random

    def plan(self, kills):
        """The owner's evictor takes long to start, so it and its owner are killed less often."""
        often = [
            Fault("kill a sender", partial(self.kill_one_of, MORTAL_SENDERS)),
            Fault("kill a receiver", partial(self.kill_one_of, RECEIVERS[1:])),
            Fault("kill a process that evicts", partial(self.kill_one_of, [EVICTOR])),
            Fault("kill the holder of the write lock", self.kill_the_writer),
        ]
        for number, phase in enumerate(PHASES, 1):
            often.append(Fault(f"kill a sender {phase}", partial(self.kill_in_phase, number)))
        evictor = Fault("kill the evictor", self.kill_the_evictor)
        owner = Fault("kill the owner", self.kill_the_owner)
        turns = itertools.cycle([*often, evictor, owner, *often * 24])
        between = {1: Fault("verify", self.verify), 2: Fault("stop a process", self.stop_one)}
        plan = []
        for number, kill in enumerate(itertools.islice(turns, kills)):
            plan += [between[number % 100], kill] if number % 100 in between else [kill]
        return plan

    def evictors(self):
        """By the sender that has started one."""
        processes = {index: psutil.Process(self.crew.workers[index].pid) for index in CANDIDATES}
        return {index: child for index, each in processes.items() for child in each.children()}

    def kill_one_of(self, group):
        self.crew.replace(self.random.choice(group))
        return True

    def kill_in_phase(self, number):
        index = self.random.choice(MORTAL_SENDERS)
        self.board.traps[index] = number
        self.crew.workers[index].wait()
        self.board.traps[index] = 0
        self.crew.replace(index)
        return True

    def kill_the_writer(self):
        """At any instruction, be it LMDB's own."""
        words = self.cache._user().store.control.words
        index = self.random.choice([*MORTAL_SENDERS, EVICTOR])
        worker, self.board.traps[index], holds = self.crew.workers[index], ANYWHERE, False
        for _ in range(50):
            time.sleep(0.0001)
            if words[WRITER] == worker.pid:
                worker.stop()
                if holds := words[WRITER] == worker.pid:
                    break
                worker.resume()
        self.board.traps[index] = 0
        if holds:
            self.crew.replace(index)
        return holds

    def kill_the_evictor(self):
        for evictor in self.evictors().values() if self.cache.statistics().evictor_running else ():
            evictor.kill()
            return True
        return False

    def kill_the_owner(self):
        for index in self.evictors() if self.cache.statistics().evictor_running else ():
            self.crew.replace(index)
            return True
        return False

    def stop_one(self):
        worker = self.random.choice(self.crew.workers)
        worker.stop()
        time.sleep(self.random.random() / 5)
        worker.resume()
        return True

    def verify(self):
        if problems := self.cache.verify():
            raise AssertionError(f"damage: {problems}")
        return True


def require_recovery(directory):
    """With every worker killed, a new owner's evictor must get all of the capacity back."""
    with SharedCache(directory) as cache:

        def cleared():
            figures = cache.statistics()
            return not (figures.items or figures.garbage_bytes or figures.snapshot_pids)

        cache.reset()
        until(cleared, "the leases, snapshots or space of the dead did not come back")
        arena = cache._user().store.arena
        if pin := arena.pin_within(0, arena.length):
            raise AssertionError(f"the arena's bytes {pin} are still pinned")
        for number in itertools.count():
            with cache.begin() as transaction:
                transaction.offer(str(number), bytes(SETTINGS.max_item_bytes // 2))
                if isinstance(transaction.commit("fill")[0], Inline):
                    break
        free = SETTINGS.capacity_bytes - cache.statistics().live_bytes
        if free > SETTINGS.max_item_bytes or cache.verify():
            raise AssertionError(f"{free:,} bytes are lost, or there is damage: {cache.verify()}")


def run(operations, kills, seed=0, parent="/dev/shm", pause=0.001):
    """What was done, and the cache's own figures. Raises AssertionError."""
    with SharedCache.temporary(SETTINGS, parent, evictor=False) as cache:
        given = cache.directory, (board := Board(pause)), seed
        works = [partial(send, *given, index) for index in SENDERS]
        works += [partial(receive, *given, index) for index in RECEIVERS]
        with Crew([*works, partial(evict, *given)], KINDS) as crew:
            plan = Faults(cache, crew, board, Random(seed)).plan(kills)
            soaked = soak(crew, plan, operations, SPARED)
        figures = cache.statistics()
        require_recovery(cache.directory)
        require_sound_pages(cache.directory)  # Each is either in the tree or free.
    return soaked, figures


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=positive, default=200_000, help="at least")
    parser.add_argument("--kills", type=positive, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pause", type=float, default=0.001, help="a worker's mean, in seconds")
    parser.add_argument("--parent", default="/dev/shm", help="where the cache is made")
    started = time.monotonic()
    try:
        soaked, figures = run(**vars(parser.parse_args()))
    except (AssertionError, SharedCacheError) as error:
        sys.exit(f"FAILED: {error}")
    counts = {
        f"operations in {time.monotonic() - started:,.0f} s": sum(soaked.operations.values()),
        **soaked.operations,
        **soaked.faults,
        "items admitted": figures.admitted,
        "evicted by the evictor": figures.evicted_by_evictor,
        "evicted by commits": figures.evicted_by_commits,
    }
    for name, count in counts.items():
        print(f"{count:>12,}  {name}")
    for index, peaks in soaked.footprints.items():
        early, late = (f"{p.private_bytes / MIB:.2f} MiB and {p.descriptors} files" for p in peaks)
        name = "sender" if index in SENDERS else "receiver"
        print(f"the spared {name} peaked at {early} in the second quarter, {late} in the last")
    print("no wrong read, no lost lease, no damage; all of the capacity came back")


if __name__ == "__main__":
    main()
