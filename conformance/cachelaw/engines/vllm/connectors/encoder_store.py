"""The scheduler half of vLLM's example connector for encoder outputs, without its files."""

from vllm.distributed.ec_transfer.ec_connector.example_connector import ECExampleConnector


class EncoderStore(ECExampleConnector):  # type: ignore[misc]
    def _found_match_for_mm_data(self, mm_hash: str) -> bool:
        """Another machine has encoded every second item."""
        return sum(mm_hash.encode()) % 2 == 1
