"""A small KV connector for vLLM, which keeps each full block of a prompt in a file.

cachelaw check examples/file_connector.py:FileConnector
"""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from vllm.distributed.kv_transfer.kv_connector.v1 import base


@dataclass
class Orders(base.KVConnectorMetadata):
    loads: list[tuple[Path, int]]
    stores: list[tuple[Path, int]]


class FileConnector(base.KVConnectorBase_V1):
    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        self.folder = Path(
            self._kv_transfer_config.get_from_extra_config("shared_storage_path", "")
        )
        self.block_size = vllm_config.cache_config.block_size
        self.requests, self.loads, self.layers = {}, [], {}

    # The scheduler half.

    def files(self, request, tokens):
        """A file for each full block of so many tokens. The hashes cover salts and adapters."""
        hashes = request.block_hashes[: tokens // self.block_size]
        return [self.folder / each.hex() for each in hashes]

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        further = self.files(request, request.num_tokens - 1)
        further = further[num_computed_tokens // self.block_size :]
        found = next((n for n, file in enumerate(further) if not file.exists()), len(further))
        self.requests[request.request_id] = request, num_computed_tokens
        return found * self.block_size, False

    def update_state_after_alloc(self, request, blocks, num_external_tokens):
        _, hit = self.requests[request.request_id]
        files = self.files(request, hit + num_external_tokens)
        self.loads += [*zip(files, blocks.get_block_ids()[0], strict=False)][
            hit // self.block_size :
        ]

    def build_connector_meta(self, scheduler_output):
        stores = []
        for name, count in scheduler_output.num_scheduled_tokens.items():
            request, _ = self.requests[name]
            computed = min(request.num_computed_tokens + count, request.num_prompt_tokens)
            [table] = self._kv_cache_manager.get_block_ids(name)
            stores += zip(self.files(request, computed), table, strict=False)
        loads, self.loads = self.loads, []
        return Orders(loads, [(file, block) for file, block in stores if not file.exists()])

    def request_finished(self, request, block_ids):
        self.requests.pop(request.request_id, None)
        return False, None

    # The worker half.

    def register_kv_caches(self, kv_caches):
        self.layers = kv_caches

    def start_load_kv(self, forward_context, **kwargs):
        for file, block in self._get_connector_metadata().loads:
            for name, stored in load_file(file).items():
                self.layers[name][block] = stored

    def wait_for_save(self):
        for file, block in self._get_connector_metadata().stores:
            save_file(
                {name: torch.clone(kv[block]).cpu() for name, kv in self.layers.items()}, file
            )

    def wait_for_layer_load(self, layer_name): ...

    def save_kv_layer(self, layer_name, kv_layer, attn_metadata, **kwargs): ...
