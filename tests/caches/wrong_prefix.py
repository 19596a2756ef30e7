"""Prefix caches with one fault each, and the law that is meant to catch it."""

from dataclasses import replace

from caches.right_prefix import FreesAfterThePass
from caches.toy import PublishesAtCommit, Toy, adapter_for

__all__ = ["WRONG", "adapter_for"]

WRONG = {}


def breaks(law, cause=None):
    def register(cache_class):
        WRONG[cache_class] = (f"prefix.{law}", cause)
        return cache_class

    return register


# Keys that leave something out


@breaks("hit-is-sound", "differs in tokens")
class KeyIgnoresEarlierBlocks(Toy):
    def key(self, sequence, index):
        return index, super().key(sequence, index)[1:]


@breaks("hit-is-sound", "differs in tokens")
class KeyIgnoresTokenOrder(Toy):
    def token_key(self, sequence, start, end):
        return tuple(sorted(super().token_key(sequence, start, end)))


@breaks("hit-is-sound", "differs in tokens")
class TokensCutToSixteenBits(Toy):
    def token_key(self, sequence, start, end):
        return tuple(token & 0xFFFF for token in super().token_key(sequence, start, end))


@breaks("hit-is-sound", "differs in tokens")
class OnlyEightTokensOfABlockKeyed(Toy):
    def token_key(self, sequence, start, end):
        return super().token_key(sequence, start, end)[:8]


@breaks("hit-is-sound", "differs in lora")
class LoraKeyedByName(Toy):
    def lora_key(self, sequence):
        return sequence.prompt.lora and sequence.prompt.lora.name


@breaks("hit-is-sound", "differs in lora")
class LoraNameAndPathJoined(Toy):
    def lora_key(self, sequence):
        return "".join(super().lora_key(sequence) or ())


@breaks("hit-is-sound", "differs in lora, salt")
class SaltAliasesLoraPath(Toy):
    def extras(self, sequence, start, end):
        lora, salt, *rest = super().extras(sequence, start, end)
        return (*filter(None, (lora and lora[1], salt)), *rest)


@breaks("hit-is-sound", "differs in media position")
class MediaOffsetIgnored(Toy):
    def media_key(self, sequence, start, end):
        return tuple(item.identifier for item in self.media_items(sequence, start, end))


@breaks("hit-is-sound", "differs in media")
class MediaIdentifierCutShort(Toy):
    def media_key(self, sequence, start, end):
        return tuple((name[-4:], at) for name, at in super().media_key(sequence, start, end))


@breaks("hit-is-sound", "differs in media")
class DecodedBlockKeyHasOnlyTheLastItem(Toy):
    def media_items(self, sequence, start, end):
        items = super().media_items(sequence, start, end)
        return items[-1:] if end > len(sequence.prompt.tokens) else items


@breaks("hit-is-sound", "differs in media")
class KeyOmitsEarlierMedia(Toy):
    """A block's own items are in its key, but not in what it hands on to the next."""

    def key(self, sequence, index):
        start, end = index * self.size, (index + 1) * self.size
        earlier = sequence.tokens[:start], sequence.prompt.embeds[:start]
        return earlier, self.token_key(sequence, start, end), self.extras(sequence, start, end)


@breaks("hit-is-sound", "differs in embeds")
class OnlyFirstEmbeddingRowKeyed(Toy):
    def embeds_key(self, sequence, start, end):
        return super().embeds_key(sequence, start, end)[:1]


@breaks("salts-are-isolated")
class SaltFoldedToLowerCase(Toy):
    def salt_key(self, sequence):
        return (sequence.prompt.salt or "").lower()


@breaks("salts-are-isolated")
class SaltLostOnPreemption(Toy):
    def leave(self, sequence, finished):
        super().leave(sequence, finished)
        sequence.prompt = replace(sequence.prompt, salt=None)


# Publishing too much


@breaks("written-before-read")
class PublishesPastTheChunk(Toy):
    def allocated(self, sequence):
        self.publish(sequence, len(sequence.tokens))


@breaks("written-before-read")
class PublishesAtAllocationWithoutSayingSo(Toy):
    traits = replace(Toy.traits, caller_ensures_written=False)


@breaks("written-before-read")
class PublishesWhenPreempted(PublishesAtCommit):
    def leave(self, sequence, finished):
        self.publish(sequence, sequence.scheduled)
        super().leave(sequence, finished)


@breaks("drafts-stay-private")
class PublishesDrafts(Toy):
    def allocated(self, sequence):
        self.publish(sequence, sequence.scheduled + len(sequence.drafts))


@breaks("last-token-is-computed")
class HitsTheWholePrompt(Toy):
    def most_hit_blocks(self, sequence):
        return len(sequence.tokens) // self.size


@breaks("no-stale-names")
class EvictionKeepsTheKeyUntilRepublished(Toy):
    def take(self):
        keys = dict(self.keys)
        block = super().take()
        self.keys = keys
        return block


@breaks("reset-is-total")
class ResetMissesTheLastBlockInLine(Toy):
    def reset(self):
        kept = {block: self.keys[block] for block in self.free_queue[-1:] if block in self.keys}
        done = super().reset()
        self.keys |= kept
        return done


@breaks("reset-is-total")
class ResetSparesHeldBlocks(Toy):
    profile = None

    def reset(self):
        self.keys = {block: key for block, key in self.keys.items() if self.holders[block]}
        return True


