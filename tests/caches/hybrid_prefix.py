"""Caches with one fault each in their groups, connector, lookahead or events."""

from dataclasses import replace

from cachelaw_spec.prefix import Event, prefix_of
from caches.toy_hybrid import AnnouncesEachKeyOnce, HybridToy, adapter_for

__all__ = ["WRONG", "adapter_for"]

WRONG = {}


def breaks(law, cause):
    def register(cache_class):
        WRONG[cache_class] = (f"prefix.{law}", cause)
        return cache_class

    return register


# Groups and windows


@breaks("hit-is-sound", "differs in group")
class KeyOmitsTheGroup(HybridToy):
    def find(self, group, key):
        return next((block for block, name in self.keys.items() if name[1] == key), None)


@breaks("window-is-backed", "a gap in a hit's window")
class HitWindowIsRoundedDown(HybridToy):
    def serves(self, sequence, group, count):
        whole = ((self.config.windows[group] or 10**6) - 1) // self.size
        return None not in self.row(sequence, group, count)[-max(1, whole) :]


@breaks("window-is-backed", "a gap in a hit's window")
class GroupsAreAskedOnlyOnce(HybridToy):
    """A later group shortens the hit, to where an earlier window has a gap."""

    def lookup(self, sequence):
        count = self.most_hit_blocks(sequence)
        for group in reversed(self.groups):
            count = self.longest(sequence, [group], count)
        return [self.row(sequence, group, count) for group in self.groups]


@breaks("window-is-backed", "released too early")
class SlidesOneTokenEarly(HybridToy):
    def slide(self, sequence):
        super().slide(replace(sequence, scheduled=sequence.scheduled + 1))


@breaks("window-slides", "keeps a block")
class NeverSlides(HybridToy):
    def slide(self, sequence):
        pass


@breaks("blocks-are-conserved", "blocks are lost")
class SlidingLeaksTheBlocks(HybridToy):
    def slide(self, sequence):
        queue = list(self.free_queue)
        super().slide(sequence)
        self.free_queue = queue


@breaks("hit-is-longest", "misses a prompt block")
class WindowNeedsTheWholePrefix(HybridToy):
    def serves(self, sequence, group, count):
        return all(self.find(group, self.key(sequence, i)) is not None for i in range(count))


# A connector


@breaks("held-blocks-are-safe", "in two groups")
class TakesBlocksBeforeHoldingEveryHit(HybridToy):
    def fill(self, tables, length, hits):
        for table in tables:
            super().fill([table], length, hits)


@breaks("loads-land-first", "still loading")
class PublishesWhileLoading(HybridToy):
    def allocated(self, sequence):
        self.publish(sequence)


@breaks("written-before-read", "never written")
class PublishesALoadThatWasGivenUp(HybridToy):
    def abort(self, op):
        self.publish(self.sequences[op.request])
        return self.release(op)


# A draft model


@breaks("lookahead-is-sound", "followed by something else")
class LookaheadKeyOmitsMedia(HybridToy):
    def key(self, sequence, index):
        end = (index + 1) * self.size
        return repr((prefix_of(sequence.text, end), sequence.text.tokens[: end + self.lookahead]))


@breaks("lookahead-is-sound", "followed by something else")
class DropsTheLastHitBlock(HybridToy):
    """The block after the hit matches, but the hit's last block may be another text's copy."""

    traits = replace(HybridToy.traits, max_lookahead=1, shortens_hits=True)

    def __init__(self, config):
        super().__init__(config)
        self.lookahead = 0

    def slots(self, end):
        return super().slots(end + self.config.lookahead)

    def lookup(self, sequence):
        count = len(super().lookup(sequence)[0])
        count = self.longest(sequence, self.groups, max(0, count - self.config.lookahead))
        return [self.row(sequence, group, count) for group in self.groups]


@breaks("window-is-backed", "a gap in a hit's window")
class DropsTheLastHitBlockOfAWindow(DropsTheLastHitBlock):
    """The window moves back with the hit, onto a block that the lookup left out."""

    def lookup(self, sequence):
        rows = HybridToy.lookup(self, sequence)
        return [row[: max(0, len(row) - self.config.lookahead)] for row in rows]


@breaks("slots-cover-the-step", "too few slots for the lookahead")
class NoSlotsForTheLookahead(HybridToy):
    def slots(self, end):
        return end


# Events


@breaks("events-are-attributable", "tokens do not match keys")
class SkippedBlocksKeepTheirTokens(HybridToy):
    def announce(self, sequence, group, kept, fresh):
        self.events.append(self.stored(sequence, group, kept, fresh))


@breaks("events-are-attributable", "no request has those blocks")
class EveryEventStartsAText(HybridToy):
    def stored(self, *arguments):
        return replace(super().stored(*arguments), parent=None)


@breaks("events-are-attributable", "unknown parent")
class ParentIsWrittenAnotherWay(HybridToy):
    def stored(self, *arguments):
        event = super().stored(*arguments)
        return replace(event, parent=event.parent and event.parent.upper())


@breaks("events-are-attributable", "no such group")
class GroupsCountFromOne(HybridToy):
    def stored(self, sequence, group, indices, span):
        return super().stored(sequence, group + 1, indices, span)


@breaks("events-are-balanced", "removed but not stored")
class RemovalsOmitTheGroup(HybridToy):
    def removed(self, group, key):
        super().removed(0, key)


@breaks("events-are-balanced", "removed but not stored")
class StoresOnceAndRemovesEachCopy(AnnouncesEachKeyOnce):
    def removed(self, group, key):
        self.events.append(Event("removed", (key,), group=group))


@breaks("events-are-balanced", "stored twice")
class AnnouncesDuplicatesWithoutSayingSo(HybridToy):
    traits = AnnouncesEachKeyOnce.traits


@breaks("events-predict-hits", "misses what was announced")
class WindowsDoNotAnnounceRemovals(HybridToy):
    def removed(self, group, key):
        if not self.config.windows[group]:
            super().removed(group, key)


@breaks("events-predict-hits", "misses what was announced")
class ResetIsNotAnnounced(HybridToy):
    def cleared(self):
        pass


@breaks("events-predict-hits", "hits what was not announced")
class DecodedBlocksAreNotAnnounced(HybridToy):
    def announce(self, sequence, group, kept, fresh):
        prompt = [index for index in kept if (index + 1) * self.size <= sequence.prompt_length]
        super().announce(sequence, group, prompt, fresh)
