"""A plain cache with groups, a connector, a lookahead and events, for variants to override.

It is its own adapter, and frees blocks in an order of its own.
"""

from collections import Counter
from dataclasses import dataclass, replace

from cachelaw import Adapter
from cachelaw_spec.prefix import Event, Outcome, Prompt, Traits, prefix_of


@dataclass
class Sequence:
    text: Prompt
    prompt_length: int
    tables: tuple = ()
    scheduled: int = 0
    published: int = 0
    loading: bool = False


class HybridToy:
    traits = Traits(
        salt=True,
        media=True,
        drafts=True,
        block_sizes=(1, 2, 3),
        layouts=("FS", "SF", "S", "F", "SFT"),
        sparse_windows=True,
        connector=True,
        max_lookahead=2,
        events=True,
        announces_duplicates=True,
        prompt_visible_at="allocation",
        decoded_visible_at="allocation",
        caller_ensures_written=True,
    )

    def __init__(self, config):
        self.config, self.size, self.groups = config, config.block_size, config.groups
        self.lookahead = config.lookahead
        self.free_queue = list(range(config.num_blocks))
        self.holders = Counter()
        self.keys = {}  # block -> (group, key), the oldest first
        self.sequences, self.events = {}, []

    # Keys and hits

    def key(self, sequence, index):
        return repr(prefix_of(sequence.text, (index + 1) * self.size + self.lookahead))

    def find(self, group, key):
        return next((block for block, name in self.keys.items() if name == (group, key)), None)

    def behind(self, group, position):
        window = self.config.windows[group]
        return max(0, position - window + 1) // self.size if window else 0

    def row(self, sequence, group, count):
        """What a group has of a hit of `count` blocks."""
        skipped = self.behind(group, count * self.size)
        found = [self.find(group, self.key(sequence, index)) for index in range(skipped, count)]
        return [None] * skipped + found

    def serves(self, sequence, group, count):
        return None not in self.row(sequence, group, count)[self.behind(group, count * self.size) :]

    def longest(self, sequence, groups, most):
        counts = range(most, -1, -1)
        return next(n for n in counts if all(self.serves(sequence, g, n) for g in groups))

    def most_hit_blocks(self, sequence):
        return max(0, len(sequence.text.tokens) - (self.lookahead or 1)) // self.size

    def lookup(self, sequence):
        count = self.longest(sequence, self.groups, self.most_hit_blocks(sequence))
        return [self.row(sequence, group, count) for group in self.groups]

    def worth_keeping(self, sequence, group, index):
        if not self.config.sparse_windows or not self.config.windows[group]:
            return True
        return index >= self.behind(group, sequence.prompt_length - self.size - self.lookahead)

    def publish(self, sequence):
        known = len(sequence.text.tokens) - self.lookahead
        fresh = range(sequence.published, min(sequence.scheduled, known) // self.size)
        for group, table in enumerate(sequence.tables):
            real = [index for index in fresh if table[index] is not None]
            kept = [index for index in real if self.worth_keeping(sequence, group, index)]
            self.announce(sequence, group, kept, fresh)
            self.keys |= {table[index]: (group, self.key(sequence, index)) for index in kept}
        sequence.published = max(sequence.published, fresh.stop)

    def announce(self, sequence, group, kept, fresh):
        for index in kept:
            self.events.append(self.stored(sequence, group, [index], range(index, index + 1)))

    def stored(self, sequence, group, indices, span):
        keys = tuple(self.key(sequence, index) for index in indices)
        parent = self.key(sequence, span.start - 1) if span.start else None
        tokens = sequence.text.tokens[span.start * self.size : span.stop * self.size]
        return Event("stored", keys, parent, tokens, group)

    # The pool

    def hold(self, blocks):
        self.holders.update(block for block in blocks if block is not None)
        self.free_queue = [block for block in self.free_queue if block not in blocks]

    def take(self):
        block = self.free_queue.pop(0)
        if block in self.keys:
            self.removed(*self.keys.pop(block))
        self.holders[block] += 1
        return block

    def removed(self, group, key):
        self.events.append(Event("removed", (key,), group=group))

    def drop(self, blocks):
        for block in (block for block in reversed(blocks) if block is not None):
            self.holders[block] -= 1
            self.free_queue += [block] * (self.holders[block] == 0)

    def slide(self, sequence):
        for group, table in enumerate(sequence.tables):
            count = self.behind(group, sequence.scheduled)
            self.drop(table[:count])
            table[:count] = [None] * count

    def slots(self, end):
        return min(end + self.lookahead, self.config.pool_tokens)

    def fill(self, tables, length, hits):
        for table in tables if hits else ():
            self.hold(table)
        for table in tables:
            table += [self.take() for _ in range(length - len(table))]

    def allocate(self, sequence, tables, chunk, drafts=0):
        length, is_new = len(sequence.text.tokens), not sequence.tables
        end = min(sequence.scheduled + (0 if sequence.loading else chunk or length), length)
        blocks = self.config.blocks_for(end if sequence.loading else self.slots(end + drafts))
        idle = sum(block in self.free_queue for table in tables for block in table)
        if idle + sum(max(0, blocks - len(table)) for table in tables) > len(self.free_queue):
            return False
        self.fill(tables, blocks, is_new)
        sequence.tables, sequence.scheduled = tables, end
        self.allocated(sequence)
        return True

    def allocated(self, sequence):
        if not sequence.loading:
            self.publish(sequence)

    # Operations

    def admit(self, op):
        self.sequences[op.request] = Sequence(op.prompt, len(op.prompt.tokens))
        outcome = self.resume(op)
        if outcome.refused:
            del self.sequences[op.request]
        return outcome

    def resume(self, op):
        sequence = self.sequences[op.request]
        tables = self.lookup(sequence)
        hit, sequence.published = len(tables[0]) * self.size, len(tables[0])
        sequence.scheduled = max(hit, op.external)
        sequence.loading = op.delayed and op.external > hit
        for group, table in enumerate(tables):
            count = self.behind(group, sequence.scheduled)
            table[:count] = [None] * count
        granted = self.allocate(sequence, tables, op.chunk)
        return self.outcome(not granted, hit * granted)

    def advance(self, op, drafts=0):
        sequence = self.sequences[op.request]
        self.slide(sequence)
        chunk = getattr(op, "chunk", None)
        return self.outcome(not self.allocate(sequence, sequence.tables, chunk, drafts))

    def extend(self, op):
        sequence = self.sequences[op.request]
        sequence.text = replace(sequence.text, tokens=sequence.text.tokens + op.tokens)
        return self.advance(op, len(op.drafts))

    def commit(self, op):
        for sequence in self.sequences.values():
            if sequence.tables and sequence.loading:
                sequence.loading = False
                self.publish(sequence)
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
        if busy := any(sequence.tables for sequence in self.sequences.values()):
            return self.outcome(busy)
        self.keys.clear()
        self.cleared()
        return self.outcome()

    def cleared(self):
        self.events.append(Event("cleared"))

    def outcome(self, refused=False, hit=0):
        running = {name: s.tables for name, s in self.sequences.items() if s.tables}
        first, *others = ({name: tuple(t[g]) for name, t in running.items()} for g in self.groups)
        events, self.events = self.events, []
        return Outcome(
            refused=refused,
            hit_tokens=hit,
            tables=first,
            other_tables=tuple(others),
            free_blocks=len(self.free_queue),
            events=tuple(events) if self.config.events else (),
        )


class AnnouncesEachKeyOnce(HybridToy):
    """As SGLang does: when its first copy comes, and when its last one goes."""

    traits = replace(HybridToy.traits, announces_duplicates=False)

    def announce(self, sequence, group, kept, fresh):
        first = [index for index in kept if self.find(group, self.key(sequence, index)) is None]
        super().announce(sequence, group, first, fresh)

    def removed(self, group, key):
        if self.find(group, key) is None:
            super().removed(group, key)


def adapter_for(cache_class):
    return Adapter("prefix", cache_class, traits=cache_class.traits, engine="toy")
