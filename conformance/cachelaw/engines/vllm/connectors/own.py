"""Any KV connector whose two halves run on a CPU, given by its class.

Its worker half gets a real tensor. The forward pass writes a number of its own into each slot, and
whatever numbers the connector then puts there tell the judge whose KV it has brought.
"""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from types import SimpleNamespace
from typing import Any

import torch
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.vllm import releases
from cachelaw.engines.vllm.connectors.real_worker import WithRealWorkerHalf
from cachelaw.engines.vllm.scheduler_traits import TEXT
from cachelaw_spec import scheduler
from cachelaw_spec.kv import Address

__all__ = ["connector_adapter"]

Settings = Callable[[str], dict[str, Any]]
_LAYER = "layer0"


def connector_adapter(
    connector: Any,
    settings: Settings = lambda folder: {"shared_storage_path": folder},
    *,
    patience_seconds: float = 0.0,
    **traits: Any,
) -> Adapter:
    """An adapter that runs a connector behind vLLM's scheduler.

    `settings` gives the `kv_connector_extra_config` for a new, empty folder. A connector that
    copies in threads gets `patience_seconds` in each step that has nothing else to do. `traits`
    replace those of the `scheduler` contract, as `salt=False` does.
    """
    if not releases.since("0.35.0"):
        raise ValueError(f"checking a connector needs vLLM 0.35.0 or later, not {releases.VERSION}")
    if not issubclass(connector, KVConnectorBase_V1):
        raise TypeError(f"{connector.__name__} is not a KVConnectorBase_V1")
    resets = connector.reset_cache is not KVConnectorBase_V1.reset_cache
    # With priorities or drafts, faults of vLLM's own would be laid at the connector's door.
    plain = replace(TEXT, priorities=False, drafts=False, sessions=False, options=())
    declared = replace(plain, transfers=("host",), resets=resets, reset_preempts=resets)
    return Adapter(
        "scheduler",
        lambda config: _Own(config, connector, settings, patience_seconds),
        traits=replace(declared, **traits),
        subject=connector.__name__,
        version=releases.VERSION,
    )


class _Own(WithRealWorkerHalf):
    def __init__(
        self, config: scheduler.Config, connector: type, settings: Settings, patience: float
    ) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._connector, self._settings, self._patience = connector, settings, patience
        super().__init__(config)
        # Blocks, heads, slots, and a key with its value.
        self._memory = torch.zeros(config.num_blocks + 1, 1, config.block_size, 2)
        self._known = self._memory.clone()
        self._numbers = count(1)
        self._contents: dict[float, tuple[str, int]] = {}
        """The request and position whose KV each number stands for."""
        layer = SimpleNamespace(kv_cache=self._memory)
        self.context = SimpleNamespace(
            no_compile_layers={_LAYER: layer}, attn_metadata={_LAYER: SimpleNamespace()}
        )
        self.worker.register_kv_caches({_LAYER: self._memory})

    def transfer_config(self) -> dict[str, Any]:
        return {
            "kv_connector": self._connector.__name__,
            "kv_connector_module_path": self._connector.__module__,
            "kv_connector_extra_config": self._settings(self._folder.name),
        }

    def run_model(self, output: Any, plan: scheduler.Plan) -> None:
        if not plan.work:
            time.sleep(self._patience * self.engine.has_unfinished_requests())
            return
        self.worker.wait_for_layer_load(_LAYER)
        self._tell_changes()
        sampler = self._sampler.run(plan)
        for run in sampler.in_flight[-1]:
            arrival, [table] = sampler.arrivals[run.request], self.plans.tables[run.request]
            right = min(run.accepted_end, len(arrival.prompt.tokens + arrival.answer))
            addresses = self.config.groups[0].addresses(table, run.start, run.written_end)
            for position, address in addresses.items():
                self._write(address, (run.request, position) if position < right else None)
        self.worker.save_kv_layer(_LAYER, self._memory, self.context.attn_metadata[_LAYER])

    def finish_step(self, output: Any) -> Any:
        self.worker.finish_forward()
        finished = super().finish_step(output)
        self._tell_changes()
        return finished

    def forget(self, reset: scheduler.Reset) -> bool:
        if done := super().forget(reset):
            self._contents.clear()
        return done

    def close(self) -> None:
        self.worker.shutdown()
        self.engine.connector.shutdown()
        self._folder.cleanup()

    def _write(self, address: Address, content: tuple[str, int] | None) -> None:
        """A rejected draft gets a number that stands for nothing."""
        (block, offset), number = address, next(self._numbers)
        self._memory[block, 0, offset] = self._known[block, 0, offset] = number
        if content:
            self._contents[number] = content

    def _tell_changes(self) -> None:
        """To the judge, a block that the connector wrote is emptied and filled slot by slot."""
        now, size = self._memory.clone(), self.config.block_size
        changed = (now != self._known).flatten(1).any(1).nonzero().flatten().tolist()
        self._known = now
        self.device.zero(changed)
        for block in changed:
            for offset, (key, value) in enumerate(now[block, 0].tolist()):
                request, position = self._contents.get(key, ("", -1))
                if request and key == value and position % size == offset:
                    table = (*[None] * (position // size), block)
                    self.device.receive(None, request, range(position, position + 1), [table])
                    self.device.wait([None])
        self.device.poll()
