"""Run by vLLM's Python: a few generated histories on each subject, in this process."""

from cachelaw.engines import load_adapters
from cachelaw.wire.client import connect
from cachelaw_oracle import search

with connect(tuple(load_adapters("vllm", ["engine"]))) as subjects:
    for loaded in subjects:
        tally = search(loaded.subject, 0, "quick", watch=lambda t: t.histories >= 4, shrinks=False)
        counts = tally.exercised
        assert counts["engine.answer-is-exact"] > 0, loaded
        assert bool(counts["engine.hit-is-earned"]) == loaded.subject.traits.reuses, loaded
        broken = {law for law, _ in tally.findings} - {"engine.requests-finish"}  # vLLM has stalls.
        if loaded.name in ("sync", "async"):  # And with priorities, wrong tokens.
            broken -= {"engine.answer-is-exact"}
        assert not broken, (loaded, list(tally.findings))
print(f"{len(subjects)} subjects of {subjects[0].version}")
