"""A tier in host memory that is written and read in the background, beside the forward passes.

A full block is stored as soon as it is computed, so eviction never waits for a copy. A transfer
holds its host slots, but no block of the device: one that is given out again before its transfer
has ended makes the worker wait for that first. So transfers can neither starve a request nor keep
one from being preempted.
"""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count

from cachelaw_impl.policy import Lru
from cachelaw_impl.prefix import Transfer
from cachelaw_impl.prefix.groups import Group, common_hit
from cachelaw_impl.prefix.request import new_request
from cachelaw_impl.scheduler.plan import Job, Plan
from cachelaw_impl.scheduler.request import Request

Tables = Sequence[Sequence[int]]


class Offloader:
    """The host's index. It names blocks as the prefix cache's own host tier does."""

    def __init__(self, host_blocks: int, block_size: int, groups: Sequence[Group]) -> None:
        self._host_blocks, self._block_size, self._groups = host_blocks, block_size, groups
        self._numbers = count(1)
        self.pending: dict[int, tuple[Job, list[bytes]]] = {}
        """The jobs whose end has not been reported, each with the names of its blocks."""
        # These three are for the next plan.
        self._wait: list[int] = []
        self._loads: list[Job] = []
        self._stores: list[Job] = []
        self.clear()

    def clear(self) -> None:
        """Forget what the host has. Its slots are used again only after the pending jobs."""
        self._wait += self.pending
        self.pending = {}
        slots: dict[bytes, int] = {}
        spare: list[int] = []
        self._slots, self._spare = slots, spare
        self._order = Lru[bytes](self._host_blocks)
        self._order.on_evict = lambda name: spare.append(slots.pop(name))
        self._unwritten: set[bytes] = set()  # They have a slot, but their store is pending.
        self._job_using: dict[int, int] = {}  # By block of the device.

    def with_jobs(self, plan: Plan) -> Plan:
        """A plan, with all that has been asked of the worker since the last."""
        wait, loads, stores = dict.fromkeys(self._wait), self._loads, self._stores
        self._wait, self._loads, self._stores = [], [], []
        return replace(plan, wait=tuple(wait), loads=tuple(loads), stores=tuple(stores))

    @property
    def has_jobs(self) -> bool:
        return bool(self.pending or self._wait)

    @property
    def num_held(self) -> int:
        return self._order.num_pinned

    def longest_hit(self, request: Request) -> int:
        """The most tokens after which the host has all that every group reads."""
        limit, rows = (len(request.tokens) - 1) // self._block_size, []
        for group in self._groups:
            row = array("i")
            for index in range(limit // group.scale):
                name = self._name(request, group, index)
                row.append(name in self._slots and name not in self._unwritten)
                if not (row[-1] or group.reach):
                    break
            while row and not row[-1]:
                row.pop()
            rows.append(row)
            limit = len(row) * group.scale
        return common_hit(self._groups, rows, limit) * self._block_size

    def load(self, request: Request, hit: int, end: int, tables: Tables) -> int:
        """Bring what a request lacks between its hit and the host's. Returns the job's number."""
        blocks = {
            self._name(request, group, index): table[index]
            for group, table in zip(self._groups, tables, strict=True)
            for index in range(
                max(hit // group.block_size, group.first_needed(end)), end // group.block_size
            )
        }
        for name in blocks:
            self._order.pin(name)
        self._loads.append(job := self._start(request, blocks, to_host=False))
        return job.number

    def store(self, request: Request, start: int, end: int, tables: Tables) -> None:
        """Keep those blocks that end after `start` and by `end`, as far as the host has room."""
        blocks = {}
        for group, table in zip(self._groups, tables, strict=True):
            for index in self._worth_storing(group, start, end):
                name = self._name(request, group, index)
                if table[index] and not self._order.access(name) and name in self._order:
                    self._order.pin(name)
                    self._slots[name] = self._spare.pop() if self._spare else len(self._slots)
                    blocks[name] = table[index]
        if blocks:
            self._unwritten.update(blocks)
            self._stores.append(self._start(request, blocks, to_host=True))

    def touch(self, request: Request) -> None:
        """A request leaves. Its deepest blocks are worth least, so they count as used first."""
        for position in range(request.offered // self._block_size, 0, -1):
            for group in self._groups:
                if not position % group.scale:
                    name = self._name(request, group, position // group.scale - 1)
                    if name in self._order:
                        self._order.access(name)

    def claim(self, blocks: Iterable[int]) -> None:
        """These have been given out again, and are about to be written."""
        if self._job_using:
            self._wait += filter(None, (self._job_using.pop(block, 0) for block in blocks))

    def end(self, ended: Mapping[int, bool]) -> None:
        """Take the news of whether each of these jobs succeeded."""
        for number in filter(self.pending.__contains__, ended):
            job, names = self.pending.pop(number)
            for name, (to_host, block, _) in zip(names, job.transfers, strict=True):
                self._order.unpin(name)
                if self._job_using.get(block) == number:
                    del self._job_using[block]
                if to_host:
                    self._unwritten.remove(name)
                    if not ended[number]:
                        self._order.remove(name)
                        self._spare.append(self._slots.pop(name))

    def _worth_storing(self, group: Group, start: int, end: int) -> range:
        """Of a state's blocks, only the last can be a checkpoint that is still held."""
        stop = end // group.block_size
        if group.is_state:
            return range(stop - (end == stop * group.block_size), stop)
        return range(start // group.block_size, stop)

    def _start(self, request: Request, blocks: dict[bytes, int], to_host: bool) -> Job:
        transfers = (Transfer(to_host, block, self._slots[name]) for name, block in blocks.items())
        job = Job(next(self._numbers), request.name, tuple(transfers))
        self.pending[job.number] = job, list(blocks)
        self._job_using.update(dict.fromkeys(blocks.values(), job.number))
        return job

    def _name(self, request: Request, group: Group, index: int) -> bytes:
        if (text := request.text) is None:
            scales = {each.scale for each in self._groups}
            extras = (request.salt, request.lora, request.media.values(), None, 0)
            text = new_request(array("I", request.tokens), self._block_size, scales, *extras)
            request.text = text
        if len(text.tokens) < len(request.tokens):
            text.tokens.extend(request.tokens[len(text.tokens) :])
        return text.at_scale(group.scale).name(group.index, index, 0)
