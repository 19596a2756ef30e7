"""What vLLM's core does around each plan in order to keep prefills from slowing decodes."""

from random import Random
from typing import Any

from vllm.config import SchedulerConfig

from cachelaw.engines.vllm.releases import since, takes
from cachelaw_spec.scheduler import Config

INTERVAL, HOLD = "prefill interval", "prefill hold"
OPTIONS = (INTERVAL,) * since("0.35.0") + (HOLD,) * takes(SchedulerConfig, "enable_prefill_hold")

_OTHER_RANKS = 15
_DECODE_SECONDS = 0.25
"""A quarter of the longest hold."""


def settings(config: Config, stages: int) -> dict[str, Any]:
    """For the `SchedulerConfig`. vLLM refuses a hold beside an interval, or in a pipeline."""
    if HOLD in config.options and stages == 1:
        return {"enable_prefill_hold": True}
    return {"prefill_schedule_interval": 2} if INTERVAL in config.options else {}


class Pacing:
    def __init__(self, engine: Any, config: Config) -> None:
        self._engine, self._executed_steps = engine, 0
        self._interval = engine.scheduler_config.prefill_schedule_interval if OPTIONS else 1
        self._ranks = _Ranks(engine, config) if getattr(engine, "prefill_hold", None) else None

    def schedule(self) -> Any:
        if self._ranks:
            self._ranks.synchronize()
        is_off_beat = self._executed_steps % self._interval
        output = self._engine.schedule(True) if is_off_beat else self._engine.schedule()
        self._executed_steps += output.total_num_scheduled_tokens > 0
        return output


class _Ranks:
    """Data-parallel ranks in lockstep with the real one. They decode, and now and then have a
    prompt, which they hold back as it does. A step takes a made-up time, the same in every run.
    """

    def __init__(self, engine: Any, config: Config) -> None:
        self._engine, self._budget, self._random = engine, config.token_budget, Random(0)
        self._waiting = [0] * _OTHER_RANKS

    def synchronize(self) -> None:
        own = self._engine.collect_dp_state()
        ran = [0] * _OTHER_RANKS if self._engine.prefill_hold.hold else self._waiting
        arrivals = self._random.choices((0, 1, self._budget), k=_OTHER_RANKS)
        is_busy = self._random.random() < 0.4
        self._waiting = [
            waiting - done or new * is_busy
            for waiting, done, new in zip(self._waiting, ran, arrivals, strict=True)
        ]
        longest = max(own.done_tokens, *ran)
        seconds = _DECODE_SECONDS * (1 + bool(longest) / 2 + longest / self._budget)
        seconds *= self._random.lognormvariate(0, 0.3)
        others = [
            type(own)(1, seconds, done, bool(waiting), waiting, 4, bool(waiting))
            for done, waiting in zip(ran, self._waiting, strict=True)
        ]
        is_idle = not (self._engine.has_unfinished_requests() or any(self._waiting))
        self._engine.update_dp_state([own._replace(period=seconds), *others], all_idle=is_idle)
