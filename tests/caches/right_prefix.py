"""Correct prefix caches that make other choices than vLLM."""

import random
from dataclasses import replace

from caches.toy import PublishesAtCommit, Toy


class EvictsAtRandom(PublishesAtCommit):
    """Unseeded, so that the same history gets other answers the next time."""

    def take(self):
        unkeyed = [block for block in self.free_queue if block not in self.keys]
        victim = random.SystemRandom().choice(unkeyed or self.free_queue)
        self.free_queue.sort(key=lambda block: block != victim)
        return super().take()


class LikeSglang(PublishesAtCommit):
    """Merges duplicates, shows decoded blocks at release, and evicts more generously still."""

    traits = replace(
        PublishesAtCommit.traits,
        decoded_visible_at="release",
        merges_duplicates=True,
        spare_blocks=6,
        refusal_evicts=True,
        caller_guards_reset=True,
    )

    def commit(self):
        for sequence in self.sequences.values():
            visible = min(sequence.scheduled, len(sequence.prompt.tokens))
            for index in range(sequence.published, visible // self.size):
                if other := self.find(self.key(sequence, index)):
                    self.hold([other])
                    self.drop([sequence.table[index]])
                    sequence.table[index] = other
            self.publish(sequence, visible)

    def leave(self, sequence, finished):
        if finished:
            self.publish(sequence, sequence.scheduled)
        super().leave(sequence, finished)

    def has_room(self, missing, hit):
        if (
            sum(block not in self.keys for block in self.free_queue)
            < missing + self.traits.spare_blocks
        ):
            needed = {block for block in self.keys if self.holders[block] or block in hit}
            self.keys = {block: key for block, key in self.keys.items() if block in needed}
        return super().has_room(missing, hit)

    def reset(self):
        self.keys.clear()
        return True


class ReservesWholePromptsAndKeepsNoCount(PublishesAtCommit):
    traits = replace(PublishesAtCommit.traits, block_sizes=(2, 16), salt=False, embeds=False)

    def blocks_needed(self, sequence, end):
        return super().blocks_needed(sequence, len(sequence.tokens))

    def free_count(self):
        return None


class ReturnsRejectedDraftBlocks(PublishesAtCommit):
    def commit(self):
        super().commit()
        for sequence in self.sequences.values():
            used = -(-sequence.scheduled // self.size)
            self.drop(sequence.table[used:])
            del sequence.table[used:]


class ResetsUnderRunningRequests(PublishesAtCommit):
    def reset(self):
        self.keys.clear()
        for sequence in self.sequences.values():
            if sequence.table:
                sequence.published = self.num_blocks
        return True


class CachesPromptsOnlyAtRelease(PublishesAtCommit):
    traits = replace(
        PublishesAtCommit.traits, prompt_visible_at="release", decoded_visible_at="never"
    )

    def commit(self):
        pass

    def leave(self, sequence, finished):
        if finished:
            self.publish(sequence, min(sequence.scheduled, len(sequence.prompt.tokens)))
        super().leave(sequence, finished)


class LoraKeyedById(Toy):
    """Still within the profile: which of id and path identifies an adapter is left open."""

    def lora_key(self, sequence):
        return sequence.prompt.lora and sequence.prompt.lora.id


class LoraKeyedByPathAndHeadFirst(Toy):
    profile = None

    def lora_key(self, sequence):
        return sequence.prompt.lora and sequence.prompt.lora.path

    def give_back(self, freed):
        self.free_queue += reversed(freed)


class FirstCopyWins(PublishesAtCommit):
    """A duplicate never enters the index, so a held block can miss once the first is evicted."""

    def publish(self, sequence, tokens):
        before = dict(self.keys)
        super().publish(sequence, tokens)
        self.keys = {b: k for b, k in self.keys.items() if b in before or k not in before.values()}


class KeepsAWatermarkAndLooksAhead(PublishesAtCommit):
    traits = replace(PublishesAtCommit.traits, watermark=0.25, lookahead_tokens=2)

    def blocks_needed(self, sequence, end):
        return min(super().blocks_needed(sequence, end + 2), self.num_blocks)

    def start(self, sequence, chunk):
        needed = self.blocks_needed(sequence, len(sequence.tokens))
        if self.busy() and needed + self.num_blocks // 4 > len(self.free_queue):
            return None
        return super().start(sequence, chunk)


class TrimsDraftBlocksEvenIfItRefuses(PublishesAtCommit):
    def allocate(self, sequence, chunk, hit=()):
        used = -(-sequence.scheduled // self.size)
        self.drop(sequence.table[used:])
        del sequence.table[used:]
        return super().allocate(sequence, chunk, hit)


class FreesAfterThePass(PublishesAtCommit):
    """The blocks of a request that leaves in flight come back when the forward pass has run."""

    in_flight = deferred = ()

    def allocated(self, sequence):
        self.in_flight += (sequence,)

    def leave(self, sequence, finished):
        if sequence.table and any(other is sequence for other in self.in_flight):
            self.deferred, sequence.table = (*self.deferred, sequence.table), []
        super().leave(sequence, finished)

    def commit(self):
        super().commit()
        for table in self.deferred:
            self.drop(table)
        self.in_flight = self.deferred = ()


class WithdrawsUnwrittenBlocks(Toy):
    """It does the caller's duty itself."""

    profile = None

    def allocated(self, sequence):
        sequence.unwritten_from = sequence.published
        super().allocated(sequence)

    def commit(self):
        for sequence in self.sequences.values():
            sequence.unwritten_from = len(sequence.table)

    def leave(self, sequence, finished):
        for block in sequence.table[sequence.unwritten_from :]:
            self.keys.pop(block, None)
        super().leave(sequence, finished)


RIGHT = (
    FirstCopyWins,
    KeepsAWatermarkAndLooksAhead,
    TrimsDraftBlocksEvenIfItRefuses,
    FreesAfterThePass,
    WithdrawsUnwrittenBlocks,
    Toy,
    PublishesAtCommit,
    EvictsAtRandom,
    LikeSglang,
    ReservesWholePromptsAndKeepsNoCount,
    ReturnsRejectedDraftBlocks,
    ResetsUnderRunningRequests,
    CachesPromptsOnlyAtRelease,
    LoraKeyedById,
    LoraKeyedByPathAndHeadFirst,
)
