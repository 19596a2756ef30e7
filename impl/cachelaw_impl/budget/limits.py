"""The scheduler's settings that a budget depends on."""

import operator
from dataclasses import InitVar, dataclass


def at_least(least: int, name: str, value: int) -> int:
    """`value` as an int. Raises an error that names it if it is no integer, or too small."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


@dataclass(frozen=True, kw_only=True)
class SchedulerLimits:
    """Settings that no scheduler could run with are refused by name, unless `strict` is False."""

    max_model_len: int
    max_num_seqs: int
    max_num_batched_tokens: int
    chunked_prefill: bool = True
    chunked_mm_input: bool = True
    """Whether the tokens of one item may be split across steps."""
    requested_compute_budget: int | None = None
    """None means `max_num_batched_tokens`."""
    requested_cache_size: int | None = None
    """None means `max_num_batched_tokens`, as does 0 where it is not refused."""
    strict: InitVar[bool] = True

    def __post_init__(self, strict: bool) -> None:
        for name in ("max_model_len", "max_num_seqs", "max_num_batched_tokens"):
            at_least(int(strict), name, getattr(self, name))
        if self.requested_compute_budget is not None:
            at_least(0, "requested_compute_budget", self.requested_compute_budget)
        if self.requested_cache_size is not None:
            at_least(int(strict), "requested_cache_size", self.requested_cache_size)
        for name in ("chunked_prefill", "chunked_mm_input"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if strict:
            self._require_a_batch_to_hold("max_num_seqs", "each sequence needs a token")
            if not self.chunked_prefill:
                self._require_a_batch_to_hold("max_model_len", "chunked_prefill is off")

    def _require_a_batch_to_hold(self, name: str, why: str) -> None:
        if self.max_num_batched_tokens < getattr(self, name):
            raise ValueError(
                f"max_num_batched_tokens ({self.max_num_batched_tokens}) must be at least "
                f"{name} ({getattr(self, name)}), since {why}"
            )
