"""A few more items than there is room for, in requests that mostly go all the way.

A fault between two ends shows only when an item comes back, so items recur, and a probe sends
every one again. Each unusual event is left out of most histories, so that none hides another.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Operations, Plan, one_in, pick
from cachelaw_spec.media import Config, Item, Traits
from cachelaw_spec.media.circumstances import LATE_REJECTION, REJECTION
from cachelaw_spec.media.judge import State
from cachelaw_spec.media.operations import Deliver, Finish, Reject, Reset, Resume, Run, Send

KEYS = "abcdefghij"
CAPACITIES = (1, 2, 2, 3, 3, 3, 4, 4, 6)
MODALITIES = ("image", "image", "video", "video", "audio")
SHAPES = {"sizes": 2, "modalities": 2, "repeats": 3, "overfull": 4, "reset": 4}
"""Each is a feature of one history in so many."""
TROUBLES = (
    *[""] * 4,
    *["reject"] * 2,
    "abort",
    "overlap",
    "overlap resume",
    "overlap senders",
    "overlap resume senders",
    "overlap reject abort resume senders",
)
LARGEST = "z"
"""The probe's item: a new one, of the largest size that has to be stored."""


@composite
def plans(draw: DrawFn, traits: Traits) -> Plan:
    shapes = {name for name, odds in SHAPES.items() if one_in(draw, odds)}
    offered = {"reject": traits.rejects, "resume": traits.resumes, "senders": traits.senders > 1}
    troubles = {name for name in pick(draw, TROUBLES).split() if offered.get(name, True)}
    features = frozenset(shapes | troubles)
    capacity = pick(draw, CAPACITIES)
    max_item = pick(draw, (None, None, max(1, capacity // 2), 1))
    sizes: tuple[int, ...] = (1,)
    if "sizes" in features:
        sizes = (1, 1, 1, 2, 2, 3, capacity) + (capacity + 1,) * ("overfull" in features)
    modalities = MODALITIES if "modalities" in features else MODALITIES[:1]
    items = [Item(key, pick(draw, sizes), pick(draw, modalities)) for key in KEYS[: capacity + 2]]
    items.append(Item(LARGEST, max_item or capacity))
    config = Config(
        capacity,
        items=tuple(item for item in items if item != Item(item.key)),
        max_item=max_item,
        receivers=pick(draw, range(1, traits.receivers + 1)),
    )
    return Plan(config, features)


@composite
def moves(draw: DrawFn, plan: Plan, state: State, steps: Sequence[Step]) -> Operations:
    name = f"r{len(state.requests) + 1}"
    if state.retry.due and not one_in(draw, 4):
        return (*_drain(state), *whole(Send(name, state.retry.due[1], state.retry.due[0])))
    if "reset" in plan.features and one_in(draw, 6):
        return (Reset(),) if state.traits.resets_in_flight else (*_drain(state), Reset())
    waiting = state.at("sent", "delivered", "running")
    if waiting and one_in(draw, 3):
        request = pick(draw, waiting)
        overtaken = () if state.traits.reorders else state.at("sent")
        earlier = overtaken[: overtaken.index(request)] if request in overtaken else ()
        return (*map(Deliver, earlier), *_fate(draw, plan, request))
    sender = pick(draw, range(state.traits.senders)) if "senders" in plan.features else 0
    caught_up = () if state.traits.reorders else tuple(map(Deliver, state.at("sent")))
    if one_in(draw, 4):
        return (*caught_up, *_displaced(draw, plan, state, name, sender))
    length = pick(draw, (1, 1, 1, 2, 2, 3, plan.config.capacity + 1))
    life = (Send(name, _items(draw, plan, state, length), sender), *_fate(draw, plan, name))
    if "overlap" in plan.features and one_in(draw, 2):
        return life[: pick(draw, (1, 1, 2, 3))]
    return (*caught_up, *life)


def _displaced(draw: DrawFn, plan: Plan, state: State, name: str, sender: int) -> Operations:
    """A request; others that displace some or all of its items, at any point of its life; and the
    same request again. Any two parts of a cache that differ in their order then differ in keys."""
    config, pause = plan.config, 5
    send = Send(name, _items(draw, plan, state, config.capacity), sender)
    life = (send, *_fate(draw, plan, name))
    if "overlap" in plan.features:
        pause = pick(draw, (1, 2, 3, 3) if state.traits.reorders else (2, 3, 3))
    keys = [key for key in KEYS if key not in send.items and config.size(key) <= config.largest]
    room, others = pick(draw, range(config.capacity)), list[Any]()
    for key in reversed(keys):
        if room >= 0:
            others += whole(Send(f"{name}-{key}", (key,)))
            room -= config.size(key)
    again = whole(replace(send, request=f"{name}-again"))
    return (*life[:pause], *others, *life[pause:], *again)


def _items(draw: DrawFn, plan: Plan, state: State, length: int) -> tuple[str, ...]:
    """At most so many. Where there are several modalities, they tend to take turns."""
    config, features, items = state.config, plan.features, list[str]()
    recent = [key for request in [*state.requests.values()][-2:] for key in request.items]
    for _ in range(length):
        keys = [*KEYS[: config.capacity + 2] * 2, *recent]
        keys = keys + items * 4 if "repeats" in features else [k for k in keys if k not in items]
        keys = [key for key in keys if "overfull" in features or config.fits([*items, key])]
        if items:
            unlike = [key for key in keys if config.modality(key) != config.modality(items[-1])]
            alike = [key for key in keys if key not in unlike]
            keys = alike + unlike * 4 if state.traits.modalities else alike
        if keys:
            items.append(pick(draw, keys))
    return tuple(items) or (KEYS[-1],)


def _fate(draw: DrawFn, plan: Plan, name: str) -> Operations:
    """The rest of a request's life. What it has been through already is left out in its turn."""
    if "reject" in plan.features and one_in(draw, 4):
        return (Reject(name, late=one_in(draw, 2)),)
    if "abort" in plan.features and one_in(draw, 4):
        return Deliver(name), Finish(name)
    resumes = [Resume(name)] * ("resume" in plan.features and not one_in(draw, 3))
    return Deliver(name), Run(name), *resumes, Finish(name)


def whole(send: Send) -> Operations:
    return send, Deliver(send.request), Run(send.request), Finish(send.request)


def _drain(state: State) -> Operations:
    """Take every request in flight to its proper end."""
    names = [*state.at("delivered", "running"), *state.at("sent")]
    return tuple(kind(name) for name in names for kind in (Deliver, Run, Finish))


def probes(state: State, steps: Sequence[Step]) -> Iterator[Operations]:
    """Send the items again, the latest first, so that those which a sender believes to be there
    come before any that would displace them. Then see that the largest item still gets in."""
    latest = [key for request in state.requests.values() for key in request.items][::-1]
    keys = [key for key in dict.fromkeys(latest) if state.config.fits([key])]
    names = (f"p{number}" for number in count(1))
    again = (*keys[: state.config.capacity + 1], LARGEST, LARGEST)
    yield (*_drain(state), *(step for key in again for step in whole(Send(next(names), (key,)))))
    if state.traits.client_keys and REJECTION in state.events and keys:
        # Only the sender sees these: others displace a key, which then comes with new content.
        late = LATE_REJECTION in state.events
        others = [key for key in KEYS if key != keys[0]][: state.config.capacity]
        sends = [Send(next(names), (key,)) for key in (*others, keys[0])]
        unseen = (step for send in sends for step in (send, Reject(send.request, late)))
        yield (*_drain(state), *unseen, *whole(Send(next(names), (keys[0],))))
