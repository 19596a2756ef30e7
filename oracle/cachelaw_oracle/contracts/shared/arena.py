"""The scopes in which `cachelaw verify` explores the arena of the shared cache."""

from collections.abc import Hashable

from cachelaw_oracle.core.history import Step
from cachelaw_oracle.explore.scope import Scope
from cachelaw_spec.shared import Traits, arena
from cachelaw_spec.shared.arena import Operation, Reserve, State
from cachelaw_spec.shared.extents import ARENA, Model


def _operations(senders: str, receivers: str, sizes: dict[str, int]) -> list[Operation]:
    operations: list[Operation] = [arena.Delete(key) for key in sizes]
    for actor in senders:
        operations += [Reserve(actor, key, size) for key, size in sizes.items()]
        operations += arena.Copy(actor), arena.Publish(actor), arena.Crash(actor)
    for actor in receivers:
        operations += [arena.View(actor, key) for key in sizes]
        operations += [kind(actor) for kind in (arena.Begin, arena.End, arena.DropView)]
        operations.append(arena.Crash(actor))
    return operations


def _view(judged: State, model: Model) -> Hashable:
    """The number of a write matters only in which snapshots have seen it."""
    readers = model.readers.items()
    unseen = {(page, a) for page, write in model.free.items() for a, saw in readers if saw < write}
    return judged, model.state, frozenset(model.free), frozenset(unseen)


def _is_scattered(_before: State, step: Step, _after: State) -> bool:
    pages = step.observation.pages
    return bool(pages) and max(pages) - min(pages) >= len(pages)


def _is_refused_for_a_view(before: State, step: Step, _after: State) -> bool:
    refused = isinstance(step.operation, Reserve) and not step.observation.pages
    return refused and not (before.snapshots or before.reservations or before.index)


def _dies_after_the_copy(before: State, step: Step, _after: State) -> bool:
    if not isinstance(step.operation, arena.Crash):
        return False
    reservation = before.reservations.get(step.operation.actor)
    return reservation is not None and reservation.copied


def _scope(name: str, receivers: str, *, deep: bool = False) -> Scope:
    operations = _operations("pq", receivers, {"a": 1, "b": 2})
    readers = f"{len(receivers)} receiver{'s' * (len(receivers) > 1)}"
    return Scope(
        name=name,
        bounds=f"2 senders, {readers}, views, crashes; key:size a:1 b:2",
        contract=ARENA,
        profile="extents",
        config=arena.Config(pages=3),
        traits=Traits(),
        operations=lambda _state: operations,
        view=_view,
        sometimes={
            "an item gets scattered pages": _is_scattered,
            "a view outlasts its item and its snapshot": _is_refused_for_a_view,
            "a sender dies between its copy and its publishing": _dies_after_the_copy,
        },
        recoverable={"an unused arena, with no crash": lambda state: state == State(state.config)},
        drastic=(arena.Crash,),
        deep=deep,
    )


SCOPES = _scope("arena", "r"), _scope("arena-two-receivers", "rs", deep=True)
