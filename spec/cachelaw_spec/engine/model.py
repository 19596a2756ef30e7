"""The story of a request, from its client's side. Read this first.

A client sends a prompt and gets tokens. In between, the engine may cut the prompt into chunks,
serve it from another request's blocks, preempt it, move its KV to the host and back, and guess
tokens ahead. None of that may show: the tokens are those of the model, run on that text alone.

With a real model this cannot be checked. Its numbers vary with the batch, and it gives a fluent
answer from wrong KV. So the engine serves the *exact model* of `kv.exact`, in which each slot's KV
is a hash of its prefix, and the next token is a hash of all that attention read. The judge runs
the same model with no cache, and compares the tokens. It has no opinion on how the engine works.

The weights may change while a request runs. The engine must then compute the request's text again,
and go on from there with the new weights. Only a token that was already on its way may still come
from the old ones. No token may come from a mixture.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.engine.explanations import explain
from cachelaw_spec.engine.operations import Output, Send
from cachelaw_spec.engine.state import Answer, Request, State
from cachelaw_spec.kv import Prompt, exact, followed_by

ANSWER_IS_EXACT = Law(
    "engine.answer-is-exact",
    "safety",
    "Each token that a client gets is the one that the model gives for its text so far.",
    premise="a client gets a token",
    harm="wrong-data",
)
ANSWER_IS_DELIVERED = Law(
    "engine.answer-is-delivered",
    "safety",
    "An answer is finished once, at its stop token or its length, and nothing follows that.",
    premise="a client is told something",
    harm="wrong-data",
)

Judged = tuple[State, list[Law | Violation]]


def send(state: State, operation: Send) -> State:
    """Each of the request's answers starts empty, under the current weights."""
    answers = (Answer(weights=state.versions[-1]),) * operation.answers
    request = Request(operation, answers, first_era=state.era, last_era=state.era)
    request = replace(request, reads_before=len(state.reads))
    return replace(state.with_request(request), idle=False)


def abort(state: State, name: str) -> State:
    """An abort takes time. What the client still gets must be right, but it may end anywhere."""
    return state.with_request(replace(state.requests[name], aborted=True))


def is_complete(sent: Send, tokens: tuple[int, ...]) -> bool:
    return len(tokens) == sent.max_tokens or sent.stop in tokens


def deliver(state: State, output: Output) -> Judged:
    """A client gets some more tokens of one answer, and perhaps its finish."""
    request = state.requests.get(output.request)
    if request is None or not 0 <= output.answer < len(request.answers):
        return state, [_misdelivered("to nobody", "nothing", output)]
    answer = request.answers[output.answer]
    if answer.finished:
        return state, [_misdelivered("after its finish", "nothing more", output)]

    evidence: list[Law | Violation] = [ANSWER_IS_DELIVERED]
    for token in output.tokens:
        if is_complete(request.send, answer.tokens):
            return state, [_misdelivered("too long", f"only {list(answer.tokens)}", output)]
        text = followed_by(request.send.prompt, answer.tokens)
        weights = _weights_behind(state, text, token, answer.weights)
        if weights is None:
            return state, [_wrong_token(state, output.request, text, token)]
        evidence.append(ANSWER_IS_EXACT)
        answer = Answer((*answer.tokens, token), weights=weights)

    evidence += _check_finish(request, answer, output)
    answers = list(request.answers)
    answers[output.answer] = replace(answer, finished=output.finished)
    return state.with_request(replace(request, answers=tuple(answers))), evidence


def _weights_behind(state: State, text: Prompt, token: int, oldest: int) -> int | None:
    """The first version of the weights, from `oldest` on, that gives this token after the text."""
    for version in state.versions[state.versions.index(oldest) :]:
        if exact.answer(state.traits.layers, text, 1, version) == (token,):
            return version
    return None


def _wrong_token(state: State, name: str, text: Prompt, token: int) -> Violation:
    """The verdict rests on the token alone. What the model says it has read gives the cause."""
    [right] = exact.answer(state.traits.layers, text, 1, state.versions[-1])
    cause, reason = explain(state, state.requests[name], text, token)
    expected = f"{name} gets {right} at position {len(text.tokens)}"
    return Violation(ANSWER_IS_EXACT, cause, expected, f"{token}: {reason}")


def _check_finish(request: Request, answer: Answer, output: Output) -> Evidence:
    """The finish may come after the last token, in an output of its own."""
    if output.finished and not request.aborted and not is_complete(request.send, answer.tokens):
        expected = f"more than {len(answer.tokens)} of {request.send.max_tokens} tokens"
        yield _misdelivered("finished early", expected, output)


def _misdelivered(cause: str, expected: str, output: Output) -> Violation:
    observed = f"{list(output.tokens)}, and {'the' if output.finished else 'no'} finish"
    return Violation(ANSWER_IS_DELIVERED, cause, f"{output.request} gets {expected}", observed)
