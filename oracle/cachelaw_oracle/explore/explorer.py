"""The explorer: every history of a profile within a scope, breadth first, held against the judge.

It runs the spec's own step functions, so there is no second model to keep in agreement.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any, Literal, NamedTuple

from cachelaw_oracle.core.history import Finding, History, Identity, Step
from cachelaw_oracle.core.subject import profile_subject
from cachelaw_oracle.explore.scope import Scope
from cachelaw_spec import Contract, Judgement, Law, Violation
from cachelaw_spec.contract import judgement
from cachelaw_spec.universal import Raised, check_call, check_profile, universal_laws

MAX_STATES = 1_000_000


@dataclass
class Exploration:
    """What a scope holds. Every history here is a shortest one."""

    contract: Contract
    scope: Scope
    laws: tuple[Law, ...]
    """Those that apply."""
    states: int = 1
    transitions: int = 0
    depth: int = 0
    """The number of steps to the farthest state."""
    finished: bool = False
    """False if the limit of states ended the search."""
    exercised: Counter[Law] = field(default_factory=Counter)
    findings: dict[Identity, Finding] = field(default_factory=dict)
    witnesses: dict[str, History] = field(default_factory=dict)
    """For each of the scope's `sometimes` that happened, a history that ends with it."""
    stuck: dict[str, History] = field(default_factory=dict)
    """For each of its `recoverable` that was lost, a history after which it is out of reach."""
    paths: list[History] = field(default_factory=list)
    """One history for each kind of transition, which ends with it. Transitions are of one kind if
    they have the same type of operation, exercise the same laws, fill the same fields of the
    observation, and change the same fields of the profile's state. The first witness of a
    `sometimes` is a kind of its own."""

    @property
    def problems(self) -> list[str]:
        """Why the scope fails. What did not happen counts only if the search finished."""
        broken = {finding.violation.law for finding in self.findings.values()}
        unexpected = [law for law in self.laws if law in broken and law not in self.scope.breaks]
        found = [f"{law.name} is broken" for law in unexpected if law.level != "advisory"]
        found += [f"out of reach: {name}" for name in self.stuck]
        if self.finished:
            held = [law for law in self.scope.breaks if law not in broken]
            found += [f"{law.name} was expected to break" for law in held]
            due = [law for law in self.laws if law not in self.scope.idle]
            found += [f"{law.name} was never exercised" for law in due if not self.exercised[law]]
            found += [
                f"never happened: {n}" for n in self.scope.sometimes if n not in self.witnesses
            ]
        return found

    @property
    def verdict(self) -> Literal["pass", "fail", "unknown"]:
        return "fail" if self.problems else "pass" if self.finished else "unknown"


def explore(
    contract: Contract,
    scope: Scope,
    *,
    max_states: int = MAX_STATES,
    watch: Callable[[Exploration], None] = lambda _exploration: None,
) -> Exploration:
    """Visit every state of a scope. `watch` is called now and then."""
    search = _Search(scope.contract or contract, scope)
    for number, node in enumerate(search.nodes):  # The list grows as states are found.
        if len(search.nodes) > max_states:
            return search.result
        if node.depth != scope.max_steps:
            search.expand(number)
        if number % 256 == 0:
            watch(search.result)
    search.result.finished = True
    search.find_stuck()
    return search.result


class _World(NamedTuple):
    judged: Any
    model: Any
    claimed_model: Any
    """The state of the profile that has to give the same answers, while that binds."""
    memory: Any = None
    """The monitor's."""


class _Node(NamedTuple):
    world: _World
    depth: int
    parent: int
    step: Step | None


