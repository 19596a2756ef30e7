"""Builds SGLang's `Scheduler` as its own process does, with queues where its sockets were."""

import gc
import importlib
import json
import logging
import os
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zmq
from sglang.srt.managers import scheduler
from sglang.srt.managers.scheduler_components import ipc_channels
from sglang.srt.server_args import PortArgs, ServerArgs

from cachelaw.adapters.devices import asked_device
from cachelaw.engines.sglang.whole import device, model, settings
from cachelaw.errors import EngineError
from cachelaw_spec.engine import Config

# SGLang would import these again in each build, or in each history's first step.
for _module in (
    "srt.model_executor.model_runner",
    "srt.mem_cache.kv_cache_configurator",
    "srt.mem_cache.unified_radix_cache",
    "srt.layers.attention.hybrid_linear_attn_backend",
    "srt.layers.attention.dsv4.unified_kv_gate",
    "kernels.ops.sampling.argmax_jit",
):
    importlib.import_module(f"sglang.{_module}")
gc.freeze()  # A build collects garbage, which in a fork would copy every page of the heap.


class Socket:
    """One direction of the scheduler's talk with the front end."""

    def __init__(self) -> None:
        self.messages: deque[Any] = deque()
        self.on_empty: Callable[[], None] = lambda: None

    def send(self, message: Any, **_options: Any) -> None:
        self.messages.append(message)

    def recv(self, **_options: Any) -> Any:
        if not self.messages:
            self.on_empty()
            raise zmq.Again
        return self.messages.popleft()

    send_pyobj, recv_pyobj = send, recv


def build(setup: settings.Setup, config: Config) -> tuple[Any, Socket, Socket]:
    """The scheduler, and the sockets to and from it. A process can build only one."""
    if asked_device() != "cpu":
        raise EngineError("SGLang's whole scheduler runs only on a CPU here")
    logging.disable(logging.WARNING)
    device.install()
    sockets: dict[str, Socket] = defaultdict(Socket)
    ipc_channels.get_zmq_socket = lambda _context, _kind, name, _bind: sockets[name]
    scheduler.create_load_snapshot_writer = lambda *_, **__: None  # It would leave a file.
    with tempfile.TemporaryDirectory(prefix="cachelaw-") as folder:
        described = model.describe(setup.layers, settings.state_interval(config))
        Path(folder, "config.json").write_text(json.dumps(described))
        os.environ.update(
            settings.ENVIRONMENT,
            SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND=setup.core,
            SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=f"file://{folder}/ranks",
        )
        arguments = ServerArgs(model_path=folder, **settings.server_arguments(setup, config))
        ranks = scheduler.SpawnRanks(world_rank=0, dp_rank=None, gpu_id=0)
        scheduler.publish(arguments, role="scheduler", ranks=ranks)
        ports = PortArgs(
            scheduler_input_ipc_name="in",
            tokenizer_ipc_name="out",
            detokenizer_ipc_name="out",
            metrics_ipc_name="metrics",
            nccl_port=0,
            tokenizer_worker_ipc_name=None,
            decoupled_spec_ipc_config=None,
        )
        built = scheduler.Scheduler(arguments, ports)
    if setup.host_policy:
        device.delay_copies_of(built.tree_cache.cache_controller.l2_transfer_engine)
        built.tree_cache.load_back_threshold = 1  # Ten tokens, which few prompts here have.
    return built, sockets["in"], sockets["out"]
