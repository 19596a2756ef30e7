"""Simpler histories that take several edits at once. Each takes away a request or an event."""

from collections.abc import Iterator
from dataclasses import replace
from string import ascii_lowercase
from typing import Any

from cachelaw_oracle.contracts.media.moves import whole
from cachelaw_oracle.search.generator import Operations
from cachelaw_spec.media import Config, Deliver, Finish, Reject, Reset, Resume, Run, Send

Candidate = tuple[Config, Operations]


def simplify(config: Config, operations: Operations) -> Iterator[Candidate]:
    sends = [operation for operation in operations if isinstance(operation, Send)]
    for send in sends:
        yield config, tuple(each for each in operations if _request(each) != send.request)
    yield from _with_fewer_events(config, operations)
    for key in dict.fromkeys(key for send in sends for key in send.items):
        if smaller := _without_item(operations, key):
            yield config, smaller
            if (room := config.capacity - config.size(key)) > 0:
                yield replace(config, capacity=room), smaller
    if config.capacity > 1:
        items = tuple(replace(item, size=max(1, item.size - 1)) for item in config.items)
        yield replace(config, capacity=config.capacity - 1, items=items), operations
    yield _renamed(config, operations, sends)


def _renamed(config: Config, operations: Operations, sends: list[Send]) -> Candidate:
    """Requests and items, named in the order of their appearance."""
    names = {send.request: f"r{number}" for number, send in enumerate(sends, 1)}
    used = dict.fromkeys(key for send in sends for key in send.items)
    keys = dict(zip(used, ascii_lowercase, strict=False))
    if len(keys) < len(used):
        return config, operations

    def rename(operation: Any) -> Any:
        if isinstance(operation, Send):
            operation = replace(operation, items=tuple(keys[key] for key in operation.items))
        request = _request(operation)
        return replace(operation, request=names[request]) if request else operation

    items = tuple(replace(item, key=keys[item.key]) for item in config.items if item.key in keys)
    return replace(config, items=items), tuple(map(rename, operations))


def _with_fewer_events(config: Config, operations: Operations) -> Iterator[Candidate]:
    images = tuple(replace(item, modality="image") for item in config.items)
    yield replace(config, items=images), operations
    yield config, tuple(replace(o, sender=0) if isinstance(o, Send) else o for o in operations)
    yield config, tuple(Reject(o.request) if isinstance(o, Reject) else o for o in operations)
    yield config, (*(o for o in operations[:-1] if not isinstance(o, Resume)), operations[-1])
    yield config, tuple(each for each in operations if not isinstance(each, Reset))
    serial = _one_at_a_time(operations)
    yield config, serial
    for at, operation in enumerate(serial):
        if isinstance(operation, Run):
            yield config, serial[: at + 1]
    for at, operation in enumerate(operations[:-1]):
        for instead in _milder(operation, operations):
            yield config, (*operations[:at], *instead, *operations[at + 1 :])
    for at, operation in enumerate(operations):
        if isinstance(operation, Deliver):  # As soon as it is sent, so that none overtakes it.
            sent = next(i for i, o in enumerate(operations) if _request(o) == operation.request)
            rest = (*operations[sent + 1 : at], *operations[at + 1 :])
            yield config, (*operations[: sent + 1], operation, *rest)


def _milder(operation: Any, operations: Operations) -> Iterator[Operations]:
    match operation:
        case Reject(name):
            yield Deliver(name), Run(name), Finish(name)
        case Finish(name) if Run(name) not in operations:
            yield Run(name), operation
        case Send(name, items, sender) if len(items) > 1:
            for at in range(len(items)):
                yield (Send(name, items[:at] + items[at + 1 :], sender),)
            if len(name) < 30:
                first = Send(f"{name}-{len(items)}", items[:1], sender)
                yield (*whole(first), Send(name, items[1:], sender))


def _one_at_a_time(operations: Operations) -> Operations:
    """Each request ends before the next is sent. That of the last step comes last."""
    last, serial = _request(operations[-1]), list[Any]()
    for operation in operations:
        if isinstance(operation, Reset):
            serial.append(operation)
        elif isinstance(operation, Send) and operation.request != last:
            own = [each for each in operations if _request(each) == operation.request]
            ended = isinstance(own[-1], Finish | Reject)
            serial += own if ended else [*own, *whole(operation)[min(len(own), 3) :]]
    return (*serial, *(each for each in operations if last and _request(each) == last))


def _without_item(operations: Operations, key: str) -> Operations:
    emptied = {o.request for o in operations if isinstance(o, Send) and set(o.items) == {key}}
    return tuple(
        replace(o, items=tuple(k for k in o.items if k != key)) if isinstance(o, Send) else o
        for o in operations
        if _request(o) not in emptied
    )


def _request(operation: Any) -> str | None:
    return getattr(operation, "request", None)
