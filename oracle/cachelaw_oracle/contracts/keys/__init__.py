"""The generator of the `keys` contract: an item, its variants, and the item once more."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.contracts.keys import items, options
from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Generator, Operations, Plan, one_in
from cachelaw_spec.keys import Config, Item, Key, Traits
from cachelaw_spec.keys.caller import PLAIN
from cachelaw_spec.keys.model import State

__all__ = ["GENERATOR"]

VARIANTS = 4


@composite
def plans(draw: DrawFn, traits: Traits) -> Plan:
    features = {part for part in traits.takes if part == "content" or one_in(draw, 2)}
    return Plan(Config(), frozenset(features))


@composite
def moves(draw: DrawFn, plan: Plan, state: State, _steps: Sequence[Step]) -> Operations:
    traits = state.traits
    item = items.fresh(draw, plan, traits)
    if not traits.takes_content or ("id" in plan.features and one_in(draw, 2)):
        item = items.named(item)
    operations = [Key(item)]
    if "id" in plan.features and item.id is None:
        operations.append(Key(items.variant(draw, plan, traits, item), id_is_last_key=True))
    operations += [Key(items.variant(draw, plan, traits, item)) for _ in range(VARIANTS)]
    return (*operations, Key(item if one_in(draw, 3) else items.rearranged(draw, item)))


def simplify(config: Config, operations: Operations) -> Iterator[tuple[Config, Operations]]:
    """What the items have in common can only be taken from all of them at once."""
    tiny = {"data": (), "offset": 0, "mode": None, "palette": (), "transparent": None}
    edits = [{**tiny, "shape": (1, 1, 3), "dtype": "uint8", "modality": "image", "frames": ()}]
    edits += [{field.name: getattr(PLAIN, field.name)} for field in fields(Item)]
    for edit in edits:
        yield config, tuple(replace(o, item=replace(o.item, **edit)) for o in operations)
    if len(operations) == 2:
        first, second = operations
        for name in ("options", "decoding"):
            texts = [options.smaller(getattr(key.item, name)) for key in operations]
            ours, theirs = ([*each, json.dumps({})] for each in texts)
            for one, other in ((one, other) for one in ours for other in theirs):
                yield config, (_with(first, name, one), _with(second, name, other))


def _with(operation: Key, name: str, text: str) -> Key:
    return replace(operation, item=replace(operation.item, **{name: text}))  # type: ignore[arg-type]


GENERATOR = Generator(plans, moves, moves_per_history=2, standard_histories=600, simplify=simplify)
