"""For adapters of the `media` contract: bytes of the right length that say what they are."""

from cachelaw_spec.media import DAMAGED, Config

UNIT_BYTES = 32768
"""One unit of size. It is whole pages on any machine."""
SLACK_BYTES = 960
"""A payload is this much short of its size, which leaves room for a cache's own headers."""
MAX_UNITS = UNIT_BYTES // SLACK_BYTES - 1
"""With more items than this, their slack would add up to room for another."""


def capacity_bytes(config: Config) -> int:
    if max([config.capacity, *(item.size for item in config.items)]) > MAX_UNITS:
        raise ValueError(f"the capacity and each size may be at most {MAX_UNITS}")
    return config.capacity * UNIT_BYTES


def payload_of(label: str, config: Config) -> bytes:
    length = config.size(label.partition("@")[0]) * UNIT_BYTES - SLACK_BYTES
    line = f"{label}\n".encode()
    return (line * (length // len(line) + 1))[:length]


def label_of(payload: bytes, config: Config) -> str:
    label = payload[:100].partition(b"\n")[0].decode(errors="replace")
    return label if payload == payload_of(label, config) else DAMAGED
