"""Small worlds in which every history of the encoder profiles is explored."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from cachelaw_oracle.core.history import Step
from cachelaw_oracle.explore.scope import Scope
from cachelaw_spec.encoder import (
    CONTRACT,
    Admit,
    Allocate,
    Arrive,
    Config,
    EndStep,
    Item,
    Lookup,
    Release,
    ReleaseAll,
    Reset,
    Rollback,
)
from cachelaw_spec.encoder.judge import State

Requests = dict[str, tuple[Item, ...]]
A, B, C = Item("a"), Item("b", 2), Item("c")


def _operations(requests: Requests, state: State) -> Iterator[Any]:
    """The requests arrive first. One admission at a time waits for its allocation."""
    if waiting := [request for request in requests if request not in state.ledger.requests]:
        yield Arrive(waiting[0], requests[waiting[0]])
        return
    yield from (EndStep(), Reset())
    for request, items in requests.items():
        yield from (ReleaseAll(request), Rollback(request))
        for position in range(len(items)):
            yield from (kind(request, position) for kind in (Lookup, Allocate, Release))
            if not state.admitted:
                yield Admit(request, position)
                yield Admit(request, position, compute_left=1, promised=1)


def _fills(_before: State, _step: Step, after: State) -> bool:
    return after.ledger.held == after.ledger.capacity


def _is_at_rest(state: State) -> bool:
    return not state.ledger.held and state.worker == state.ledger.entries.keys()


def _scope(name: str, profile: str, capacity: int, requests: Requests, deep: bool = False) -> Scope:
    shown = (" ".join(f"{item.key}:{item.size}" for item in items) for items in requests.values())
    return Scope(
        name=name,
        bounds=f"requests of key:size [{'], ['.join(shown)}]; one admission pending",
        profile=profile,
        config=Config(capacity),
        traits=CONTRACT.profiles[profile].traits,
        operations=partial(_operations, requests),
        sometimes={"all of the room is held": _fills},
        recoverable={"nothing held, and the worker in step": _is_at_rest},
        drastic=(Reset,),
        deep=deep,
    )


SCOPES = (
    _scope("encoder-shared", "longest-idle", 2, {"r": (A, C, A), "s": (A, Item("c", 2))}),
    _scope("encoder-decoder", "encoder-decoder", 3, {"r": (A, B), "s": (A,)}),
    _scope(
        "encoder-shared-large",
        "longest-idle",
        3,
        {"r": (A, B, A), "s": (C, A), "t": (B, Item("c", 2))},
        deep=True,
    ),
)
