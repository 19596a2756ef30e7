"""Our policies against the miss counts of other people's code."""

import csv
import json

import pytest

from cachelaw.simulation.replay import next_uses
from caches.policy_helpers import our_hits, zipf
from support import ROOT

DATA = ROOT.parent / "shared" / "data"
PEERS = {
    "lru": "LRU",
    "fifo": "FIFO",
    "lfu": "LFU",
    "clock": "Clock",
    "sieve": "Sieve",
    "s3-fifo": "S3FIFO",
    "arc": "ARC",
    "slru": "SLRU",
    "belady": "Belady",
}


@pytest.mark.parametrize("capacity", [20, 104, 1000])
@pytest.mark.parametrize("name", PEERS)
def test_every_access_to_a_zipf_trace_equals_libcachesim(name, capacity):
    libcachesim = pytest.importorskip("libcachesim")
    trace = zipf(20_000, keys=5 * capacity)
    peer = getattr(libcachesim, PEERS[name])(capacity, hashpower=12)
    theirs = [
        peer.get(libcachesim.Request(obj_id=key, obj_size=1, next_access_vtime=following))
        for key, following in zip(trace, next_uses(trace), strict=True)
    ]
    assert our_hits(name, capacity, trace) == theirs


def test_the_zipf_trace_tells_the_policies_apart():
    trace = zipf(20_000, keys=520)
    hits = {name: sum(our_hits(name, 104, trace)) for name in [*PEERS, "mru"]}
    assert len(set(hits.values())) == len(hits)
    assert max(hits, key=hits.get) == "belady"


@pytest.mark.skipif(not DATA.is_dir(), reason="the Mooncake trace is not in ../shared/data")
@pytest.mark.thorough
def test_misses_on_the_mooncake_trace_equal_the_recorded_ones():
    with (DATA / "mooncake-conversation.jsonl").open() as file:
        trace = [key for line in file for key in json.loads(line)["hash_ids"]]
    with (DATA / "policy-misses.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    recorded = {(row["policy"].lower(), int(row["capacity"])): int(row["misses"]) for row in rows}
    assert len(recorded) == 30
    assert {run: our_hits(*run, trace).count(False) for run in recorded} == recorded
