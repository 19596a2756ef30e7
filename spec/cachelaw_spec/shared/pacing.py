"""How long the evictor waits between rounds, and so its share of the write lock."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Pacing:
    evict_from: float = 0.5
    max_duty_at: float = 1.0
    max_duty: float = 0.1
    min_duty: float = 1e-6
    min_round_seconds: float = 0.001
    max_pause_seconds: float = 15.0


def duty(pacing: Pacing, utilization: float) -> float:
    """The share of time to hold the lock: it grows with the square of the way to full."""
    if utilization >= pacing.max_duty_at:
        return pacing.max_duty
    if utilization <= pacing.evict_from:
        return pacing.min_duty
    way = (utilization - pacing.evict_from) / (pacing.max_duty_at - pacing.evict_from)
    return max(pacing.min_duty, pacing.max_duty * way**2)


def pause_seconds(pacing: Pacing, utilization: float, held_seconds: float, deleted: bool) -> float:
    """The wait after a round that held the lock for `held_seconds`."""
    if utilization < pacing.evict_from or not deleted:
        return pacing.max_pause_seconds
    held = max(pacing.min_round_seconds, held_seconds)
    return min(pacing.max_pause_seconds, held / duty(pacing, utilization) - held)
