"""What an operation does where an engine has no choice, and what the engine then chose.

The judge and the profiles share `advance`. Ages stop growing once they can no longer matter, so
that unbounded time makes only finitely many states.
"""

from cachelaw_spec.contract import operation_name
from cachelaw_spec.copying import replace
from cachelaw_spec.shared import operations as op
from cachelaw_spec.shared.model import Lease, State, Stored
from cachelaw_spec.shared.transactions import Transaction


class Change:
    """One operation and its outcome, as every check sees them."""

    def __init__(self, before: State, operation: op.Operation, outcome: op.Outcome) -> None:
        self.before, self.operation, self.outcome = before, operation, outcome
        self.state = state = advance(before, operation)
        """After the operation, but still with the items from before it."""
        self.ended = None
        """The transaction that the operation ended."""
        if isinstance(operation, op.Commit | op.Abort | op.Crash):
            self.ended = before.transactions.get(operation.actor)
        self.committed = self.ended if isinstance(operation, op.Commit) else None
        self.kept = self.committed.kept(outcome) if self.committed else []
        live = {item.reference for item in outcome.items}
        known = {item.reference for item, _ in state.stored}
        self.gone = {item for item, _ in state.stored if item.reference not in live}
        self.arrived = sorted(item for item in outcome.items if item.reference not in known)

    @property
    def name(self) -> str:
        return operation_name(type(self.operation))


def advance(state: State, operation: op.Operation) -> State:
    """All that an operation does, but for storing, using and removing items."""
    match operation:
        case op.Begin(actor):
            return _with_transaction(state, actor, Transaction(state.generation, state.items))
        case op.Touch(actor) | op.Offer(actor):
            return _with_transaction(state, actor, state.transactions[actor].queuing(operation))
        case op.Commit(actor) | op.Abort(actor):
            return _end_transaction(state, actor)
        case op.Release(actor, request):
            return state.releasing(actor, request)
        case op.Evict() if state.stalled_by is None:
            return _notice_the_dead(state)
        case op.Reset():
            return replace(state, generation=state.generation + 1)
        case op.Crash(actor):
            return _orphan_leases(_end_transaction(state, actor), actor)
        case op.Stall(actor):
            return replace(state, stalled_by=actor)
        case op.Tick(ticks):
            return _age(state, ticks)
    return state


def _with_transaction(state: State, actor: str, transaction: Transaction) -> State:
    return replace(state, transactions=state.transactions.updated({actor: transaction}))


def _end_transaction(state: State, actor: str) -> State:
    stalled_by = None if state.stalled_by == actor else state.stalled_by
    return replace(state, transactions=state.transactions.without([actor]), stalled_by=stalled_by)


def _orphan_leases(state: State, actor: str) -> State:
    """Nobody can release a dead sender's leases, not even a new process of the same name."""
    own = {lease for lease in state.leases if lease.holder and lease.holder[0] == actor}
    orphaned = {lease._replace(holder=None) for lease in own}
    return replace(state, leases=(state.leases - own) | orphaned)


def _notice_the_dead(state: State) -> State:
    """A round notes each dead sender, and ends the leases of those noted a grace period ago."""
    dead = {lease for lease in state.leases if lease.holder is None}
    noticed = {lease._replace(noticed_for=lease.noticed_for or 0) for lease in dead}
    lasting = {lease for lease in noticed if lease.noticed_for != state.config.grace}
    return replace(state, leases=(state.leases - dead) | lasting)


def _age(state: State, ticks: int) -> State:
    grace, oldest = state.config.grace, max(1, state.config.min_age)

    def older(lease: Lease) -> Lease:
        noticed = None if lease.noticed_for is None else min(grace, lease.noticed_for + ticks)
        return lease._replace(dead_for=min(grace, lease.dead_for + ticks), noticed_for=noticed)

    stored = tuple(Stored(item, min(oldest, age + ticks)) for item, age in state.stored)
    leases = frozenset(lease if lease.holder else older(lease) for lease in state.leases)
    return replace(state, stored=stored, leases=leases)
