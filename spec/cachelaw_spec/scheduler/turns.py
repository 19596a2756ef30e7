"""Advice: a request that could decode a token at no cost to the others should not sit out a step.

A scheduler that removes a victim from the list that it is walking can skip its neighbour. No data
is lost, only a step. The premise is narrow, so that a deliberate choice seldom looks like that.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.scheduler.answers import full_answer
from cachelaw_spec.scheduler.operations import Plan
from cachelaw_spec.scheduler.state import State

RUNNING_REQUESTS_GET_A_TURN = Law(
    "scheduler.running-requests-get-a-turn",
    "advisory",
    "A step that preempts one request and runs another on passes over none with room and budget.",
    premise="a step preempts a request and runs another on",
    harm="waste",
)


def check_plan(state: State, plan: Plan) -> Evidence:
    """Given the state before the plan."""
    config, running_on = state.config, [work for work in plan.work if not work.starts]
    if not running_on or not state.live.keys() & state.tables.keys() & set(plan.dropped):
        return
    yield RUNNING_REQUESTS_GET_A_TURN
    spent = sum(work.count + work.drafts for work in plan.work)
    if spent + config.max_drafts >= config.token_budget or len(plan.work) >= config.max_requests:
        return
    # An engine may make a request wait for its last sample, if it does so for all.
    waited = min(_plans_since_sample(state, work.request) for work in running_on)
    served = {*plan.dropped, *(work.request for work in plan.work)}
    for name in sorted(state.live.keys() & state.tables.keys() - served):
        has_waited = _plans_since_sample(state, name) >= waited
        if has_waited and _could_decode(state, name, len(plan.free)):
            expected = f"a turn for {name}, which has room"
            observed = f"{spent} of {config.token_budget} tokens go to others"
            yield Violation(RUNNING_REQUESTS_GET_A_TURN, "passed over", expected, observed)
            return


def _plans_since_sample(state: State, request: str) -> int:
    """How many plans have followed the request's last sample, if that is still in flight."""
    for count, runs in enumerate(reversed(state.sampler.in_flight)):
        if any(run.request == request and run.sampled for run in runs):
            return count
    return state.config.plans_in_flight


def _could_decode(state: State, request: str, free_blocks: int) -> bool:
    """It has caught up with an answer that goes on, and there are blocks for any step of it."""
    config, arrival = state.config, state.arrivals[request]
    length, prompt = state.sampler.lengths[request], len(arrival.prompt.tokens)
    reach = length + config.max_drafts * (config.plans_in_flight + 1)
    missing = (group.blocks_for(reach) - len(table) for group, table in state.tables_of(request))
    has_room = not config.state_groups and sum(max(0, count) for count in missing) <= free_blocks
    is_decoding = prompt < length and request not in state.sampler.prefilling
    return has_room and is_decoding and reach < prompt + len(full_answer(config, arrival))
