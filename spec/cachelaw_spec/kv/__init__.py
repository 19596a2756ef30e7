"""KV memory, as every contract about KV sees it. This is no contract itself, and has no laws.

- `identity`: when two prefixes are the same.
- `memory`: a shadow of the blocks, on the device and on the host.
- `groups`: what a kind of layer reads and writes. Each kind after full attention is a file:
  `sliding`, `chunked` and `state`. `layers` is how a configuration names them.
- `reads`: what is wrong with a slot that a request is told to read.
- `exact`: a model whose KV is a hash of its prefix, for checking a whole engine.
"""

from cachelaw_spec.kv.chunked import ChunkedLocal
from cachelaw_spec.kv.groups import Group, Table
from cachelaw_spec.kv.identity import (
    PLACEHOLDER,
    Lora,
    Media,
    Prompt,
    describe,
    differences,
    followed_by,
    prefix_of,
    stamp,
    weights_differ,
)
from cachelaw_spec.kv.layers import Layers, common_block_size, groups_of
from cachelaw_spec.kv.memory import Address, Memory, Slot, Tier, outdated
from cachelaw_spec.kv.reads import Fault, diagnose
from cachelaw_spec.kv.sliding import Sliding, attention_groups
from cachelaw_spec.kv.state import Recurrent, tokens_ahead

__all__ = [
    "PLACEHOLDER",
    "Address",
    "ChunkedLocal",
    "Fault",
    "Group",
    "Layers",
    "Lora",
    "Media",
    "Memory",
    "Prompt",
    "Recurrent",
    "Sliding",
    "Slot",
    "Table",
    "Tier",
    "attention_groups",
    "common_block_size",
    "describe",
    "diagnose",
    "differences",
    "followed_by",
    "groups_of",
    "outdated",
    "prefix_of",
    "stamp",
    "tokens_ahead",
    "weights_differ",
]
