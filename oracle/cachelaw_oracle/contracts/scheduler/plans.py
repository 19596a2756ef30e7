"""Configurations in which one limit or another is always near."""

from dataclasses import replace

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.search.generator import Plan, one_in, pick
from cachelaw_spec.scheduler import Config, Layers, Traits

_PLAIN = (Layers(),)


@composite
def plans(draw: DrawFn, traits: Traits) -> Plan:
    """A chunk spans a few blocks and the pool a few chunks, so that one step can tip the pool."""
    size = pick(draw, (*traits.block_sizes, *[min(traits.block_sizes)] * 2))
    chunk = size * pick(draw, (1, 2, 2, 3, 3)) + pick(draw, (0, 0, 0, 1))
    blocks = chunk // size * pick(draw, (2, 4, 4, 5)) + pick(draw, (1, 2, 3))
    # Either the step's budget cuts prompts into chunks, or each request has a limit of its own.
    shared = one_in(draw, 5)
    spare = (0, 1, 2) if shared else (size + 1, chunk, chunk, 2 * chunk)
    budget = max(2, chunk + pick(draw, spare))
    drafts = pick(draw, (0, 0, 0, 1, 2, 3)) if traits.drafts else 0
    layers = _layers(draw, traits, size)
    config = Config(
        block_size=size,
        num_blocks=blocks * len(layers),
        token_budget=budget,
        max_requests=min(budget, pick(draw, (2, 3, 4, 4, 4))),
        max_chunk=0 if shared else chunk,
        priorities=traits.priorities and not one_in(draw, 5),
        plans_in_flight=pick(draw, traits.plans_in_flight),
        max_drafts=min(drafts, budget - 1) if traits.drafts_must_fit else drafts,
        whole_prompt_must_fit=one_in(draw, 3),
        layers=layers,
        sparse_groups=layers != _PLAIN and one_in(draw, 2),
        max_loras=pick(draw, (0, 0, 0, 0, 0, 0, 1, 2)) if traits.lora else 0,
    )
    if traits.media and pick(draw, (False, False, False, True, True)):
        config = _with_encoder(draw, traits, config, chunk)
    optional = ["aborts", "resets", *["salt"] * traits.salt]
    return Plan(config, frozenset(feature for feature in optional if one_in(draw, 3)))


def _layers(draw: DrawFn, traits: Traits, size: int) -> tuple[Layers, ...]:
    """Windows of a block or two, which end on a block's boundary or just beside it."""
    if not traits.layouts or not one_in(draw, 4):
        return _PLAIN
    windows = (2, size, size + 1, size + 2, 2 * size, 2 * size + 1)
    return tuple(
        Layers(kind, max(2, pick(draw, windows)) if kind == "sliding" else 0)
        for kind in pick(draw, traits.layouts)
    )


def _with_encoder(draw: DrawFn, traits: Traits, config: Config, chunk: int) -> Config:
    """Items mostly outlast a chunk, and either the cache or the encoder's budget holds just one."""
    budget = config.token_budget
    largest = min(pick(draw, (2, chunk, chunk + 1, budget, budget + 1)), config.max_length // 2)
    cache = pick(draw, (0, largest, 3 * budget)) if traits.sizes_encoder_cache else 0
    whole = traits.whole_items and largest <= budget and one_in(draw, 3)
    return replace(
        config, max_item_tokens=largest, requested_encoder_cache=cache, whole_items=whole
    )
