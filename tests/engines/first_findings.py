"""Run by an engine's Python: ENGINE SEEDS [SUBJECT ...].

For each subject and seed, a standard search under `engine` stops at its first finding, unshrunk.
"""

import json
import sys

from cachelaw.wire.client import connect
from cachelaw_oracle import search

engine, seeds, *names = sys.argv[1:]
with connect(engine, ["engine"], timeout_seconds=60) as subjects:
    for loaded in (each for each in subjects if not names or each.name in names):
        for seed in range(int(seeds)):
            loaded.subject.driver.restart()
            tally = search(
                loaded.subject, seed, "standard", watch=lambda t: bool(t.findings), shrinks=False
            )
            found = next(iter(tally.findings), None)
            print(json.dumps([loaded.name, seed, tally.histories, found]), flush=True)