class _Search:
    def __init__(self, contract: Contract, scope: Scope) -> None:
        self.contract, self.scope, self.universal = contract, scope, universal_laws(contract.name)
        self.profile = contract.profiles[scope.profile]
        self.claimed = contract.profiles[scope.equals] if scope.equals else None
        subject = replace(
            profile_subject(contract, scope.profile), traits=scope.traits, profile=self.claimed
        )
        laws = tuple(filter(subject.supports, contract.laws))
        monitored = (scope.monitor.law,) if scope.monitor else ()
        self.result = Exploration(contract, scope, (*laws, *monitored))
        start = _World(
            contract.start(scope.config, scope.traits),
            self.profile.start(scope.config),
            self.claimed.start(scope.config) if self.claimed else None,
            scope.monitor.start if scope.monitor else None,
        )
        self.nodes, self.numbers = [_Node(start, 0, 0, None)], {self.identify(start): 0}
        self.kinds: set[tuple[Any, ...]] = set()
        self.sources: list[set[int]] = [set()]

    def expand(self, number: int) -> None:
        """Try every operation in a state. The search does not go on past a broken law."""
        world, result, sometimes = self.nodes[number].world, self.result, self.scope.sometimes
        for operation in self.scope.operations(world.judged):
            if self.contract.why_invalid(world.judged, operation) is not None:
                continue
            step, (after, violations, exercised) = self.take(world, operation)
            result.transitions += 1
            result.exercised.update(exercised)
            for violation in violations:
                if (identity := (violation.law.name, violation.cause)) not in result.findings:
                    result.findings[identity] = Finding(violation, self.history(number, step))
            awaited = (each for each in sometimes.items() if each[0] not in result.witnesses)
            news = tuple(name for name, test in awaited if test(world.judged, step, after.judged))
            result.witnesses.update({name: self.history(number, step) for name in news})
            if all(violation.law.level == "advisory" for violation in violations):
                self.reach(after, number, step)
                changes = _filled(step.observation), _changed(world.model, after.model)
                if (kind := (type(operation), exercised, changes, news)) not in self.kinds:
                    self.kinds.add(kind)
                    result.paths.append(self.history(number, step))

    def take(self, world: _World, operation: Any) -> tuple[Step, Judgement]:
        try:
            model, observation = self.profile.step(world.model, operation)
        except Exception as error:
            failure = Raised(type(error).__name__, str(error))
            failed = judgement(world, check_call(self.universal, operation, failure))
            return Step(operation, failure), failed
        judged, violations, exercised = self.contract.judge(world.judged, operation, observation)
        evidence: list[Law | Violation] = [*exercised, *violations]
        evidence += (self.universal.calls_succeed, self.universal.calls_end)
        claimed_model = None
        if self.claimed and world.claimed_model is not None:
            claimed_model, predicted = self.claimed.step(world.claimed_model, operation)
            if self.claimed.binds(claimed_model):
                evidence += check_profile(self.universal, predicted, observation)
            else:
                claimed_model = None
        memory = None
        if monitor := self.scope.monitor:
            memory, violations, exercised = monitor.judge(world.memory, operation, observation)
            evidence += (*exercised, *violations)
        after = _World(judged, model, claimed_model, memory)
        return Step(operation, observation), judgement(after, evidence)

    def identify(self, world: _World) -> Hashable:
        view = self.scope.view
        return (
            (view(world.judged, world.model), world.claimed_model, world.memory) if view else world
        )

    def reach(self, world: _World, parent: int, step: Step) -> None:
        if world == self.nodes[parent].world:
            return
        number = self.numbers.setdefault(self.identify(world), len(self.nodes))
        if number == len(self.nodes):
            self.result.states, self.result.depth = number + 1, self.nodes[parent].depth + 1
            self.nodes.append(_Node(world, self.result.depth, parent, step))
            self.sources.append(set())
        if self.scope.recoverable and not isinstance(step.operation, self.scope.drastic):
            self.sources[number].add(parent)

    def history(self, number: int, *then: Step) -> History:
        steps = list(then)
        while step := self.nodes[number].step:
            steps.insert(0, step)
            number = self.nodes[number].parent
        return History(self.contract.name, self.scope.config, tuple(steps))

    def find_stuck(self) -> None:
        """Walk back from the wanted states. Any state that this misses cannot reach one."""
        for name, wanted in self.scope.recoverable.items():
            pending = [n for n, node in enumerate(self.nodes) if wanted(node.world.judged)]
            lost = set(range(len(self.nodes))).difference(pending)
            while pending:
                found = self.sources[pending.pop()] & lost
                lost -= found
                pending += found
            if lost:
                self.result.stuck[name] = self.history(min(lost))


def _fields(value: Any) -> Iterable[Any]:
    if is_dataclass(value):
        return [getattr(value, name) for name in value.__dataclass_fields__]
    return value if isinstance(value, tuple) else [value]


def _filled(value: Any) -> Hashable:
    """Which fields hold something. In a tuple of records, the same for each of those."""
    return tuple(
        frozenset(map(_filled, each))
        if isinstance(each, tuple) and each and is_dataclass(each[0])
        else each is not False and each not in (None, (), frozenset(), {})
        for each in _fields(value)
    )


def _changed(before: Any, after: Any) -> Hashable:
    return tuple(
        a is not b and a != b for a, b in zip(_fields(before), _fields(after), strict=False)
    )
