"""A worker has buffers of a fixed size, and indexes them with whatever numbers a plan holds."""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.scheduler.operations import Plan, Work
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
    name = work.request
    if name not in state.live:
        return "the request has ended"
    prompt = state.arrivals[name].prompt
    most_tokens = max(len(prompt.tokens) + state.live[name], state.sampler.lengths.get(name, 0))
    faults = {
        "the request occurs twice": sum(each.request == name for each in plan.work) > 1,
        "the worker does not know the request": not work.starts and name not in state.tables,
        "no tokens, or too many drafts": (
            work.count < 1 or not 0 <= work.drafts <= state.config.max_drafts
        ),
        "no such tokens": not 0 <= (work.length or 0) <= most_tokens,
        "no such group": len(work.other_blocks) not in (0, len(state.config.groups) - 1),
        "no such media item": not all(0 <= index < len(prompt.media) for index in work.encode),
    }
    return next((cause for cause, is_so in faults.items() if is_so), None)


def check_positions(state: State, run: Run) -> Evidence:
    """Each position has a token and a slot. Drafts follow only the request's last token."""
    if run.start < 0 or run.end > run.length or (run.work.drafts and run.end < run.length):
        expected = f"{run.request} has {run.length} tokens, and then any drafts"
        yield Violation(PLAN_IS_EXECUTABLE, "no such tokens", expected, positions(run))
        return
    end = min(run.written_end, state.config.max_length)
    for group, table in state.tables_of(run.request):
        if len(group.addresses(table, run.start, end)) < run.written_end - run.start:
            expected = f"{run.request} has the blocks {list(table)}{state.config.where(group)}"
            yield Violation(PLAN_IS_EXECUTABLE, "too few slots", expected, positions(run))


def positions(run: Run) -> str:
    return f"positions {run.start} to {run.written_end - 1}, {run.work.drafts} of them drafts"


TOKEN_BUDGET_HOLDS = Law(
    "scheduler.token-budget-holds",
    "safety",
    "A step has no more tokens and requests than the configuration allows.",
    premise="a step reaches either limit",
    harm="crash",
)


def check_budget(state: State, plan: Plan) -> Evidence:
    for what, used, limit in (
        ("tokens", sum(work.count + work.drafts for work in plan.work), state.config.token_budget),
        ("requests", len(plan.work), state.config.max_requests),
    ):
        if used == limit:
            yield TOKEN_BUDGET_HOLDS
        elif used > limit:
            yield Violation(TOKEN_BUDGET_HOLDS, f"too many {what}", str(limit), str(used))
