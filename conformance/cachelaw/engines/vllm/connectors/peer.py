"""A plain connector to a peer, as in disaggregated prefill, to test vLLM's side of the protocol.

It loads a request's `remote_tokens` once, in the background, and may send a finished prompt on.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.v1.outputs import KVConnectorOutput
from vllm.v1.request import RequestStatus

from cachelaw.adapters.scheduler_loop import table_of
from cachelaw.engines.vllm.releases import call, takes
from cachelaw.engines.vllm.scheduler_core import VllmScheduler
from cachelaw_spec import scheduler
from cachelaw_spec.kv import Table, common_block_size

_DIVERGES = hasattr(base.KVConnectorBase_V1, "supports_divergent_local_hybrid_hits")
OPTIONS = ("sends", "fails by block", "loads in halves") + ("brings a missing state",) * _DIVERGES
_FAILS_REQUESTS = takes(KVConnectorOutput, "failed_recving")
"""From 0.31. Before, a failure names blocks, which works with one KV group only."""


class Part(NamedTuple):
    request: str
    positions: range
    tables: tuple[Table, ...]


@dataclass
class Orders(base.KVConnectorMetadata):  # type: ignore[misc]
    receives: list[Part] = field(default_factory=list)
    sends: list[Part] = field(default_factory=list)


class PeerConnector(base.KVConnectorBase_V1, base.SupportsHMA):  # type: ignore[misc]
    """The scheduler half."""

    config: scheduler.Config

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any = None) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self.offered: dict[str, int] = {}
        self._orders = Orders()

    @property
    def supports_divergent_local_hybrid_hits(self) -> bool:
        """As NIXL's does, a load then goes on from attention's hit, even if no state is there."""
        return "brings a missing state" in self.config.options

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        further = max(0, self.offered.get(request.request_id, 0) - num_computed_tokens)
        return further, further > 0

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        end = self.offered.pop(request.request_id, 0)
        if num_external_tokens:
            tables = tuple(map(table_of, blocks.get_block_ids()))
            positions = range(end - num_external_tokens, end)
            self._orders.receives.append(Part(request.request_id, positions, tables))

    def build_connector_meta(self, scheduler_output: Any) -> Orders:
        orders, self._orders = self._orders, Orders()
        return orders

    def request_finished_all_groups(self, request: Any, block_ids: Any) -> tuple[bool, None]:
        """Only full attention is sent: the other groups have moved on from the prompt's end."""
        answered = (RequestStatus.FINISHED_STOPPED, RequestStatus.FINISHED_LENGTH_CAPPED)
        sends = "sends" in self.config.options and request.status in answered and any(block_ids)
        if sends:
            tables = tuple(
                table_of(blocks) if group.reads_everything else ()
                for group, blocks in zip(self.config.groups, block_ids, strict=True)
            )
            prompt = range(request.num_prompt_tokens)
            self._orders.sends.append(Part(request.request_id, prompt, tables))
        return sends, None

    def reset_cache(self) -> bool:
        return True

    def start_load_kv(self, *arguments: Any, **keywords: Any) -> None: ...

    wait_for_layer_load = save_kv_layer = wait_for_save = start_load_kv


class Peer(VllmScheduler):
    def __init__(self, config: scheduler.Config) -> None:
        super().__init__(config)
        self.engine.connector.config = config
        self._unlanded = Counter[str]()
        self._fails_by_block = len(config.layers) == 1 and (
            "fails by block" in config.options or not _FAILS_REQUESTS
        )

    def transfer_config(self) -> dict[str, Any]:
        return {"kv_connector": PeerConnector.__name__, "kv_connector_module_path": __name__}

    def request_for(self, arrival: scheduler.Arrive) -> Any:
        """A peer has whole blocks or the whole prompt. It leaves the last token to a hybrid model,
        which could not go back to compute it again."""
        groups, offered = self.config.groups, arrival.remote_tokens
        if offered < len(arrival.prompt.tokens):
            offered -= offered % common_block_size(groups)
        elif not all(group.reads_everything for group in groups):
            offered -= 1
        self.engine.connector.offered[arrival.request] = offered
        request = super().request_for(arrival)
        if offered:
            request.kv_transfer_params = {"do_remote_prefill": True}
        return request

    def step(self, operation: scheduler.Step) -> scheduler.Outcome:
        can_fail = _FAILS_REQUESTS or len(self.config.layers) == 1
        return super().step(operation if can_fail else replace(operation, fails=()))

    def start_loads(self, output: Any) -> None:
        for whole in output.kv_connector_metadata.receives:
            for part in self._halves(whole):
                self._unlanded[part.request] += 1
                self.device.receive(("receive", part), *part)

    def _halves(self, whole: Part) -> list[Part]:
        """If only the second half fails, vLLM goes on from the first."""
        span, size = whole.positions, self.config.block_size
        middle = (span.start + span.stop) // 2 // size * size
        if (
            "loads in halves" in self.config.options
            and self._fails_by_block
            and middle > span.start
        ):
            halves = range(span.start, middle), range(middle, span.stop)
            return [whole._replace(positions=half) for half in halves]
        return [whole]

    def finish_step(self, output: Any) -> Any:
        for part in output.kv_connector_metadata.sends:
            self.device.send(("send", part), *part)
        sent, received, failed, invalid = set[str](), set[str](), set[str](), set[int | None]()
        ended: list[Any] = self.device.poll()
        for (kind, part), succeeded in ended:
            self._unlanded[part.request] -= kind == "receive"
            if not self._unlanded[part.request]:
                (sent if kind == "send" else received).add(part.request)
            if not succeeded and self._fails_by_block:
                group, span = self.config.groups[0], part.positions
                addresses = group.addresses(part.tables[0], span.start, span.stop)
                invalid.update(block for block, _ in addresses.values())
            elif not succeeded:
                failed.add(part.request)
        return call(
            KVConnectorOutput,
            finished_sending=sent or None,
            finished_recving=received or None,
            failed_recving=failed,
            invalid_block_ids=invalid,
        )
