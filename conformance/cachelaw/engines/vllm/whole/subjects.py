"""The engines that are checked."""

import gc
import importlib
from functools import cache, partial

from vllm.utils import cpu_resource_utils

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.vllm import releases
from cachelaw.engines.vllm.whole import copies, settings
from cachelaw.engines.vllm.whole.client import Client
from cachelaw.engines.vllm.whole.plugins import IS_INTERPRETED
from cachelaw.engines.vllm.whole.settings import Variant, vllm_config
from cachelaw.engines.vllm.whole.start import ON_CPU
from cachelaw_spec.engine import Config, Traits
from cachelaw_spec.kv.exact import Layer

_WINDOW, _STATE = (Layer(), Layer("sliding", 4), Layer()), (Layer(), Layer("state"))
_AUTO = (settings.AUTO_LENGTH,)
_LAYOUTS = (settings.ONE_GROUP, settings.WIDE_WINDOW, settings.PACKED)
VARIANTS = {
    "sync": Variant(overlaps=False, priorities=True),
    "async": Variant(overlaps=True, priorities=True),
    "window": Variant(layers=_WINDOW, options=_AUTO + _LAYOUTS),
    "state": Variant(layers=_STATE, options=_AUTO),
    "partial-state": Variant(layers=_STATE, partial_hits=True, options=_AUTO),
    "uncached": Variant(
        layers=_STATE, prefix_caching=False, priorities=True, options=(settings.ABORT_BY_NAME,)
    ),
    "images": Variant(images=True),
    "lora": Variant(lora=True),
    "offload": Variant(connector="OffloadingConnector"),
    "simple-offload": Variant(connector="SimpleCPUOffloadConnector"),
}
RUNNER = "StandaloneCPUModelRunner"
if IS_INTERPRETED or not ON_CPU:
    RUNNER = "GPUModelRunner.interpreted" if IS_INTERPRETED else "GPUModelRunner"
    VARIANTS["drafts"] = Variant(drafts=True)  # The standalone runner refuses them.


def _adapter(subject: str, variant: Variant) -> Adapter:
    traits = Traits(
        layers=variant.layers,
        aborts=True,
        resets=True,
        changes_weights=True,
        reset_preempts=True,
        several_answers=True,
        priorities=variant.priorities,
        stops=True,
        salt=True,
        overlaps=variant.overlaps is None,
        drafts=variant.drafts,
        lora=variant.lora,
        media=variant.images,
        whole_items=variant.images,
        host_tier=variant.connector is not None,
        cached_tokens=True,
        reuses=variant.prefix_caching,
        counts_memory=True,
        block_sizes=(2, 4) if variant.partial_hits else (1, 2, 4),
        options=variant.options,
    )
    version = f"{releases.VERSION}{'.' if '+' in releases.VERSION else '+'}{RUNNER}"
    client = partial(Client, variant)
    return Adapter("engine", client, traits=traits, subject=subject, version=version)


def _prepare_forks() -> None:
    """Do once what each fork of this process would repeat, such as three seconds of imports."""
    config = Config(block_size=2, num_blocks=2, token_budget=2, max_requests=1)
    vllm_config(VARIANTS["sync"], config)
    for name in ("renderers.hf", "v1.worker.cpu_worker", "v1.worker.cpu.standalone_model_runner"):
        importlib.import_module(f"vllm.{name}")
    gc.freeze()  # Each start collects garbage.
    cpu_resource_utils._get_cpu_list = cache(cpu_resource_utils._get_cpu_list)  # It runs lscpu.


if ON_CPU:
    _prepare_forks()
    copies.install()
ADAPTERS = [_adapter(*each) for each in VARIANTS.items()]
