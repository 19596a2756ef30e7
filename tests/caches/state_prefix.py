"""A plain cache for groups of any kind and block size, and variants with one fault each.

Hits end at any multiple of the configured block size. It is its own adapter.
"""

from collections import Counter
from dataclasses import dataclass, replace

from cachelaw_spec.kv import followed_by
from cachelaw_spec.prefix import Copy, Layers, Outcome, Prompt, Traits, prefix_of
from caches.toy_hybrid import adapter_for

__all__ = ["WRONG", "adapter_for"]

FULL, STATE, CHUNKED = Layers(), Layers("state"), Layers("chunked-local", 4)
WIDE, WIDE_STATE = Layers(scale=2), Layers("state", scale=2)


@dataclass
class Sequence:
    text: Prompt
    tables: tuple = ()
    computed: int = 0
    scheduled: int = 0


class StateToy:
    traits = Traits(
        salt=True,
        block_sizes=(1, 2, 2),
        layouts=("FS",),
        models=(
            (FULL, STATE),
            (STATE,),
            (WIDE, WIDE_STATE),
            (WIDE_STATE, FULL),
            (WIDE, Layers(scale=3)),
            (FULL, CHUNKED),
        ),
    )

    def __init__(self, config):
        self.config, self.unit, self.groups = config, config.block_size, config.kv_groups
        self.free_queue, self.holders = list(range(config.num_blocks)), Counter()
        self.keys = {}  # block -> {(group, prefix)}
        self.sequences, self.copies, self.sources = {}, [], []

    # Keys and hits

    def key(self, group, text, length):
        return group.number, prefix_of(text, length)

    def find(self, key):
        return next((block for block, keys in self.keys.items() if key in keys), None)

    def behind(self, group, position):
        return group.blocks_behind(position)

    def row(self, group, text, hit):
        ends = [min((i + 1) * group.block_size, hit) for i in range(group.blocks_for(hit))]
        behind = self.behind(group, hit)
        return [None] * behind + [self.find(self.key(group, text, end)) for end in ends[behind:]]

    def serves(self, group, text, hit):
        return None not in self.row(group, text, hit)[self.behind(group, hit) :]

    def lookup(self, text):
        lengths = range((len(text.tokens) - 1) // self.unit * self.unit, -1, -self.unit)
        return next(n for n in lengths if all(self.serves(g, text, n) for g in self.groups))

    def name(self, block, group, text, length):
        self.keys.setdefault(block, set()).add(self.key(group, text, length))

    def publish(self, sequence):
        for group, table in zip(self.groups, sequence.tables, strict=True):
            if group.updates_in_place:
                self.checkpoint(group, table[-1], sequence.text, sequence.scheduled)
                continue
            for end in range(self.unit, sequence.scheduled + 1, self.unit):
                if (block := table[(end - 1) // group.block_size]) is not None:
                    self.name(block, group, sequence.text, end)

    def checkpoint(self, group, block, text, length):
        """A state inside its block is about to be updated, so it is a copy that gets the key."""
        if length % group.block_size == 0:
            self.name(block, group, text, length)
        elif length % self.unit == 0 and self.free_queue:
            self.copies.append(Copy("save", block, saved := self.take()))
            self.name(saved, group, text, length)
            self.drop([saved])

    # The pool

    def hold(self, blocks):
        self.holders.update(block for block in blocks if block is not None)
        self.free_queue = [block for block in self.free_queue if block not in blocks]

    def take(self):
        self.keys.pop(block := self.free_queue.pop(0), None)
        self.holders[block] += 1
        return block

    def drop(self, blocks):
        for block in (block for block in reversed(blocks) if block is not None):
            self.holders[block] -= 1
            self.free_queue += [block] * (self.holders[block] == 0)

    def must_copy(self, group, hit):
        return hit % group.block_size != 0

    def copy_on_write(self, table):
        self.sources.append(table[-1])
        table[-1] = self.take()
        self.copies.append(Copy("within", self.sources[-1], table[-1]))

    def missing(self, group, table, end):
        """Whether each further entry of a table gets a block."""
        count = group.blocks_for(end) - len(table)
        return [not group.updates_in_place or nth == count - 1 for nth in range(count)]

    def allocate(self, sequence, tables, start, chunk):
        length, is_new = len(sequence.text.tokens), not sequence.tables
        end, pairs = (
            min(start + (chunk or length), length),
            [*zip(self.groups, tables, strict=True)],
        )
        shared = [table for group, table in pairs if is_new and self.must_copy(group, start)]
        idle = sum(block in self.free_queue for table in tables for block in table)
        wanted = idle + len(shared) + sum(sum(self.missing(*pair, end)) for pair in pairs)
        if wanted > len(self.free_queue):
            return False
        for table in tables if is_new else ():
            self.hold(table)
        for table in shared:
            self.copy_on_write(table)
        for group, table in pairs:
            table += [self.take() if real else None for real in self.missing(group, table, end)]
        sequence.tables, sequence.computed, sequence.scheduled = tables, start, end
        return True

    # Operations

    def admit(self, op):
        self.sequences[op.request] = Sequence(op.prompt)
        outcome = self.resume(op)
        if outcome.refused:
            del self.sequences[op.request]
        return outcome

    def resume(self, op):
        sequence = self.sequences[op.request]
        hit = self.lookup(sequence.text)
        tables = [self.row(group, sequence.text, hit) for group in self.groups]
        granted = self.allocate(sequence, tables, hit, op.chunk)
        return self.outcome(not granted, hit * granted)

    def advance(self, op):
        sequence = self.sequences[op.request]
        for group, table in zip(self.groups, sequence.tables, strict=True):
            count = self.given_back(group, sequence.computed)
            self.drop(table[:count])
            table[:count] = [None] * count
        chunk = getattr(op, "chunk", None)
        return self.outcome(not self.allocate(sequence, sequence.tables, sequence.computed, chunk))

    def given_back(self, group, computed):
        return self.behind(group, computed)

    def extend(self, op):
        sequence = self.sequences[op.request]
        sequence.text = followed_by(sequence.text, op.tokens)
        return self.advance(op)

    def commit(self, op):
        self.drop(self.sources)
        self.sources = []
        for sequence in self.sequences.values():
            if sequence.tables and sequence.computed < sequence.scheduled:
                self.publish(sequence)
                sequence.computed = sequence.scheduled
        return self.outcome()

    def preempt(self, op):
        sequence = self.sequences[op.request]
        for table in sequence.tables:
            self.drop(table)
        sequence.tables = ()
        return self.outcome()

    def release(self, op):
        outcome = self.preempt(op)
        del self.sequences[op.request]
        return outcome

    abort = release

    def reset(self, op):
        if len(self.free_queue) == self.config.num_blocks:
            self.keys.clear()
        return self.outcome(len(self.free_queue) < self.config.num_blocks)

    def outcome(self, refused=False, hit=0):
        running = {name: s.tables for name, s in self.sequences.items() if s.tables}
        first, *others = ({n: tuple(t[g.number]) for n, t in running.items()} for g in self.groups)
        copies, self.copies = tuple(self.copies), []
        return Outcome(
            refused=refused,
            hit_tokens=hit,
            tables=first,
            other_tables=tuple(others),
            free_blocks=len(self.free_queue),
            copies=copies,
        )


WRONG = {}


def breaks(law, cause):
    def register(cache_class):
        WRONG[cache_class] = (f"prefix.{law}", cause)
        return cache_class

    return register


@breaks("state-is-exact", "has consumed too many")
class NamesTheRunningState(StateToy):
    def checkpoint(self, group, block, text, length):
        if length % self.unit == 0:
            self.name(block, group, text, length)


@breaks("state-is-exact", "has consumed too few")
class NamesAStateThatAChunkJumpedOver(StateToy):
    def publish(self, sequence):
        super().publish(sequence)
        for group in self.config.state_groups:
            for index, block in enumerate(sequence.tables[group.number][:-1]):
                if block is not None:
                    self.name(block, group, sequence.text, (index + 1) * group.block_size)


@breaks("state-is-exact", "no state")
class AsksOnlyAttention(StateToy):
    def serves(self, group, text, hit):
        return group.updates_in_place or super().serves(group, text, hit)

    def must_copy(self, group, hit):
        return not group.updates_in_place and super().must_copy(group, hit)


@breaks("state-is-exact", "no state")
class GivesBackTheStateThatItReads(StateToy):
    def given_back(self, group, computed):
        return computed // group.block_size if group.updates_in_place else 0


@breaks("state-is-exact", "written in the same pass")
class PublishesStatesAtAllocation(StateToy):
    def allocate(self, sequence, tables, start, chunk):
        if granted := super().allocate(sequence, tables, start, chunk):
            for group in self.config.state_groups:
                if (end := sequence.scheduled) % group.block_size == 0:
                    self.name(tables[group.number][-1], group, sequence.text, end)
        return granted


@breaks("salts-are-isolated", "differs in salt")
class StateKeyOmitsTheSalt(StateToy):
    def key(self, group, text, length):
        keyed = replace(text, salt=None) if group.updates_in_place else text
        return super().key(group, keyed, length)


@breaks("held-blocks-are-safe", "held by another request")
class WritesToTheBlockThatItsHitEndsIn(StateToy):
    def must_copy(self, group, hit):
        return False


@breaks("written-before-read", "never written")
class ForgetsToCopy(StateToy):
    def copy_on_write(self, table):
        super().copy_on_write(table)
        self.copies.pop()


@breaks("blocks-are-conserved", "blocks are lost")
class NeverReleasesTheSourceOfACopy(StateToy):
    def copy_on_write(self, table):
        super().copy_on_write(table)
        self.sources.pop()


@breaks("window-is-backed", "released too early")
class ChunkEndsOneTokenEarly(StateToy):
    def given_back(self, group, computed):
        is_chunked = hasattr(group, "chunk")
        return self.behind(group, computed + is_chunked)


@breaks("window-slides", "keeps a block")
class KeepsEveryState(StateToy):
    def given_back(self, group, computed):
        return 0 if group.updates_in_place else self.behind(group, computed)


@breaks("slots-cover-the-step", "no block for the state")
class GivesTheFirstNewEntryTheBlock(StateToy):
    def missing(self, group, table, end):
        return super().missing(group, table, end)[::-1]


@breaks("hit-is-longest", "misses a prompt block")
class KeepsNoCheckpoint(StateToy):
    def checkpoint(self, group, block, text, length):
        pass
