"""The generator of the `budget` contract: numbers at and beside the multiples of each other."""

from collections.abc import Sequence

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Generator, Operations, Plan, one_in, pick
from cachelaw_spec.budget import Build, Config, Modality, Placeholder, ResetCache, Settings, Traits
from cachelaw_spec.budget.judge import State

__all__ = ["GENERATOR"]

NAMES = ("image", "video", "audio")
SMALL = (1, 1, 2, 2, 3, 4, 5, 7, 12)
REALISTIC = (256, 576, 2048, 4096, 8192, 131_072)
HUGE = (2**31, 2**53 + 1, 2**60 - 1)  # A float loses the last digit of the two larger ones.
MAX_MEASURED = 4096  # A placeholder's mask has an element for each token.


@composite
def plans(draw: DrawFn, traits: Traits) -> Plan:
    possible = {"embeddings": traits.takes_embeddings, "requests": True, "measure": True}
    features = {name for name, allowed in possible.items() if allowed and one_in(draw, 2)}
    features.add(pick(draw, ("small", "small", "small", "realistic", "huge")))
    return Plan(Config(processor_cache=not one_in(draw, 4)), frozenset(features))


@composite
def moves(draw: DrawFn, plan: Plan, state: State, _steps: Sequence[Step]) -> Operations:
    features = plan.features
    scale = HUGE if "huge" in features else REALISTIC if "realistic" in features else SMALL
    length = pick(draw, scale)
    batch = _near(draw, pick(draw, (length, length, length + 1, 2 * length, pick(draw, scale))), 1)
    sequences = pick(draw, (1, 1, 2, 2, 3, min(batch, 256), batch, batch + one_in(draw, 2)))
    compute = cache = None
    if "requests" in features:
        compute = pick(draw, (None, None, 0, batch // 2, 3 * batch))
        cache = pick(draw, (None, 1, batch // 2 + 1, 3 * batch))
    chunked = one_in(draw, 2), not one_in(draw, 3)
    settings = Settings(length, sequences, batch, *chunked, compute, cache)
    measured = "measure" in features and one_in(draw, 2)
    modalities: list[Modality] = []
    counts = [0, 1, 2, length, length // 2, length // 3, batch, batch // 2, cache or batch // 5]
    first = pick(draw, range(len(NAMES)))
    for name in (NAMES * 2)[first : first + pick(draw, (0, 1, 1, 2, 2, 2, 3, 3))]:
        tokens = _near(draw, pick(draw, counts), 0)
        counts += [tokens] * 2  # For a tie.
        counted = not one_in(draw, 10)
        modalities.append(
            Modality(
                name,
                limit=pick(draw, (0, 1, 2, 3, 999, length)),
                tokens=tokens if counted and not measured else None,
                placeholders=_placeholders(draw, tokens)
                if counted and "measure" in features
                else (),
                accepts_embeddings="embeddings" in features
                and not (state.traits.embeddings_by_modality and one_in(draw, 2)),
            )
        )
    return Build(settings, tuple(modalities), measured), *(ResetCache(),) * one_in(draw, 4)


def _near(draw: DrawFn, number: int, least: int) -> int:
    return max(least, number + pick(draw, (0, 0, 0, -1, 1)))


def _placeholders(draw: DrawFn, tokens: int) -> tuple[Placeholder, ...]:
    tokens = min(tokens, MAX_MEASURED)
    parts = pick(draw, ((tokens,), (tokens // 2, tokens - tokens // 2)))
    return tuple(Placeholder(embeds, pick(draw, (0, 1, 3))) for embeds in parts)


GENERATOR = Generator(plans, moves, moves_per_history=8, standard_histories=300)
