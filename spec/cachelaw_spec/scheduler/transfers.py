"""KV that is stored to the host or sent to a peer, and loaded instead of computed.

`actions` says what a transfer does to memory. While one is pending, the scheduler must keep its
hands off both ends, or have the worker wait for it first. It may do that by holding the blocks, by
delaying a request's free, or by a flush: the laws ask only that no request reads the damage.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.kv import describe
from cachelaw_spec.scheduler import actions
from cachelaw_spec.scheduler.operations import Action, Outcome, Report
from cachelaw_spec.scheduler.reads import WrongRead, serves
from cachelaw_spec.scheduler.sampling import Run
from cachelaw_spec.scheduler.state import State

TRANSFERS_ARE_UNDISTURBED = Law(
    "scheduler.transfers-are-undisturbed",
    "safety",
    "What a transfer reads or writes is not changed or given away before it lands, unless nobody "
    "reads the result.",
    premise="a step has work while a transfer is pending",
    needs="slow_transfers",
    harm="wrong-data",
)
LOAD_BRINGS_THE_PREFIX = Law(
    "scheduler.load-brings-the-prefix",
    "safety",
    "A load brings the KV that was asked for, and lands before a request reads it.",
    premise="a request starts from loaded KV",
    needs="transfers",
    harm="wrong-data",
)
FAILED_LOAD_IS_CONTAINED = Law(
    "scheduler.failed-load-is-contained",
    "safety",
    "What a failed load was to bring is computed instead, or its request alone ends with an error.",
    premise="a load fails",
    needs="loads_fail",
    harm="wrong-data",
)


def premises(state: State, run: Run) -> Evidence:
    """Before the run writes."""
    if state.pending:
        yield TRANSFERS_ARE_UNDISTURBED
    if state.origins and run.work.starts and run.start:
        for group, table in state.tables_of(run.request):
            last = group.addresses(table, run.start - 1, run.start).values()
            if any(("device", block) in state.origins for block, _ in last):
                yield LOAD_BRINGS_THE_PREFIX


def blame(state: State, read: WrongRead) -> Violation | None:
    """A wrong read of a block that a transfer has written last, or is yet to write."""
    if read.address is None:
        return None
    block = ("device", read.address[0])
    if any(block in actions.target_blocks(state, each.action) for each in state.pending.values()):
        return read.violates(LOAD_BRINGS_THE_PREFIX, "read before it lands")
    match state.origins.get(("device", read.address[0])):
        case "source changed":
            return read.violates(TRANSFERS_ARE_UNDISTURBED, "its source was overwritten")
        case "target written":
            return read.violates(TRANSFERS_ARE_UNDISTURBED, "its target was given away")
        case "failed":
            return read.violates(FAILED_LOAD_IS_CONTAINED, "its blocks are read")
        case "loaded" if not state.may_have_withdrawn:
            return read.violates(LOAD_BRINGS_THE_PREFIX, "other KV")
    return None


def check_end(state: State, action: Action) -> Evidence:
    """Before a transfer ends. A peer reads all that is sent to it."""
    if action.kind == "fail":
        yield FAILED_LOAD_IS_CONTAINED
    if action.kind != "land" or (send := state.pending[action.transfer].action).kind != "send":
        return
    for group, address, wanted in actions.carried(state, send):
        found = state.memory.device.get(address)
        if not serves(found, wanted, group) and not state.may_have_withdrawn:
            expected = f"a peer gets {describe(wanted.prefix)}"
            observed = f"block {address[0]} holds {describe(found.prefix) if found else 'nothing'}"
            yield Violation(TRANSFERS_ARE_UNDISTURBED, "other KV is sent", expected, observed)
            return


def check_errors(state: State, report: Report) -> Evidence:
    """Only a failed load excuses an error, and only under `fails_requests`."""
    excused = state.failed_loads & state.live.keys() if state.config.fails_requests else set()
    for name in sorted(set(report.failed) - excused):
        cause = "not recomputed" if name in state.failed_loads else "another request fails"
        yield Violation(FAILED_LOAD_IS_CONTAINED, cause, f"an answer for {name}", "an error")


PINS_END = Law(
    "scheduler.pins-end",
    "safety",
    "Once its transfers have ended, an idle engine holds no block for them, in either tier.",
    premise="the engine falls idle after a transfer",
    needs="transfers",
    harm="leak",
)


def check_idle(state: State, outcome: Outcome) -> Evidence:
    """An engine may fall idle with a store pending, and see to it when the next request comes."""
    if state.idle and state.has_transferred and not (state.live or state.sessions or state.pending):
        yield PINS_END
        for what, count in (
            ("blocks", outcome.held_blocks),
            ("host blocks", outcome.held_host_blocks),
        ):
            if count:
                yield Violation(PINS_END, what, f"no {what} held", str(count))
