"""The multimodal budget."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from cachelaw_impl.budget.limits import SchedulerLimits, at_least


class Placeholder(NamedTuple):
    """The tokens that stand for an item in a prompt."""

    length: int
    is_embed: Any = None
    """For each token, whether it takes an embedding: a list, array or tensor. None means all."""


class Clearable(Protocol):
    def clear(self) -> None: ...


DummyInput = Callable[[Mapping[str, int]], Mapping[str, Iterable[Placeholder]]]


@dataclass(frozen=True)
class Allowance:
    """How many of a modality's largest items fit, and the names of the limits that bind."""

    tokens_per_item: int
    items_per_prompt: int
    items_per_batch: int
    prompt_bound_by: tuple[str, ...]
    batch_bound_by: tuple[str, ...]


class Budget:
    """The encoder's budgets, and an `Allowance` in `modalities` for each one that it encodes.

    `limits` has each modality's most items in a prompt. `tokens_per_item` declares the embeddings
    of its largest item. If that is None, they are counted in the placeholders that `dummy_input`
    returns for one item of each modality. A modality without a count is left out. One with a limit
    of 0 that is in `accepts_embeddings` needs room in the cache, but gets no allowance.
    """

    def __init__(
        self,
        scheduler: SchedulerLimits,
        limits: Mapping[str, int],
        tokens_per_item: Mapping[str, int] | None = None,
        *,
        dummy_input: DummyInput | None = None,
        accepts_embeddings: Collection[str] = (),
        processor_cache: Clearable | None = None,
    ) -> None:
        self.scheduler, self._processor_cache = scheduler, processor_cache
        if isinstance(accepts_embeddings, str):
            raise TypeError(f"accepts_embeddings must be a list, not {accepts_embeddings!r}")
        limits = {name: at_least(0, f"the limit of {name}", n) for name, n in limits.items()}
        active = sorted(name for name in limits if limits[name] or name in accepts_embeddings)
        if tokens_per_item is None:
            tokens_per_item = _measure(dummy_input, active) if active else {}
        counts = {
            name: at_least(0, f"the tokens per item of {name}", count)
            for name, count in tokens_per_item.items()
        }
        tokens = {name: counts[name] for name in active if name in counts}
        self.compute_budget, self.cache_size = self._budgets(tokens) if tokens else (0, 0)
        self.modalities: Mapping[str, Allowance] = {
            name: self._allowance(limits[name], count)
            for name, count in tokens.items()
            if limits[name]
        }

    @property
    def encoder_budget(self) -> int:
        """The most embeddings that one step can compute and keep."""
        return min(self.compute_budget, self.cache_size)

    @property
    def largest_modality(self) -> str | None:
        """The one with the most tokens in an item, and of several, the last in the alphabet."""
        table = self.modalities
        return max(table, key=lambda name: (table[name].tokens_per_item, name), default=None)

    def reset_cache(self) -> None:
        """Empty the processor cache, in which dummy inputs may have left items."""
        if self._processor_cache is not None:
            self._processor_cache.clear()

    def _budgets(self, tokens: Mapping[str, int]) -> tuple[int, int]:
        scheduler, batch = self.scheduler, self.scheduler.max_num_batched_tokens
        largest, name = max((count, name) for name, count in tokens.items())
        if largest > batch and not scheduler.chunked_mm_input:
            raise ValueError(
                f"max_num_batched_tokens ({batch}) must be at least the tokens per item of "
                f"{name} ({largest}), since chunked_mm_input is off"
            )
        compute = scheduler.requested_compute_budget
        return (
            max(batch if compute is None else compute, largest),
            max(scheduler.requested_cache_size or batch, largest),
        )

    def _allowance(self, limit: int, tokens: int) -> Allowance:
        if not tokens:
            return Allowance(0, 0, 0, (), ())
        scheduler = self.scheduler
        per_prompt, prompt_bound_by = _tightest(
            {"limit": limit, "max_model_len": scheduler.max_model_len // tokens}
        )
        bounds = {
            "compute_budget": self.compute_budget // tokens,
            "cache_size": self.cache_size // tokens,
            "max_num_seqs": scheduler.max_num_seqs * per_prompt,
        }
        if not scheduler.chunked_prefill:
            prompts = scheduler.max_num_batched_tokens // tokens
            bounds["max_num_batched_tokens"] = prompts * per_prompt
        per_batch, batch_bound_by = _tightest(bounds)
        return Allowance(tokens, per_prompt, per_batch, prompt_bound_by, batch_bound_by)


def _tightest(bounds: Mapping[str, int]) -> tuple[int, tuple[str, ...]]:
    """The least bound, though never under one item, and the names of those that are least."""
    least = min(bounds.values())
    return max(1, least), tuple(name for name, bound in bounds.items() if bound == least)


def _measure(dummy_input: DummyInput | None, names: Iterable[str]) -> dict[str, int]:
    if dummy_input is None:
        raise ValueError("give tokens_per_item, or a dummy_input to measure them from")
    placeholders = dummy_input(dict.fromkeys(names, 1))
    return {name: sum(_embeds(name, p) for p in found) for name, found in placeholders.items()}


def _embeds(name: str, placeholder: Placeholder) -> int:
    length = at_least(0, f"the length of a placeholder of {name}", placeholder.length)
    if (mask := placeholder.is_embed) is None:
        return length
    flags = mask.tolist() if hasattr(mask, "tolist") else mask
    if len(flags) != length or any(flag not in (False, True) for flag in flags):
        raise ValueError(f"is_embed of a placeholder of {name} must be a row of {length} booleans")
    return sum(map(bool, flags))
