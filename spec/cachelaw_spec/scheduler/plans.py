"""A worker has buffers of a fixed size, and indexes them with whatever numbers a plan holds."""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.kv import Group, Table
from cachelaw_spec.scheduler.operations import Action, Plan, Work
from cachelaw_spec.scheduler.sampling import Run
from cachelaw_spec.scheduler.state import State

PLAN_IS_EXECUTABLE = Law(
    "scheduler.plan-is-executable",
    "safety",
    "A plan computes only tokens that a live request has, in slots that its table covers.",
    premise="a plan has work",
    harm="crash",
)


def check_form(state: State, plan: Plan) -> Evidence:
    """Can the worker make sense of the plan at all?"""
    for work in plan.work:
        if cause := _why_senseless(state, plan, work):
            yield Violation(PLAN_IS_EXECUTABLE, cause, "work that can be done", repr(work))


def _why_senseless(state: State, plan: Plan, work: Work) -> str | None:
    """The first thing in a request's work that the worker could not look up."""
    name = work.request
    if name not in state.live and not _may_overrun(state, work):
        return "the request has ended"
    prompt = state.arrivals[name].prompt
    most_tokens = max(
        len(prompt.tokens) + state.live.get(name, 0), state.sampler.lengths.get(name, 0)
    )
    faults = {
        "the request occurs twice": sum(each.request == name for each in plan.work) > 1,
        "the worker does not know the request": not work.starts and name not in state.tables,
        "no tokens, or too many drafts": (
            work.count < 1 or not 0 <= work.drafts <= state.config.max_drafts
        ),
        "no such tokens": not 0 <= (work.length or 0) <= most_tokens,
        "no such group": len(work.other_blocks) not in (0, len(state.config.groups) - 1),
        "no such media item": not all(0 <= index < len(prompt.media) for index in work.encode),
        "no such checkpoint": not all(
            any(group.number == each.group for group in state.config.state_groups)
            and work.start < each.tokens <= work.start + work.count
            for each in work.checkpoints
        ),
    }
    return next((cause for cause, is_so in faults.items() if is_so), None)


def _may_overrun(state: State, work: Work) -> bool:
    """A plan may be made before the news of a request's end is acted on, and so run it on.

    Nobody reads what it samples, so such work is judged only by the harm that its writes do.
    """
    runs_on = work.request in state.tables and not work.starts
    return runs_on and state.overruns.get(work.request, 0) < state.config.plans_in_flight


def note_work(state: State, plan: Plan) -> State:
    """Count the overruns, and whether the worker has had to remember a table."""
    ended = (work.request for work in plan.work if work.request not in state.live)
    overruns = state.overruns.updated({name: state.overruns.get(name, 0) + 1 for name in ended})
    keeps_tables = state.keeps_tables or not all(work.whole for work in plan.work)
    return replace(state, overruns=overruns, keeps_tables=keeps_tables)


def check_action(state: State, action: Action) -> Evidence:
    """Can the worker do it now?"""
    is_pending, (start, end) = action.transfer in state.pending, action.positions
    match action.kind:
        case "copy" | "store" | "load" if len(action.sources) != len(action.targets):
            needed = "a source for each target"
        case "store" | "load" | "send" | "receive" if is_pending:
            needed = "a number that no pending transfer has"
        case "send" | "receive" if (
            len(action.requests) != 1
            or action.requests[0] not in state.arrivals
            or len(action.tables) != len(state.config.groups)
            or not 0 <= start <= end <= state.config.max_length
        ):
            needed = "one request, its positions, and a table for each group"
        case "land" | "fail" if not is_pending:
            needed = "a pending transfer"
        case _:
            return
    yield Violation(PLAN_IS_EXECUTABLE, "no such action", needed, repr(action))


def check_positions(state: State, run: Run) -> Evidence:
    """Each position has a token and a slot. Drafts follow only the request's last token."""
    if run.start < 0 or run.end > run.length or (run.work.drafts and run.end < run.length):
        expected = f"{run.request} has {run.length} tokens, and then any drafts"
        yield Violation(PLAN_IS_EXECUTABLE, "no such tokens", expected, positions(run))
        return
    too_long = run.written_end > state.config.max_length and run.request in state.live
    for group, table in state.tables_of(run.request):
        if too_long or None in written_blocks(run, group, table):
            expected = f"{run.request} has the blocks {list(table)}{state.config.where(group)}"
            yield Violation(PLAN_IS_EXECUTABLE, "too few slots", expected, positions(run))


def written_blocks(run: Run, group: Group, table: Table) -> list[int | None]:
    """The entries of a table that a run writes to. None stands for each that it lacks."""
    last = group.blocks_for(run.written_end) - 1
    columns = range(run.start // group.block_size, last + 1)
    if group.updates_in_place:  # The state after each draft goes to one entry further.
        columns = range(last, last + run.work.drafts + 1)
    return [table[column] if column < len(table) else None for column in columns]


def positions(run: Run) -> str:
    """A run's positions in words."""
    return f"positions {run.start} to {run.written_end - 1}, {run.work.drafts} of them drafts"


TOKEN_BUDGET_HOLDS = Law(
    "scheduler.token-budget-holds",
    "safety",
    "A step has no more tokens and requests than the configuration allows.",
    premise="a step reaches either limit",
    harm="crash",
)


def check_budget(state: State, plan: Plan) -> Evidence:
    """Drafts count as tokens."""
    for what, used, limit in (
        ("tokens", sum(work.count + work.drafts for work in plan.work), state.config.token_budget),
        ("requests", len(plan.work), state.config.max_requests),
    ):
        if used == limit:
            yield TOKEN_BUDGET_HOLDS
        elif used > limit:
            yield Violation(TOKEN_BUDGET_HOLDS, f"too many {what}", str(limit), str(used))
