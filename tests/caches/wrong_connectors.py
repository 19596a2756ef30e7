"""vLLM connectors with one fault each, put into the guide's. They need vLLM."""

import hashlib
import sys
from pathlib import Path

from cachelaw.engines.vllm.connectors.own import connector_adapter

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from file_connector import FileConnector


class KeysOnTokensAlone(FileConnector):
    def files(self, request, tokens):
        ends = range(self.block_size, tokens + 1, self.block_size)
        texts = (repr(request.all_token_ids[:end]).encode() for end in ends)
        return [self.folder / hashlib.sha256(text).hexdigest() for text in texts]


class StoresBeforeTheForwardPass(FileConnector):
    def wait_for_layer_load(self, layer_name):
        self.wait_for_save()
        self._get_connector_metadata().stores.clear()


class NeverReportsALoad(FileConnector):
    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        found, _ = super().get_num_new_matched_tokens(request, num_computed_tokens)
        return found, found > 0


class NeverEndsADelayedFree(FileConnector):
    def request_finished(self, request, block_ids):
        return True, None


class KeepsItsFilesOverAReset(FileConnector):
    def reset_cache(self):
        return True


ADAPTERS = [connector_adapter(kind) for kind in FileConnector.__subclasses__()]
