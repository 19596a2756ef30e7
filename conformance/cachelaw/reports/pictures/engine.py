"""Each request, as its client sees it, and how far the engine says that it has got."""

from collections.abc import Iterator

from cachelaw.reports.pictures import Cell, Frame
from cachelaw_oracle import History
from cachelaw_spec.engine import Abort, Outcome, Send


def frames(history: History) -> Iterator[Frame]:
    answers: dict[str, list[int]] = {}
    ends: dict[str, str] = {}
    hits: dict[str, int] = {}
    for step in history.steps:
        outcome = step.observation if isinstance(step.observation, Outcome) else Outcome()
        if isinstance(step.operation, Send):
            answers[step.operation.request] = []
        elif isinstance(step.operation, Abort):
            ends[step.operation.request] = "aborted"
        for output in outcome.outputs:
            if output.request in answers and not output.answer:
                answers[output.request] += output.tokens
                hits[output.request] = output.cached_tokens or hits.get(output.request, 0)
                if output.finished:
                    ends.setdefault(output.request, "finished")
        frame = {}
        for name, tokens in answers.items():
            computed = f"KV of {outcome.progress[name]}" if outcome.progress.get(name) else ""
            notes = (ends.get(name, computed), f"hit {hits[name]}" if hits.get(name) else "")
            text = f"[{' '.join(map(str, tokens))}]"
            frame[name] = Cell(text, ", ".join(filter(None, notes)), name, faded=name in ends)
        yield frame
