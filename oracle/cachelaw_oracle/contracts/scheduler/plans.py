"""Configurations in which one limit or another is always near."""

from dataclasses import replace

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.contracts import aiming
from cachelaw_oracle.search.generator import Plan, one_in, pick
from cachelaw_spec.kv import groups_of
from cachelaw_spec.scheduler import Config, Layers, Traits
from cachelaw_spec.scheduler.config import blocks_to_run

_PLAIN = (Layers(),)


@composite
def plans(draw: DrawFn, traits: Traits) -> Plan:
    size, chunk, blocks, budget, shared = aiming.limits(draw, traits.block_sizes)
    drafts = pick(draw, (0, 0, 0, 1, 2, 3)) if traits.drafts else 0
    layers = _layers(draw, traits, size)
    groups = groups_of(layers, block_size=size)
    drafts = min([drafts, *(group.block_size - 1 for group in groups if group.updates_in_place)])
    if (scale := max(each.scale for each in layers)) > 1:  # Chunks end anywhere in a larger block.
        longer = pick(draw, (0, size, chunk * (scale - 1), chunk * scale))
        chunk, budget = chunk + longer, budget + 2 * longer
        blocks = max(blocks, chunk // size) + 3 * scale
    config = Config(
        block_size=size,
        num_blocks=max(blocks, blocks_to_run(groups, size, drafts, blocks * size)),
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
    offered = {
        "aborts": traits.aborts != "never",
        "resets": traits.resets,
        "salt": traits.salt,
        "sessions": traits.sessions and not one_in(draw, 3),
        "namesakes": traits.reuses_ids and traits.aborts != "never",
        "failures": traits.loads_fail,
    }
    features = {name for name, is_offered in offered.items() if is_offered and one_in(draw, 3)}
    if config.state_groups or traits.transfers:
        config = _for_reuse(draw, traits, config)
        features |= set() if one_in(draw, 5) else {"reuse"}
    if not traits.chunks_prompts:
        config = replace(config, token_budget=max(budget, config.max_length), max_chunk=0)
    options = tuple(option for option in traits.options if one_in(draw, 3))
    return Plan(replace(config, options=options), frozenset(features))


def _layers(draw: DrawFn, traits: Traits, size: int) -> tuple[Layers, ...]:
    """Windows of a block or two, which end on a block's boundary or just beside it."""
    odds = (1, 1) if traits.transfers else (1, 7) if traits.state else (3, 1)
    if not traits.layouts or pick(draw, (True,) * odds[0] + (False,) * odds[1]):
        return _PLAIN
    kinds = pick(draw, traits.layouts)
    scales = [each for each in traits.scales if len(each) == len(kinds)]
    layers = []
    for kind, scale in zip(kinds, pick(draw, [(1,) * len(kinds), *scales]), strict=True):
        block = size * scale
        spans = {
            "sliding": (2, block, block + 1, block + 2, 2 * block, 2 * block + 1),
            "chunked-local": (block, 2 * block, 3 * block),
        }
        span = pick(draw, spans.get(kind, (0,)))
        layers.append(Layers(kind, max(2, span) if kind == "sliding" else span, scale))
    return tuple(layers)


def _for_reuse(draw: DrawFn, traits: Traits, config: Config) -> Config:
    """Room in a step for several requests, and a host tier that is mostly larger than the pool."""
    blocks, budget = config.num_blocks, config.token_budget
    host = pick(draw, (blocks // 2 + 1, 2 * blocks, 3 * blocks, 6 * blocks))
    return replace(
        config,
        token_budget=pick(draw, (budget, budget, 2 * budget, 4 * budget)),
        max_chunk=pick(draw, (0, config.max_chunk)),
        priorities=config.priorities and one_in(draw, 2),
        host_blocks=host if "host" in traits.transfers else 0,
        fails_requests=traits.loads_fail and one_in(draw, 3),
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
