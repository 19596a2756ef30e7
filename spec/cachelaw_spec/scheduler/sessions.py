"""A request may take over the id of an earlier one: of an open session, or of one that has ended.

A session's next input goes on from all its tokens but the last one sampled. To the judge it is a
new request, whose hit is what the session has computed, so the laws of `model` cover it. Likewise
a result that reaches an ended request's namesake is a wrong token under the law of `answers`.
"""

from cachelaw_spec.contract import Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.kv import Prompt, followed_by, prefix_of
from cachelaw_spec.scheduler import model
from cachelaw_spec.scheduler.answers import full_answer
from cachelaw_spec.scheduler.operations import Arrive, Report
from cachelaw_spec.scheduler.reads import WrongRead
from cachelaw_spec.scheduler.state import State


def kept(state: State, session: str) -> Prompt:
    """What the prompt of a session's next input begins with."""
    arrival = state.arrivals[session]
    return followed_by(arrival.prompt, full_answer(state.config, arrival)[:-1])


def why_invalid(state: State, arrival: Arrive) -> str | None:
    """Why a caller may not open this session or use this id, or None if it may."""
    earlier = arrival.takes_over
    if arrival.session and not state.traits.sessions:
        return "this engine has no sessions"
    if earlier is None:
        return None
    taken = any(each.takes_over == earlier for each in state.arrivals.values())
    if earlier not in state.arrivals or earlier in state.live or taken:
        return "an id is taken over from its last request, once that has ended or had its answer"
    if earlier not in state.sessions:
        return None if state.traits.reuses_ids else "this engine's ids are not used again"
    start = kept(state, earlier)
    more = arrival.prompt.tokens[len(start.tokens) :]
    same_kind = arrival.session and arrival.priority == state.arrivals[earlier].priority
    if not more or arrival.prompt != followed_by(start, more) or not same_kind:
        return "more input keeps a session open, with its priority, and adds to what it has"
    if len(arrival.prompt.tokens) >= state.config.max_length or arrival.remote_tokens:
        return "more input leaves room for an answer, and no peer has it"
    return None


def close(state: State, session: str | None) -> State:
    """It has been aborted, or its next input has arrived. Either gives the engine work."""
    if session not in state.sessions:
        return state
    return replace(state, sessions=state.sessions - {session}, idle=False)


def note_answers(state: State, report: Report) -> State:
    """A session whose answer is complete now waits."""
    known = (state.arrivals[name] for name in report.finished if name in state.arrivals)
    return replace(state, sessions=state.sessions | {e.request for e in known if e.session})


def blame(state: State, read: WrongRead) -> Violation | None:
    """A hit on a session's last sampled token, whose place its next input has taken."""
    for more in state.arrivals.values() if read.is_of_hit else ():
        if more.takes_over and state.arrivals[more.takes_over].session:
            length = len(kept(state, more.takes_over).tokens) + 1
            found = read.found and read.found.prefix
            if read.position + 1 == length and found == prefix_of(more.prompt, length):
                return read.violates(model.HIT_IS_COMPUTED, "replaced by a session's input")
    return None
