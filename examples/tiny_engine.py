"""A small prefix cache with an API of its own, standing in for your engine's."""

from collections import Counter


class BlockManager:
    def __init__(self, num_blocks, block_size):
        self.block_size = block_size
        self.free = list(range(num_blocks))  # The next victim first.
        self.holders = Counter()
        self.key_of = {}
        self.tables = {}

    def keys(self, tokens, salt):
        ends = range(self.block_size, len(tokens) + 1, self.block_size)
        return [(salt, tuple(tokens[:end])) for end in ends]

    def match(self, tokens, salt):
        """The cached blocks at the start of the tokens."""
        block_of = {key: block for block, key in self.key_of.items()}
        blocks = [block_of.get(key) for key in self.keys(tokens, salt)]
        return blocks[: blocks.index(None)] if None in blocks else blocks

    def allocate(self, request, num_tokens, matched=()):
        """Grow a request's table to hold `num_tokens`. False if there is no room."""
        table = [*self.tables.get(request, ()), *matched]
        available = [block for block in self.free if block not in matched]
        missing = max(0, -(-num_tokens // self.block_size) - len(table))
        if missing > len(available):
            return False
        taken, self.free = available[:missing], available[missing:]
        for block in taken:
            self.key_of.pop(block, None)
        self.holders.update([*matched, *taken])
        self.tables[request] = table + taken
        return True

    def mark_computed(self, request, tokens, salt):
        self.key_of.update(zip(self.tables[request], self.keys(tokens, salt), strict=False))

    def release(self, request):
        for block in reversed(self.tables.pop(request, ())):
            self.holders[block] -= 1
            if not self.holders[block]:
                self.free.append(block)

    def flush(self):
        if not self.tables:
            self.key_of.clear()
        return not self.tables
