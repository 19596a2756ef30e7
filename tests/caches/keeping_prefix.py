"""A cache that is not shaped like vLLM's, and variants with one fault each.

It merges duplicates at allocation, never ends a hit inside an image, cuts its own chunks, preempts
a request that it refuses, leaves a waiting request its blocks until they are needed, and has no
reset. It is its own adapter.
"""

from collections import Counter
from dataclasses import dataclass, field

from cachelaw_spec.kv import followed_by
from cachelaw_spec.prefix import Outcome, Prompt, Traits, prefix_of
from caches.toy_hybrid import adapter_for

__all__ = ["WRONG", "adapter_for"]


@dataclass
class Sequence:
    text: Prompt
    table: list = field(default_factory=list)
    computed: int = 0
    scheduled: int = 0
    running: bool = False


class Keeper:
    traits = Traits(
        media=True, sessions=True, resets=False, merges_duplicates=True, block_sizes=(1, 2, 3, 4)
    )

    def __init__(self, config):
        self.config, self.size = config, config.block_size
        self.free_queue, self.holders = list(range(config.num_blocks)), Counter()
        self.keys, self.sequences = {}, {}

    def key(self, text, index):
        return prefix_of(text, (index + 1) * self.size)

    def find(self, text, index):
        return next((b for b, key in self.keys.items() if key == self.key(text, index)), None)

    def hold(self, block):
        self.holders[block] += 1
        self.free_queue = [each for each in self.free_queue if each != block]
        return block

    def drop(self, blocks):
        for block in reversed(blocks):
            self.holders[block] -= 1
            self.free_queue += [block] * (self.holders[block] == 0)

    def empty(self, sequence):
        self.drop(sequence.table)
        self.reclaimed(sequence)

    def reclaimed(self, sequence):
        sequence.table, sequence.computed = [], 0

    def make_room(self, sequence, blocks):
        for other in self.sequences.values():
            if len(self.free_queue) < blocks and not other.running and other is not sequence:
                self.empty(other)
        return len(self.free_queue) >= blocks

    def lookup(self, sequence):
        """What the request has kept, unless the index has more."""
        text, found = sequence.text, []
        for index in range((len(text.tokens) - 1) // self.size):
            if (block := self.find(text, index)) is None:
                break
            found.append(block)
        inside = {m.offset + nth for m in text.media for nth in range(1, m.length)}
        while len(found) * self.size in inside:
            found.pop()
        if not len(found) * self.size <= sequence.computed < len(text.tokens):
            self.adopt(sequence, found)

    def adopt(self, sequence, found):
        kept, sequence.table = sequence.table, [self.hold(block) for block in found]
        self.drop(kept)
        sequence.computed = len(found) * self.size

    def mergeable(self, sequence):
        return range(sequence.scheduled // self.size)

    def twin(self, text, index):
        return self.find(text, index)

    def allocate(self, sequence, chunk):
        end = min(sequence.computed + min(chunk or 9, 9), len(sequence.text.tokens))
        missing = max(0, self.config.blocks_for(end) - len(sequence.table))
        if not self.make_room(sequence, missing):
            return False
        for _ in range(missing):
            self.keys.pop(self.free_queue[0], None)
            sequence.table.append(self.hold(self.free_queue[0]))
        sequence.scheduled = end
        for index in self.mergeable(sequence)[: len(sequence.table)]:
            if (block := self.twin(sequence.text, index)) is not None:
                own, sequence.table[index] = sequence.table[index], self.hold(block)
                self.drop([own])
        return True

    def admit(self, op):
        self.sequences[op.request] = Sequence(op.prompt)
        outcome = self.resume(op)
        if outcome.refused:
            del self.sequences[op.request]
        return outcome

    def resume(self, op):
        sequence = self.sequences[op.request]
        sequence.text = followed_by(sequence.text, getattr(op, "tokens", ()))
        self.lookup(sequence)
        sequence.running = self.allocate(sequence, op.chunk)
        if sequence.running:
            return self.outcome(hit_tokens=sequence.computed, scheduled_tokens=sequence.scheduled)
        self.empty(sequence)
        return self.outcome(refused=True)

    def advance(self, op):
        sequence = self.sequences[op.request]
        sequence.running = self.allocate(sequence, getattr(op, "chunk", None))
        if sequence.running:
            return self.outcome(scheduled_tokens=sequence.scheduled)
        return self.outcome(refused=True, preempts=True)

    def extend(self, op):
        sequence = self.sequences[op.request]
        sequence.text = followed_by(sequence.text, op.tokens)
        return self.advance(op)

    def commit(self, op):
        for sequence in [each for each in self.sequences.values() if each.running]:
            sequence.computed = sequence.scheduled
            for index in range(sequence.computed // self.size):
                self.keys[sequence.table[index]] = self.key(sequence.text, index)
        return self.outcome()

    def preempt(self, op):
        sequence = self.sequences[op.request]
        sequence.running = False
        if sequence.scheduled > sequence.computed:
            self.left_in_flight(sequence)
        return self.outcome()

    def left_in_flight(self, sequence):
        self.empty(sequence)

    def release(self, op):
        self.empty(self.sequences.pop(op.request))
        return self.outcome()

    abort = release

    def outcome(self, **answer):
        tables = {name: tuple(each.table) for name, each in self.sequences.items() if each.running}
        return Outcome(tables=tables, **answer)


WRONG = {}


def breaks(law, cause):
    def register(cache_class):
        WRONG[cache_class] = (f"prefix.{law}", cause)
        return cache_class

    return register


@breaks("hit-is-sound", "differs in tokens")
class MergesByTheBlocksOwnTokens(Keeper):
    def twin(self, text, index):
        own = self.key(text, index).tokens[-self.size :]
        return next((b for b, key in self.keys.items() if key.tokens[-self.size :] == own), None)


@breaks("held-blocks-are-safe", "held by another request")
class SharesAPartialBlock(Keeper):
    def mergeable(self, sequence):
        return range(len(sequence.table))

    def twin(self, text, index):
        start = prefix_of(text, (index + 1) * self.size)
        fits = {b: prefix_of(key, len(start.tokens)) == start for b, key in self.keys.items()}
        ends = {b: len(key.tokens) == (index + 1) * self.size for b, key in self.keys.items()}
        return next((block for block in self.keys if fits[block] and ends[block]), None)


@breaks("written-before-read", "never written")
class KeepsAPassThatNeverRan(Keeper):
    def left_in_flight(self, sequence):
        sequence.computed = sequence.scheduled


@breaks("pool-is-recovered", "refused a new request")
class NeverTakesKeptBlocksBack(Keeper):
    def make_room(self, sequence, blocks):
        return len(self.free_queue) >= blocks


@breaks("written-before-read", "never written")
class AppendsAHitToTheBlocksThatItKept(Keeper):
    def adopt(self, sequence, found):
        whole = sequence.computed // self.size
        if whole >= len(found):
            return super().adopt(sequence, found)
        sequence.table += [self.hold(block) for block in found[whole:]]
        sequence.computed = len(found) * self.size
        return None

    def mergeable(self, sequence):
        return range(0)
