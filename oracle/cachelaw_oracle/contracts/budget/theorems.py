"""The budget's formula obeys the judge for all integers, and some plausible claims do not."""

from functools import partial

from cachelaw_oracle.prove.theorem import Theorem, Unknowns
from cachelaw_spec.budget import (
    CONTRACT,
    Build,
    Config,
    Modality,
    Placeholder,
    Settings,
    allowances,
    model,
    refusals,
)
from cachelaw_spec.budget.false_claims import FALSE_OF_ONE, FALSE_OF_TWO, check_claim
from cachelaw_spec.contract import Evidence, Law
from cachelaw_spec.listing import laws_in

BUILD_LAWS = laws_in(model, allowances, refusals)
PROFILE = CONTRACT.profiles["vllm-0.35"]
START = CONTRACT.start(Config(), PROFILE.traits)


def _settings(unknowns: Unknowns, compute: int | None, cache: int | None) -> Settings:
    limits = map(unknowns.integer, ("max_model_len", "max_num_seqs", "max_num_batched_tokens"))
    length, sequences, batch = limits
    chunked = unknowns.boolean("chunked_prefill"), unknowns.boolean("chunked_mm_input")
    return Settings(length, sequences, batch, *chunked, compute, cache)


def _optional(unknowns: Unknowns, name: str) -> int | None:
    return unknowns.integer(name) if unknowns.boolean(f"has {name}") else None


def _one_modality(unknowns: Unknowns) -> Build:
    measured = unknowns.boolean("measured")
    runs = [
        Placeholder(unknowns.integer(f"embeds {n}"), unknowns.integer(f"gaps {n}")) for n in "12"
    ]
    image = Modality(
        "image",
        unknowns.integer("limit"),
        None if measured else _optional(unknowns, "tokens"),
        tuple(runs) if measured else (),
        unknowns.boolean("accepts_embeddings"),
    )
    settings = _settings(unknowns, _optional(unknowns, "compute"), _optional(unknowns, "cache"))
    return Build(settings, (image,), measured)


def _declared(names: tuple[str, ...], unknowns: Unknowns) -> Build:
    modalities = tuple(
        Modality(
            name,
            unknowns.integer(f"{name} limit"),
            unknowns.integer(f"{name} tokens"),
            accepts_embeddings=unknowns.boolean(f"{name} accepts_embeddings"),
        )
        for name in names
    )
    compute, cache = unknowns.integer("compute"), unknowns.integer("cache")
    return Build(_settings(unknowns, compute, cache), modalities)


def _everyday(names: tuple[str, ...], unknowns: Unknowns) -> Build:
    modalities = tuple(
        Modality(name, unknowns.integer(f"{name} limit"), unknowns.integer(f"{name} tokens"))
        for name in names
    )
    return Build(_settings(unknowns, None, None), modalities)


def _check_laws(build: Build) -> Evidence:
    if CONTRACT.why_invalid(START, build) is None:
        _, built = PROFILE.step((), build)
        _, violations, exercised = CONTRACT.judge(START, build, built)
        yield from violations
        yield from exercised


def _check_claims(claims: tuple[Law, ...], build: Build) -> Evidence:
    if CONTRACT.why_invalid(START, build) is None:
        _, built = PROFILE.step((), build)
        if built.budget:
            for claim in claims:
                yield from check_claim(claim, build.settings, built.budget)


def _of_false_claims(name: str, modalities: tuple[str, ...], claims: tuple[Law, ...]) -> Theorem:
    return Theorem(
        name=name,
        bounds=f"{' and '.join(modalities)}, declared; neither budget requested",
        case=partial(_everyday, modalities),
        check=partial(_check_claims, claims),
        refutes=claims,
    )


_of_the_laws = partial(Theorem, check=_check_laws, proves=BUILD_LAWS)
THEOREMS = (
    _of_the_laws(
        name="one-modality",
        bounds="1 modality: declared, without a count, or measured from 2 placeholders",
        case=_one_modality,
    ),
    _of_the_laws(
        name="two-modalities",
        bounds="2 declared modalities; both budgets requested",
        case=partial(_declared, ("image", "video")),
    ),
    _of_the_laws(
        name="three-modalities",
        bounds="3 declared modalities; both budgets requested",
        case=partial(_declared, ("audio", "image", "video")),
        deep=True,
    ),
    _of_false_claims("myths-of-one", ("image",), FALSE_OF_ONE),
    _of_false_claims("myths-of-two", ("image", "video"), FALSE_OF_TWO),
)