@breaks("reset-is-total")
class PublishesOnAfterAReset(PublishesAtCommit):
    def reset(self):
        self.keys.clear()
        for sequence in self.sequences.values():  # Blocks begun before the reset are skipped.
            sequence.published = -(-sequence.scheduled // self.size)
        return True


# Counting wrongly


@breaks("held-blocks-are-safe")
class HitStaysInTheFreeQueue(Toy):
    def hold(self, blocks):
        self.holders.update(blocks)

    def free_count(self):
        return None


@breaks("held-blocks-are-safe")
class HolderCountSaturatesAtTwo(Toy):
    def hold(self, blocks):
        super().hold(blocks)
        for block in blocks:
            self.holders[block] = min(self.holders[block], 2)

    def free_count(self):
        return None


@breaks("blocks-are-conserved", "blocks are lost")
class SpareDraftBlocksLeak(Toy):
    def leave(self, sequence, finished):
        del sequence.table[-(-sequence.scheduled // self.size) :]
        super().leave(sequence, finished)


@breaks("blocks-are-conserved", "blocks count twice")
class AbortFreesAPreemptedRequestAgain(Toy):
    def leave(self, sequence, finished):
        if not sequence.table:
            self.free_queue += sequence.last_table[-1:]
        sequence.last_table = sequence.table
        super().leave(sequence, finished)


@breaks("blocks-are-conserved", "blocks count twice")
class FreesASharedBlockTwiceInOneCall(FreesAfterThePass):
    """It drops every reference first, and then frees each block of the list that has none."""

    def commit(self):
        blocks, self.deferred = [block for table in self.deferred for block in table], ()
        self.drop(blocks)
        super().commit()


@breaks("slots-cover-the-step", "too few slots for drafts")
class RoomForOnlyOneDraft(Toy):
    def blocks_needed(self, sequence, end):
        return -(-(end + bool(sequence.drafts)) // self.size)


@breaks("tables-are-stable")
class MovesAPartialBlockWithoutCopying(Toy):
    def allocate(self, sequence, chunk, hit=()):
        if sequence.scheduled % self.size and len(self.free_queue) > 4:
            index = sequence.scheduled // self.size
            old, sequence.table[index] = sequence.table[index], self.take()
            self.drop([old])
        return super().allocate(sequence, chunk, hit)


@breaks("hit-is-sound", "differs in lora")
class MergesBlocksOfDifferentAdapters(PublishesAtCommit):
    traits = replace(PublishesAtCommit.traits, merges_duplicates=True)

    def commit(self):
        for sequence in self.sequences.values():
            base = replace(sequence, prompt=replace(sequence.prompt, lora=None))
            first_is_new = not sequence.published and sequence.scheduled >= self.size
            if first_is_new and (other := self.find(self.key(base, 0))):
                self.hold([other])
                self.drop(sequence.table[:1])
                sequence.table[0], sequence.published = other, 1
        super().commit()


@breaks("refusal-is-harmless")
class RefusalKeepsTheHit(Toy):
    def has_room(self, missing, hit):
        if not (room := super().has_room(missing, hit)):
            self.hold(hit)
        return room


@breaks("calls-succeed", "admit raised IndexError")
class ForgetsThatIdleHitsTakeRoom(Toy):
    def has_room(self, missing, hit):
        return missing <= len(self.free_queue)


# Safe, but of little use


@breaks("hit-is-longest", "misses a prompt block")
class NeverHits(Toy):
    def lookup(self, sequence):
        return []


@breaks("hit-is-longest")
class RecycledBlocksAreNeverCachedAgain(Toy):
    profile = None
    recycled = frozenset()

    def take(self):
        self.recycled |= {self.free_queue[0]} & self.keys.keys()
        return super().take()

    def find(self, key):
        block = super().find(key)
        return None if block in self.recycled else block


@breaks("hit-is-longest", "misses a decoded block")
class NeverPublishesDecodedBlocks(Toy):
    def allocated(self, sequence):
        self.publish(sequence, min(sequence.scheduled, len(sequence.prompt.tokens)))


@breaks("hit-is-longest")
class EvictsOnRefusalWithoutSayingSo(Toy):
    def has_room(self, missing, hit):
        if not (room := super().has_room(missing, hit)):
            self.keys = {block: key for block, key in self.keys.items() if self.holders[block]}
        return room


@breaks("what-fits-is-admitted")
class CountsCachedBlocksAsTakenWhileBusy(Toy):
    def has_room(self, missing, hit):
        unkeyed = sum(block not in self.keys for block in self.free_queue)
        return super().has_room(missing, hit) and (missing <= unkeyed or not self.busy())


@breaks("pool-is-recovered")
class LeaksAfterAnAbortAndKeepsNoCount(Toy):
    profile = None

    def leave(self, sequence, finished):
        if not finished and sequence.scheduled % self.size:
            sequence.table.pop()
        super().leave(sequence, finished)

    def free_count(self):
        return None


@breaks("idle-reset-succeeds")
class PreemptedRequestsBlockReset(Toy):
    def busy(self):
        return bool(self.sequences)


# Right in all but the order


@breaks("follows-profile")
class FreesHeadFirst(Toy):
    def give_back(self, freed):
        unkeyed = [block for block in freed if block not in self.keys]
        super().give_back(unkeyed + [block for block in freed[::-1] if block in self.keys])


@breaks("follows-profile")
class UnkeyedBlocksJoinTheBack(Toy):
    def give_back(self, freed):
        self.free_queue += freed


@breaks("follows-profile")
class NewestCopyServes(Toy):
    def find(self, key):
        return next((block for block in reversed(self.keys) if self.keys[block] == key), None)
