"""The subjects, and the server arguments that a subject and a `Config` come to."""

from dataclasses import dataclass
from typing import Any

from cachelaw_spec.engine import Config
from cachelaw_spec.kv.exact import Layer

WINDOW = 4
ENVIRONMENT = {
    "SGLANG_RETRACT_DECODE_STEPS": "1",
    "SGLANG_SWA_EVICTION_INTERVAL": "2",
    "SGLANG_MAMBA_CONV_DTYPE": "float32",
}
"""The first two are counts of tokens, whose defaults are larger than these pools."""


@dataclass(frozen=True)
class Setup:
    name: str
    overlaps: bool | None = None
    """Whether it runs the overlap loop. None leaves that to the `Config`."""
    layers: tuple[Layer, ...] = (Layer(),)
    core: str = "rust"
    mixes: bool = False
    """A batch may hold both prefills and decodes, and the longest hit goes first."""
    host_policy: str | None = None
    snapshots: bool = True
    """Without them, a state is kept only where a chunk ends, so a repeat is promised no hit.
    SGLang then allows only the normal loop, and pages of 1."""


_SLIDING, _STATE = (Layer(), Layer("sliding", WINDOW)), (Layer(), Layer("state"))
SETUPS = (
    Setup("normal", overlaps=False),
    Setup("overlap", overlaps=True),
    Setup("mixed", core="python", mixes=True),
    Setup("sliding", layers=_SLIDING),
    Setup("mamba", layers=_STATE),
    Setup("mamba-no-buffer", overlaps=False, layers=_STATE, snapshots=False),
    Setup("hicache", host_policy="write_through"),
    Setup("hicache-write-back", core="python", host_policy="write_back"),
    Setup("hicache-sliding", layers=_SLIDING, core="python", host_policy="write_through"),
)


def state_interval(config: Config) -> int:
    """A state can be kept after every so many tokens. It is 256 by default."""
    return max(2, config.block_size)


def server_arguments(setup: Setup, config: Config) -> dict[str, Any]:
    page = config.block_size
    overlaps = config.overlaps if setup.overlaps is None else setup.overlaps

    def whole_pages(tokens: int) -> int:
        return -(-tokens // page) * page

    # SGLang refuses a prompt within six tokens of the pool, and cuts an answer within two pages.
    pool = whole_pages(config.max_length + max(5, 2 * page))
    chunk = whole_pages(config.max_chunk or config.token_budget)
    arguments: dict[str, Any] = {
        "device": "cpu",
        "attention_backend": "torch_native",
        "dtype": "float32",
        "load_format": "dummy",
        "skip_tokenizer_init": True,
        "grammar_backend": "none",
        "random_seed": 0,
        "disable_overlap_schedule": not overlaps,
        "enable_mixed_chunk": setup.mixes,
        "schedule_policy": "lpm" if setup.mixes and not config.priorities else "fcfs",
        "page_size": page,
        "max_total_tokens": pool,
        "chunked_prefill_size": chunk,
        "max_running_requests": config.max_requests,
        # It keeps this much room for answers. With little, it must retract requests later.
        "schedule_conservativeness": 1.0 if config.whole_prompt_must_fit else 0.05,
    }
    if config.priorities:
        arguments |= {
            "enable_priority_scheduling": True,
            "schedule_low_priority_values_first": True,
            "priority_scheduling_preemption_threshold": 0,
        }
    if setup.layers == _SLIDING:
        window_pool = whole_pages(2 * WINDOW + 2 * chunk + 4 * page)
        arguments["swa_full_tokens_ratio"] = min(1.0, window_pool / pool)
    if setup.layers == _STATE:
        # As with the defaults, a lone prompt's chunks end where a state can be kept.
        arguments["chunked_prefill_size"] += -chunk % state_interval(config) * setup.snapshots
        arguments |= {
            "mamba_radix_cache_strategy": "extra_buffer" if setup.snapshots else "no_buffer",
            "mamba_track_interval": state_interval(config),
            "max_mamba_cache_size": (5 if setup.snapshots else 3) * config.max_requests,
        }
    if setup.host_policy:
        arguments |= {
            "enable_hierarchical_cache": True,
            "hicache_write_policy": setup.host_policy,
            "hicache_io_backend": "direct",
            "hicache_mem_layout": "layer_first",
            "hicache_ratio": 1 + config.host_blocks * page / pool,
        }
    return arguments
