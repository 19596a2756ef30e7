"""What is fixed for a history: the pool, the model's layers, and the features in use."""

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.search.generator import Plan, one_in, pick
from cachelaw_spec.kv import groups_of
from cachelaw_spec.prefix import Config, Layers, Traits

OPTIONAL = ("salt", "lora", "media", "embeds", "drafts", "priorities", "connector", "sessions")
ALWAYS_POSSIBLE = ("chunks", "decode", "abort", "preempt", "reset")


@composite
def plans(draw: DrawFn, traits: Traits) -> Plan:
    """Small pools are soon under pressure. Large ones must find every hit."""
    size = pick(draw, traits.block_sizes)
    models: list[str | tuple[Layers, ...]] = [*traits.layouts, *traits.models]
    model = pick(draw, models or ["F"])
    windows, layers = (
        (_windows(draw, size, model), ()) if isinstance(model, str) else ((None,), model)
    )
    groups = groups_of(layers, block_size=size)
    own_pool = traits.state_slots and any(group.updates_in_place for group in groups)
    count = sum(not (own_pool and group.updates_in_place) for group in groups) or len(windows)
    has_gaps = any(windows) or not all(group.reads_everything for group in groups)
    blocks = min(pick(draw, (1, 2, 3, 4, 5, 6, 8, 8, 12, 16, 24, 40)), max(4, 192 // size))
    if has_gaps:  # It takes a few blocks for a window to slide.
        blocks = max(blocks, pick(draw, (3, 4, 6)))
    config = Config(
        block_size=size,
        num_blocks=blocks * count + (count > 1 and one_in(draw, 4)),
        host_blocks=pick(draw, (0, 0, 0, 0, 1, 3, 8, 64)) if traits.host_tier else 0,
        whole_prompt_must_fit=traits.gates_whole_prompts and one_in(draw, 2),
        events=traits.events and not layers and one_in(draw, 2),
        windows=windows,
        sparse_windows=traits.sparse_windows and has_gaps and one_in(draw, 3),
        lookahead=pick(draw, (0, 0, 0, 1, 1, traits.max_lookahead)) if traits.max_lookahead else 0,
        layers=layers,
        state_slots=pick(draw, traits.state_slots) if own_pool else 0,
    )
    possible = [*ALWAYS_POSSIBLE, *(name for name in OPTIONAL if getattr(traits, name))]
    impossible = {"reset": not traits.resets, "drafts": config.state_groups}
    features = {name for name in possible if not impossible.get(name) and one_in(draw, 2)}
    return Plan(config, frozenset(features | {"decode"} if "drafts" in features else features))


def _windows(draw: DrawFn, size: int, layout: str) -> tuple[int | None, ...]:
    """A query reads one position fewer than its window, so the boundaries are at `size + 1`."""
    spans = (2, size, size + 1, size + 1, size + 2, 2 * size, 2 * size + 1)
    chosen: dict[str, int] = {}
    for letter in sorted(set(layout) - {"F"}):
        span = max(2, pick(draw, spans))
        chosen[letter] = max(chosen.values()) + 1 if span in chosen.values() else span
    return tuple(map(chosen.get, layout))


def longest_prompt(config: Config) -> int:
    """The most tokens that an empty pool has room for at once."""
    groups = len(config.pooled_groups) or 1
    room = config.num_blocks // groups * config.block_size
    return room if groups == 1 else max(1, room - config.lookahead)
