"""Run by an engine's Python: ENGINE SEEDS [SUBJECT ...].

For each subject and seed, a standard search under `engine` stops at its first finding, unshrunk.
A stall does not count, as vLLM has some of its own.
"""

import json
import sys

from cachelaw.wire.client import connect
from cachelaw_oracle import search


def first(tally):
    return next((each for each in tally.findings if each[0] != "engine.requests-finish"), None)


engine, seeds, *names = sys.argv[1:]
with connect(engine, ["engine"], timeout_seconds=60) as subjects:
    for loaded in (each for each in subjects if not names or each.name in names):
        for seed in range(int(seeds)):
            loaded.subject.driver.restart()
            tally = search(loaded.subject, seed, "standard", watch=first, shrinks=False)
            print(json.dumps([loaded.name, seed, tally.histories, first(tally)]), flush=True)
