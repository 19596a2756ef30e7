"""Run by an engine's Python: ENGINE SEEDS SUBJECT=LAW ...

For each subject and seed, a standard search under `engine` stops at that law's first finding.
"""

import json
import sys
from functools import partial

from cachelaw.wire.client import connect
from cachelaw_oracle import search


def first(law, tally):
    return next((each for each in tally.findings if each[0] == law), None)


engine, seeds, *wanted = sys.argv[1:]
laws = dict(each.split("=") for each in wanted)
with connect(engine, ["engine"], timeout_seconds=60) as subjects:
    for loaded in (each for each in subjects if each.name in laws):
        watch = partial(first, laws[loaded.name])
        for seed in range(int(seeds)):
            loaded.subject.driver.restart()
            tally = search(loaded.subject, seed, "standard", watch=watch, shrinks=False)
            print(json.dumps([loaded.name, seed, tally.histories, watch(tally)]), flush=True)
