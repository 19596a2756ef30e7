"""What the schedulers of this release of vLLM support."""

from dataclasses import replace
from typing import Literal

from vllm.v1.core.sched.scheduler import Scheduler

from cachelaw.engines.vllm import releases
from cachelaw.engines.vllm.releases import since, takes
from cachelaw.engines.vllm.scheduler_groups import STATE_OPTIONS
from cachelaw.engines.vllm.scheduler_setup import OPTIONS
from cachelaw_spec import scheduler
from cachelaw_spec.scheduler.traits import Layouts

_WINDOWS: Layouts = (("full", "sliding"), ("sliding", "full"), ("sliding",))
_MORE_WINDOWS: Layouts = (("full", "sliding", "sliding"),) if releases.MIXES_WINDOWS else ()
_CHUNKS: Layouts = (("full", "chunked-local"),) if since("0.35.0") else ()  # With EAGLE too.
_HYBRIDS: Layouts = (("full", "state"), ("full", "state"), ("full", "sliding"))
STATES: Layouts = (
    ("full", "state"),  # The usual one, so it is drawn three times as often.
    ("full", "state"),
    ("full", "state"),
    ("state", "full"),
    ("state",),
    ("full", "state", "state"),
    ("full", "state", "sliding"),
)
_SCALES = ((2, 2), (2, 2), (4, 4), (1, 2), (2, 2, 2)) if since("0.35.0") else ()

SYNC = scheduler.Traits(
    salt=True,
    priorities=True,
    drafts=True,
    media=True,
    whole_items=True,
    sizes_encoder_cache=since("0.35.0"),
    reset_preempts=takes(Scheduler.reset_prefix_cache, "reset_running_requests"),
    resets_encoder=hasattr(Scheduler, "reset_encoder_cache"),
    lora=True,
    layouts=_WINDOWS + _MORE_WINDOWS + _CHUNKS,
    sessions=since("0.15.0"),
    lists_free_blocks=True,
    options=OPTIONS,
)
ASYNC = replace(
    SYNC,
    drafts=since("0.11.1"),
    drafts_must_fit=True,
    plans_in_flight=(2, 3) if since("0.15.0") else (2,),
)
TEXT = replace(
    ASYNC,
    media=False,
    whole_items=False,
    sizes_encoder_cache=False,
    resets_encoder=False,
    plans_in_flight=(1, 1, 2, 2, 3),
    layouts=(),
)
"""Where the subjects with state and transfers start from. Media are left to the two above."""


def with_state(traits: scheduler.Traits, layouts: Layouts) -> scheduler.Traits:
    """The same for models with recurrent layers."""
    options = traits.options + STATE_OPTIONS
    return replace(traits, state=True, layouts=layouts, scales=_SCALES, options=options)


def with_connector(
    other_end: Literal["host", "peer"], options: tuple[str, ...], windows: bool = True
) -> scheduler.Traits:
    """Before 0.23, vLLM's scheduler asserts that no state is ever loaded."""
    traits = replace(TEXT, layouts=(("full", "sliding"),) * windows)
    traits = with_state(TEXT, _HYBRIDS) if since("0.23.0") else traits
    options = tuple(dict.fromkeys(traits.options + options))
    return replace(
        traits, sessions=False, transfers=(other_end,), slow_transfers=True, options=options
    )
