"""The whole of SGLang's scheduler process, serving the exact model. From 1.0.1."""

import importlib
import os
import sys
from functools import partial
from unittest.mock import MagicMock

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.sglang import IS_LEGACY, VERSION, stand_in
from cachelaw.engines.sglang.whole.settings import SETUPS, Setup
from cachelaw_spec import engine


def _traits(setup: Setup) -> engine.Traits:
    return engine.Traits(
        layers=setup.layers,
        overlaps=setup.overlaps is None,
        aborts=True,
        resets=True,
        changes_weights=True,
        reset_preempts=True,
        priorities=True,
        stops=True,
        salt=True,
        host_tier=bool(setup.host_policy),
        cached_tokens=True,
        reuses=setup.snapshots,
        counts_memory=True,
        prebuilt=True,
        block_sizes=(1, 2, 4) if setup.snapshots else (1,),
    )


def _adapters() -> list[Adapter]:
    # SGLang reads the first as it is imported. The others keep it from looking for a network.
    os.environ.update(
        SGLANG_EXTERNAL_MODEL_PACKAGE="cachelaw.engines.sglang.whole",
        SGLANG_HOST_IP="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
        HF_HUB_OFFLINE="1",
    )
    stand_in("uvicorn")
    if isinstance(sys.modules.get("torchvision"), MagicMock):  # This module needs the real one.
        sys.modules["sglang.srt.multimodal.exact_gpu_image_preprocess"] = MagicMock()
    client = importlib.import_module("cachelaw.engines.sglang.whole.client")
    return [
        Adapter(
            "engine",
            partial(client.SglangEngine, setup=setup),
            subject=setup.name,
            traits=_traits(setup),
            version=VERSION,
        )
        for setup in SETUPS
    ]


ADAPTERS = [] if IS_LEGACY else _adapters()
