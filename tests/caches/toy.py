"""A plain prefix cache with vLLM 0.35's order, in small methods that variants override."""

from collections import Counter
from dataclasses import dataclass, field, replace

from cachelaw import Adapter
from cachelaw_spec.prefix import CONTRACT, Outcome, Prompt

VLLM_TRAITS = replace(CONTRACT.profiles["vllm-0.35"].traits, gates_whole_prompts=False)


@dataclass
class Sequence:
    prompt: Prompt
    tokens: tuple
    table: list = field(default_factory=list)
    scheduled: int = 0
    published: int = 0
    drafts: tuple = ()


class Toy:
    traits = VLLM_TRAITS
    profile = "vllm-0.35"

    def __init__(self, config):
        self.size, self.num_blocks = config.block_size, config.num_blocks
        self.free_queue = list(range(1, config.num_blocks + 1))
        self.holders = Counter()
        self.keys = {}  # block -> key, the oldest first
        self.sequences = {}

    # Keys

    def lora_key(self, sequence):
        lora = sequence.prompt.lora
        return lora and (lora.name, lora.path)

    def salt_key(self, sequence):
        return sequence.prompt.salt

    def media_items(self, sequence, start, end):
        return [m for m in sequence.prompt.media if m.offset < end and start < m.offset + m.length]

    def media_key(self, sequence, start, end):
        return tuple((m.identifier, m.offset) for m in self.media_items(sequence, start, end))

    def embeds_key(self, sequence, start, end):
        return sequence.prompt.embeds[start:end]

    def token_key(self, sequence, start, end):
        return (sequence.tokens + sequence.drafts)[start:end]

    def extras(self, sequence, start, end):
        media, embeds = self.media_key(sequence, start, end), self.embeds_key(sequence, start, end)
        return self.lora_key(sequence), self.salt_key(sequence), media, embeds

    def key(self, sequence, index):
        start, end = index * self.size, (index + 1) * self.size
        parent = self.key(sequence, index - 1) if index else None
        return parent, self.token_key(sequence, start, end), self.extras(sequence, start, end)

    # Lookup and publication

    def find(self, key):
        return next((block for block, other in self.keys.items() if other == key), None)

    def most_hit_blocks(self, sequence):
        return (len(sequence.tokens) - 1) // self.size

    def lookup(self, sequence):
        hit = []
        for index in range(self.most_hit_blocks(sequence)):
            if (block := self.find(self.key(sequence, index))) is None:
                break
            hit.append(block)
        return hit

    def publish(self, sequence, tokens):
        for index in range(sequence.published, min(tokens // self.size, len(sequence.table))):
            self.keys[sequence.table[index]] = self.key(sequence, index)
            sequence.published = index + 1

    def allocated(self, sequence):
        self.publish(sequence, sequence.scheduled)

    def commit(self):
        pass

    # The pool

    def free_count(self):
        return len(self.free_queue)

    def hold(self, blocks):
        self.holders.update(blocks)
        self.free_queue = [block for block in self.free_queue if block not in blocks]

    def take(self):
        block = self.free_queue.pop(0)
        self.keys.pop(block, None)
        self.holders[block] = 1
        return block

    def blocks_needed(self, sequence, end):
        return -(-(end + len(sequence.drafts)) // self.size)

    def has_room(self, missing, hit):
        return missing + sum(block in self.free_queue for block in hit) <= len(self.free_queue)

    def give_back(self, freed):
        unkeyed = [block for block in freed if block not in self.keys]
        self.free_queue = (
            unkeyed + self.free_queue + [block for block in freed if block in self.keys]
        )

    def drop(self, table):
        self.holders.subtract(table)
        self.give_back([block for block in reversed(table) if self.holders[block] == 0])

    # Requests

    def allocate(self, sequence, chunk, hit=()):
        begin = sequence.scheduled or len(hit) * self.size
        end = min(begin + (chunk or len(sequence.tokens)), len(sequence.tokens))
        missing = max(0, self.blocks_needed(sequence, end) - len(sequence.table) - len(hit))
        if not self.has_room(missing, hit):
            return False
        self.hold(hit)
        sequence.table += [*hit, *(self.take() for _ in range(missing))]
        sequence.scheduled, sequence.published = end, sequence.published or len(hit)
        self.allocated(sequence)
        return True

    def start(self, sequence, chunk):
        hit = self.lookup(sequence)
        return len(hit) * self.size if self.allocate(sequence, chunk, hit) else None

    def leave(self, sequence, finished):
        self.drop(sequence.table)
        sequence.table, sequence.scheduled, sequence.published, sequence.drafts = [], 0, 0, ()

    def busy(self):
        return any(sequence.table for sequence in self.sequences.values())

    def reset(self):
        if not self.busy():
            self.keys.clear()
        return not self.busy()


class PublishesAtCommit(Toy):
    traits = replace(
        VLLM_TRAITS,
        prompt_visible_at="commit",
        decoded_visible_at="commit",
        caller_ensures_written=False,
    )
    profile = None

    def allocated(self, sequence):
        pass

    def commit(self):
        for sequence in self.sequences.values():
            self.publish(sequence, sequence.scheduled)


class ToyAdapter:
    def __init__(self, cache):
        self.cache, self.sequences = cache, cache.sequences

    def admit(self, op):
        self.sequences[op.request] = Sequence(op.prompt, op.prompt.tokens)
        outcome = self.resume(op)
        if outcome.refused:
            del self.sequences[op.request]
        return outcome

    def resume(self, op):
        hit = self.cache.start(self.sequences[op.request], op.chunk)
        return self.outcome(hit is None, hit or 0)

    def advance(self, op):
        self.sequences[op.request].drafts = ()
        return self.outcome(not self.cache.allocate(self.sequences[op.request], op.chunk))

    def extend(self, op):
        sequence = self.sequences[op.request]
        sequence.tokens, sequence.drafts = sequence.tokens + op.tokens, op.drafts
        return self.outcome(not self.cache.allocate(sequence, None))

    def commit(self, op):
        self.cache.commit()
        return self.outcome()

    def release(self, op):
        self.cache.leave(self.sequences.pop(op.request), finished=True)
        return self.outcome()

    def abort(self, op):
        self.cache.leave(self.sequences.pop(op.request), finished=False)
        return self.outcome()

    def preempt(self, op):
        self.cache.leave(self.sequences[op.request], finished=False)
        return self.outcome()

    def reset(self, op):
        return self.outcome(not self.cache.reset())

    def outcome(self, refused=False, hit=0):
        tables = {name: tuple(s.table) for name, s in self.sequences.items() if s.table}
        free = self.cache.free_count()
        return Outcome(refused=refused, hit_tokens=hit, tables=tables, free_blocks=free)


def adapter_for(cache_class, version="1.0"):
    return Adapter(
        "prefix",
        lambda config: ToyAdapter(cache_class(config)),
        traits=cache_class.traits,
        profile=cache_class.profile,
        engine="toy",
        version=version,
    )
