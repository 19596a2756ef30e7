"""Budgets with one fault each, and the law that is meant to catch it."""

from cachelaw import Adapter
from cachelaw_spec.budget import CONTRACT, Allowance, Budget, Built, Emptied


class Plain:
    """Right."""

    refusal = "raise max_num_batched_tokens"

    def __init__(self, config):
        pass

    def build(self, op):
        self.settings = s = op.settings
        counts = {m: self.count(op, m) for m in op.modalities if self.needs_room(m)}
        counts = {m: tokens for m, tokens in counts.items() if tokens is not None}
        if self.refuses(largest := max(counts.values(), default=0)):
            return Built(None, self.refusal)
        requests = (s.requested_compute_budget, s.requested_cache_size)
        sizes = [self.size(request, largest) if counts else 0 for request in requests]
        encoder = self.encoder_budget(*sizes)
        rows = [self.row(m, tokens, encoder) for m, tokens in counts.items() if m.limit]
        rows.sort(key=lambda row: row.modality)
        return Built(Budget(*sizes, encoder, tuple(rows), self.largest(rows) if rows else None))

    def reset_cache(self, op):
        return Emptied()

    def needs_room(self, modality):
        return modality.limit or modality.accepts_embeddings

    def count(self, op, modality):
        if not op.measured:
            return modality.tokens
        return sum(map(self.measure, modality.placeholders)) if modality.placeholders else None

    def measure(self, placeholder):
        return placeholder.embeds

    def refuses(self, largest):
        s = self.settings
        unsplit = [s.max_model_len * (not s.chunked_prefill), largest * (not s.chunked_mm_input)]
        return max(s.max_num_seqs, *unsplit) > s.max_num_batched_tokens

    def size(self, request, largest):
        return max(self.settings.max_num_batched_tokens if request is None else request, largest)

    def encoder_budget(self, compute, cache):
        return min(compute, cache)

    def row(self, modality, tokens, encoder):
        if not tokens:
            return Allowance(modality.name, 0, 0, 0)
        prompt = self.per_prompt(modality.limit, tokens)
        return Allowance(modality.name, tokens, prompt, self.per_batch(encoder, tokens, prompt))

    def per_prompt(self, limit, tokens):
        return max(1, min(limit, self.settings.max_model_len // tokens))

    def per_batch(self, encoder, tokens, prompt):
        return max(1, min(encoder // tokens, self.prompts(tokens) * prompt))

    def prompts(self, tokens):
        s = self.settings
        whole = s.max_num_seqs if s.chunked_prefill else s.max_num_batched_tokens // tokens
        return min(s.max_num_seqs, whole)

    def largest(self, rows):
        return max(reversed(rows), key=lambda row: row.tokens_per_item).modality


class SplitsAnyItem(Plain):
    def refuses(self, largest):
        return super().refuses(0)


class RefusesAnItemOfExactlyABatch(Plain):
    def refuses(self, largest):
        return super().refuses(largest + 1)


class RefusesWithoutAWord(Plain):
    refusal = "invalid configuration"


class MeasuresGaps(Plain):
    def measure(self, placeholder):
        return placeholder.embeds + placeholder.gaps


class HasNoRoomForEmbeddings(Plain):
    def needs_room(self, modality):
        return modality.limit


class SizesForDisabledModalities(Plain):
    def needs_room(self, modality):
        return True


class TrustsTheComputeBudget(Plain):
    def encoder_budget(self, compute, cache):
        return compute


class IgnoresTheModelLength(Plain):
    def per_prompt(self, limit, tokens):
        return limit


class DividesInFloatingPoint(Plain):
    def per_batch(self, encoder, tokens, prompt):
        return max(1, min(int(encoder / tokens), self.prompts(tokens) * prompt))


class RoundsUp(Plain):
    def per_batch(self, encoder, tokens, prompt):
        return super().per_batch(encoder + tokens - 1, tokens, prompt)


class AlwaysChunksPrefill(Plain):
    def prompts(self, tokens):
        return self.settings.max_num_seqs


class AllowsAnItemWithoutTokens(Plain):
    def row(self, modality, tokens, encoder):
        return (
            super().row(modality, tokens, encoder) if tokens else Allowance(modality.name, 0, 1, 1)
        )


class ForbidsAnItemLongerThanTheModel(Plain):
    def per_prompt(self, limit, tokens):
        return min(limit, self.settings.max_model_len // tokens)


class TakesOneItemFromEachPrompt(Plain):
    def per_batch(self, encoder, tokens, prompt):
        return super().per_batch(encoder, tokens, 1)


class NamesTheMostItems(Plain):
    def largest(self, rows):
        return max(rows, key=lambda row: row.items_per_batch).modality


class BreaksTiesTheOtherWay(Plain):
    """Right, unless it claims the profile."""

    def largest(self, rows):
        return super().largest(rows[::-1])


class NeverResets(Plain):
    def reset_cache(self, op):
        return Emptied(item_is_left=True)


class DividesByZeroTokens(Plain):
    def row(self, modality, tokens, encoder):
        self.per_prompt(modality.limit, tokens)
        return super().row(modality, tokens, encoder)


WRONG = {
    SplitsAnyItem: ("budget.impossible-is-refused", "a whole item exceeds a batch"),
    RefusesAnItemOfExactlyABatch: ("budget.possible-is-accepted", None),
    RefusesWithoutAWord: ("budget.refusal-names-setting", None),
    MeasuresGaps: ("budget.table-is-exact", "another count"),
    HasNoRoomForEmbeddings: ("budget.largest-item-fits", None),
    SizesForDisabledModalities: ("budget.requests-are-kept", None),
    TrustsTheComputeBudget: ("budget.encoder-budget-is-least", None),
    IgnoresTheModelLength: ("budget.prompt-is-within-limits", None),
    RoundsUp: ("budget.batch-fits-encoder", None),
    DividesInFloatingPoint: ("budget.batch-fits-encoder", None),
    AlwaysChunksPrefill: ("budget.batch-fits-prompts", None),
    AllowsAnItemWithoutTokens: ("budget.no-tokens-no-items", None),
    ForbidsAnItemLongerThanTheModel: ("budget.one-item-is-allowed", None),
    TakesOneItemFromEachPrompt: ("budget.no-room-is-wasted", "expected more items per batch"),
    NamesTheMostItems: ("budget.largest-is-largest", None),
    NeverResets: ("budget.reset-empties-cache", None),
    DividesByZeroTokens: ("budget.calls-succeed", "build raised ZeroDivisionError"),
    BreaksTiesTheOtherWay: ("budget.follows-profile", None),
}


def adapter_for(cache_class):
    traits = CONTRACT.profiles["vllm-0.35"].traits
    return Adapter("budget", cache_class, traits=traits, profile="vllm-0.35")
