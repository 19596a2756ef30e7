"""Stand-ins for the C++ ops that vLLM's standalone CPU runner calls. None makes a decision.

A `row` is a request's place in the runner's state, and `rows` has one for each request of a batch.
`starts` has where each one's tokens begin in the batch, and where the last one's end.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


def install() -> None:
    for op in _OPS:
        setattr(torch.ops._C, op.__name__, op)


def _batch(rows: Tensor, starts: Tensor) -> Iterator[tuple[int, int, int]]:
    bounds = starts.tolist()
    return zip(rows.tolist(), bounds, bounds[1:], strict=False)


def init_cpu_memory_env(_nodes: list[int]) -> None:
    """It would bind memory to a NUMA node."""


def gather_block_table_cpu(
    tables: Tensor, out: Tensor, rows: Tensor, lengths: Tensor, _padded: int
) -> None:
    source, target, blocks = tables.numpy(), out.numpy(), lengths.numpy()
    for place, row in enumerate(rows.tolist()):
        target[place, : blocks[row]] = source[row, : blocks[row]]


def compute_slot_mapping_cpu(
    tables: Tensor,
    out: Tensor,
    rows: Tensor,
    starts: Tensor,
    positions: Tensor,
    block_size: int,
    enabled: bool,
    padding: int,
) -> None:
    slots = out.numpy()
    slots[:] = padding
    if enabled:
        for row, begin, end in _batch(rows, starts):
            columns, offsets = divmod(positions.numpy()[begin:end], block_size)
            slots[begin:end] = tables.numpy()[row, columns] * block_size + offsets


def prepare_prefill_inputs_cpu(
    input_ids: Tensor,
    next_tokens: Tensor,
    rows: Tensor,
    starts: Tensor,
    all_tokens: Tensor,
    prefill_lengths: Tensor,
    computed: Tensor,
) -> None:
    for row, begin, end in _batch(rows, starts):
        first, length = computed.numpy()[row], prefill_lengths.numpy()[row]
        tokens, following = all_tokens.numpy()[row], first + end - begin
        if first < length:
            input_ids.numpy()[begin:end] = tokens[first:following]
        if following < length:
            next_tokens.numpy()[..., row] = tokens[following]


def prepare_pos_seq_lens_cpu(
    rows: Tensor, starts: Tensor, computed: Tensor, positions: Tensor, lengths: Tensor
) -> None:
    lengths.zero_()
    for place, (row, begin, end) in enumerate(_batch(rows, starts)):
        first = computed.numpy()[row]
        positions.numpy()[begin:end] = range(first, first + end - begin)
        lengths.numpy()[place] = first + end - begin


def combine_sampled_and_draft_tokens_cpu(
    input_ids: Tensor,
    rows: Tensor,
    last_sampled: Tensor,
    starts: Tensor,
    lengths: Tensor,
    prefill_lengths: Tensor,
    *_drafts: Any,
) -> Tensor:
    """Feed each decoding request its last token. Returns where the logits are taken."""
    for place, (row, _, end) in enumerate(_batch(rows, starts)):
        if lengths.numpy()[place] > prefill_lengths.numpy()[row]:
            input_ids.numpy()[end - 1] = last_sampled.numpy()[row, 0]
    return starts[1 : len(rows) + 1].long() - 1


def post_update_cpu(
    rows: Tensor,
    computed: Tensor,
    last_sampled: Tensor,
    _penalty_counts: Tensor | None,
    sampled: Tensor,
    sampled_counts: Tensor,
    rejected_counts: Tensor,
    starts: Tensor,
    all_tokens: Tensor,
    total_lengths: Tensor,
) -> None:
    """Append the sampled tokens, and count the batch as computed."""
    tokens, totals = all_tokens.numpy(), total_lengths.numpy()
    for place, (row, begin, end) in enumerate(_batch(rows, starts)):
        for token in sampled.numpy()[place, : sampled_counts.numpy()[place]]:
            tokens[row, totals[row] : totals[row] + 1] = last_sampled.numpy()[row, 0] = token
            totals[row] += 1
        computed.numpy()[row] += end - begin - rejected_counts.numpy()[place]


def gumbel_sample_cpu(logits: Tensor, *_noise: Any) -> Tensor:
    """The exact model gives one token all the probability."""
    return logits.argmax(-1)


_OPS = (
    init_cpu_memory_env,
    gather_block_table_cpu,
    compute_slot_mapping_cpu,
    prepare_prefill_inputs_cpu,
    prepare_pos_seq_lens_cpu,
    combine_sampled_and_draft_tokens_cpu,
    post_update_cpu,
    gumbel_sample_cpu,
)
