"""Judging a history of several processes: is there an order of its calls that the spec allows?

An order keeps each process's calls in turn, and a call that ended before another began in front of
it. The search is depth first, and visits each state after each set of calls once.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from cachelaw_oracle.core.history import Finding, History, Span, Step
from cachelaw_spec import Contract, Law, Profile, Violation
from cachelaw_spec.contract import operation_name
from cachelaw_spec.universal import Failure, check_call, check_profile, universal_laws

MAX_TRIALS = 50_000
"""How many steps the judge may be asked about, in one search. That takes some seconds."""
MAX_CALLS, MAX_PROCESSES = 1000, 32


class Ruling(NamedTuple):
    findings: tuple[Finding, ...] = ()
    order: tuple[int, ...] = ()
    """The numbers of the steps in a legal order, or else in the longest start of one."""
    unknown: bool = False
    """The search gave up, so that the history is neither right nor wrong."""


def linearize(
    contract: Contract,
    traits: Any,
    history: History,
    profile: Profile | None = None,
    *,
    excused: Collection[Law] = (),
    max_trials: int = MAX_TRIALS,
) -> Ruling:
    """Judge a concurrent history. Raises ValueError if it cannot be the record of valid calls.

    If there is no legal order, laws are excused level by level. So an engine that is safe in every
    race, but less eager, is charged with the lesser law alone.
    """
    search = _Search(contract, traits, history, None if excused else profile)
    if failures := tuple(_failures(contract, history)):
        return Ruling(failures)
    allowed = {*excused, *(law for law in contract.laws if law.level == "advisory")}
    lesser = [{law for law in contract.laws if law.level == x} for x in ("policy", "progress")]
    stuck = search.start
    for more in (set(), *[{search.universal.follows_profile}] * bool(search.profile), *lesser):
        more -= allowed
        allowed |= more
        if (end := search.run(allowed, max_trials)) is None:
            return Ruling(unknown=True)
        if len(end.order) == len(history.steps):
            charged = [(n, each) for n, each in end.violations if each.law in more][:1]
            return Ruling(tuple(_lesser(search.cut(stuck), *each) for each in charged), end.order)
        stuck = end
    return Ruling((Finding(search.refusal(stuck, allowed), search.cut(stuck)),), stuck.order)


def overlapping(history: History) -> int:
    """How many calls ran while one of another process did."""
    spans = [step.span for step in history.steps if step.span]
    return sum(
        any(a.process != b.process and a.start < b.end and b.start < a.end for b in spans)
        for a in spans
    )


def _failures(contract: Contract, history: History) -> Iterator[Finding]:
    for step in history.steps:
        if isinstance(step.observation, Failure):
            evidence = check_call(universal_laws(contract.name), step.operation, step.observation)
            yield from (Finding(each, history) for each in evidence if isinstance(each, Violation))


def _lesser(history: History, number: int, violation: Violation) -> Finding:
    observed = f"{violation.observed}, at step {number} of the best order"
    return Finding(replace(violation, cause="in a race", observed=observed), history)


class _World(NamedTuple):
    judged: Any
    model: Any
    """The state of the claimed profile, while that binds."""


class _Node(NamedTuple):
    done: tuple[int, ...]
    """For each process, how many of its calls have their place."""
    world: _World
    order: tuple[int, ...] = ()
    violations: tuple[tuple[int, Violation], ...] = ()


class _Call(NamedTuple):
    number: int
    span: Span
    operation: Any
    seen: Any


class _Search:
    def __init__(
        self, contract: Contract, traits: Any, history: History, profile: Profile | None
    ) -> None:
        if contract.concurrency is None:
            raise ValueError(f"{contract.name} has no histories of several processes")
        self.contract, self.history, self.profile = contract, history, profile
        self.rules, self.universal = contract.concurrency, universal_laws(contract.name)
        self.calls = [self.call(number, step) for number, step in enumerate(history.steps, 1)]
        by_process: dict[str, list[_Call]] = {}
        for last, call in zip([None, *self.calls], self.calls, strict=False):
            if last and last.span.start > call.span.start:
                raise ValueError(f"step {call.number} starts before step {last.number}")
            own = by_process.setdefault(call.span.process, [])
            if own and not own[-1].span.killed and own[-1].span.end > call.span.start:
                raise ValueError(f"step {call.number} starts before its process is free")
            own.append(call)
        if len(self.calls) > MAX_CALLS or len(by_process) > MAX_PROCESSES:
            raise ValueError(f"the limits are {MAX_CALLS} steps and {MAX_PROCESSES} processes")
        self.by_process = list(by_process.values())
        model = profile.start(history.config) if profile else None
        self.start = _Node(
            (0,) * len(by_process), _World(contract.start(history.config, traits), model)
        )

    def call(self, number: int, step: Step) -> _Call:
        operation, seen, span = step.operation, step.observation, step.span
        if span is None:
            raise ValueError(f"step {number} has no span, as others do")
        if seen is None and not span.killed and operation != self.rules.death(span.process):
            raise ValueError(f"step {number}: nothing was observed")
        if seen is not None and not isinstance(seen, Failure):
            seen = self.rules.visible(operation, seen)
        return _Call(number, span, operation, seen)

    def run(self, allowed: set[Law], max_trials: int) -> _Node | None:
        """The end of a legal order, or else the farthest node. None if that takes too long."""
        farthest = self.start
        seen: set[tuple[tuple[int, ...], _World]] = set()
        stack, trials = [self.children(farthest, allowed)], 0
        while stack and len(farthest.order) < len(self.calls):
            for node, legal in stack[-1]:
                if (trials := trials + 1) > max_trials:
                    return None
                if legal and (node.done, node.world) not in seen:
                    seen.add((node.done, node.world))
                    farthest = max(farthest, node, key=lambda each: len(each.order))
                    stack.append(self.children(node, allowed))
                    break
            else:
                stack.pop()
        return farthest

    def ready(self, node: _Node) -> list[tuple[int, _Call]]:
        """The calls that may come next, with their processes' indices; the first to end first."""
        pairs = enumerate(zip(self.by_process, node.done, strict=True))
        heads = [(index, own[done]) for index, (own, done) in pairs if done < len(own)]
        heads.sort(key=lambda head: head[1].span.end)
        return [(index, call) for index, call in heads if call.span.start <= heads[0][1].span.end]

    def children(self, node: _Node, allowed: set[Law]) -> Iterator[tuple[_Node, bool]]:
        for index, call in self.ready(node):
            done = tuple(count + (other == index) for other, count in enumerate(node.done))
            child = node._replace(done=done, order=(*node.order, call.number))
            if call.span.killed:
                yield child, True
            if self.contract.why_invalid(node.world.judged, call.operation) is None:
                for world, violations in self.effects(node.world, call, allowed):
                    marks = (*node.violations, *((call.number, each) for each in violations))
                    legal = all(each.law in allowed for each in violations)
                    yield child._replace(world=world, violations=marks), legal

    def effects(
        self, world: _World, call: _Call, allowed: set[Law]
    ) -> Iterator[tuple[_World, tuple[Violation, ...]]]:
        """What the call may have done. While a profile binds, that is one thing."""
        operation, judge = call.operation, self.contract.judge
        if self.profile and world.model is not None:
            model, predicted = self.profile.step(world.model, operation)
            if self.profile.binds(model):
                expected = self.rules.visible(operation, predicted)
                evidence = check_profile(self.universal, expected, call.seen or expected)
                if not (differences := [each for each in evidence if isinstance(each, Violation)]):
                    judged, violations, _ = judge(world.judged, operation, predicted)
                    yield _World(judged, model), violations
                if self.universal.follows_profile not in allowed:
                    return
                unseen = Violation(self.universal.follows_profile, "", "its choice", "another")
                left = (*differences, unseen)[:1]
                for after, violations in self.effects(world._replace(model=None), call, allowed):
                    yield after, (*violations, *left)
                return
        for observation in self.rules.completions(world.judged, operation, call.seen):
            judged, violations, _ = judge(world.judged, operation, observation)
            yield _World(judged, None), violations

    def refusal(self, farthest: _Node, allowed: set[Law]) -> Violation:
        """Why the longest order cannot go on."""
        _, call = self.ready(farthest)[0]
        if why_invalid := self.contract.why_invalid(farthest.world.judged, call.operation):
            raise ValueError(f"step {call.number} is not valid: {why_invalid}")
        world = farthest.world._replace(model=None)
        options = [
            [each for each in violations if each.law not in allowed]
            for _, violations in self.effects(world, call, allowed)
        ]
        name = operation_name(type(call.operation))
        observed = f"the longest takes {len(farthest.order)} steps, and step {call.number} ({name})"
        observed += " cannot follow"
        for each in min(options, key=len, default=[])[:1]:
            observed += f": by {each.law.name}, expected {each.expected}, observed {each.observed}"
        expected = "an order of the calls that keeps every safety law"
        return Violation(self.rules.law, "no legal order", expected, observed)

    def cut(self, farthest: _Node) -> History:
        """The history up to the first moment of rest that no order reaches."""
        count = len(farthest.order) + 1
        while count < len(self.calls) and any(
            each.span.end >= self.calls[count].span.start for each in self.calls[:count]
        ):
            count += 1
        return replace(self.history, steps=self.history.steps[:count])
