"""Configurations in which one limit or another is always near."""

from dataclasses import replace

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.contracts import aiming
from cachelaw_oracle.search.generator import Plan, one_in, pick
from cachelaw_spec.engine import Config, Traits
from cachelaw_spec.engine.operations import MAX_POOL_TOKENS

FEATURES = ("aborts", "resets", "changes_weights", "several_answers", "stops", "salt", "reuses")


@composite
def plans(draw: DrawFn, traits: Traits) -> Plan:
    size, chunk, blocks, budget, shared = aiming.limits(draw, traits.block_sizes)
    if traits.prebuilt:  # It gets few configurations, so none may be too small for a law.
        blocks = max(7, blocks)
    config = Config(
        block_size=size,
        num_blocks=min(blocks, MAX_POOL_TOKENS // size),
        token_budget=budget,
        max_requests=min(budget, pick(draw, (2, 3, 4, 4, 4))),
        max_chunk=0 if shared else chunk,
        priorities=traits.priorities and not one_in(draw, 5),
        overlaps=traits.overlaps and one_in(draw, 2),
        max_drafts=min(budget - 1, pick(draw, (0, 1, 2, 3))) if traits.drafts else 0,
        whole_prompt_must_fit=one_in(draw, 3),
        host_blocks=pick(draw, (blocks // 2, 2 * blocks, 4 * blocks)) if traits.host_tier else 0,
    )
    if traits.media and not one_in(draw, 4):
        largest = min(pick(draw, (2, chunk, chunk + 1, budget, budget + 1)), config.max_length // 2)
        whole = traits.whole_items and largest <= budget and one_in(draw, 3)
        config = replace(config, max_item_tokens=largest, whole_items=whole)
    config = replace(config, options=tuple(x for x in traits.options if one_in(draw, 3)))
    features = {name for name in FEATURES if one_in(draw, 3)}
    features |= {name for name in ("lora", "host_tier") if not one_in(draw, 4)}
    return Plan(config, frozenset(name for name in features if getattr(traits, name)))
