import bz2
import gzip
import io
import json
import lzma
import tracemalloc
import zipfile

import pytest
import xopen
from click.testing import CliRunner

from cachelaw.cli import main
from cachelaw.simulation import lines, replay
from caches.policy_helpers import our_hits, zipf
from support import cachelaw

KEYS = "abacbdab"
SIZES = {"a": 1, "b": 2, "c": 1, "d": 9}
LINES = "".join(f"{key}\n" for key in KEYS)
TABLE = "key,size\n" + "".join(f"{key},{SIZES[key]}\n" for key in KEYS)
REQUESTS = (
    '{"timestamp": 0, "hash_ids": [1, 2, 1]}\n{"hash_ids": []}\n{"hash_ids": [3, 2, 4, 1, 2]}\n'
)
OBJECTS = "".join(f'{{"key": "{key}", "size": {SIZES[key]}, "ms": NaN}}\n' for key in KEYS)
NUMBERED = "id,timestamp,url,bytes\n" + "".join(
    f"{row},0,{key},{SIZES[key]}\n" for row, key in enumerate(KEYS)
)
PLAIN = {"accesses": 8, "misses": 5, "accessed_size": 8, "missed_size": 5}
SIZED = {"accesses": 8, "misses": 6, "accessed_size": 19, "missed_size": 16}


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content, *options, caches=("--policy", "lru", "--capacity", "3")):
        (tmp_path / "trace").write_bytes(content.encode() if isinstance(content, str) else content)
        arguments = ["simulate", "keys", "trace", "--json", "runs.json", *caches, *options]
        done = CliRunner().invoke(main, arguments, catch_exceptions=False)
        if done.exit_code == 0:
            done.runs = json.loads((tmp_path / "runs.json").read_text())["runs"]
        return done

    return run


def zipped(text):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("trace", text)
    return data.getvalue()


def with_zstd(text):
    with xopen.xopen(data := io.BytesIO(), "wb", format="zst", threads=0) as file:
        file.write(text.encode())
    return data.getvalue()


SAVED = {
    "clean": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zstd": with_zstd,
    "utf-32": lambda text: text.encode("utf-32"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "gzipped utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no last line end": str.rstrip,
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    ("text", "counts"), [(LINES, PLAIN), (REQUESTS, PLAIN), (TABLE, SIZED), (OBJECTS, SIZED)]
)
def test_a_trace_reads_alike_however_it_is_saved(simulate, text, counts, saved):
    assert simulate(SAVED[saved](text)).runs == [{"policy": "lru", "capacity": 3, **counts}]


@pytest.mark.parametrize(
    ("text", "options", "counts"),
    [
        (TABLE.replace(",", ";"), [], SIZED),
        (TABLE.replace(",", "\t"), [], SIZED),
        (TABLE.replace(",", "  "), [], SIZED),
        (TABLE.replace(",", " , ").upper(), [], SIZED),
        ("Trace of key accesses, Monday\n,\n" + TABLE + ",\n", [], SIZED),
        (TABLE.replace("key,size", "Obj_ID,Size (bytes)").replace("9", "9.0"), [], SIZED),
        (TABLE.replace("a,", '"a,\n""x""",'), [], SIZED),
        (TABLE.replace("c,", "key,size\nc,"), [], SIZED),
        (TABLE.replace("a", "é").encode("cp1252"), [], SIZED),
        (
            TABLE.replace("key,size", "who,kb"),
            ["--key-column", "Who", "--size-column", "kb"],
            SIZED,
        ),
        (TABLE.removeprefix("key,size\n"), ["--key-column", "1", "--size-column", "2"], SIZED),
        (TABLE.removeprefix("key,size\n"), ["--format", "lines"], PLAIN),
        (TABLE, ["--size-column", "none"], PLAIN),
        ("Key\n" + LINES, [], PLAIN),
        ("Title\nkey\n" + LINES, ["--format", "csv"], PLAIN),
        (TABLE.replace("9", "9.00E+00"), [], SIZED),
        (TABLE.replace("key", "id").replace("\n", ",x\n"), [], SIZED),
        (NUMBERED, ["--key-column", "url"], SIZED),
        (TABLE.replace("size", "size_kb"), ["--size-column", "size_kb"], SIZED),
        (TABLE.replace("size", "size_kb"), ["--size-column", "none"], PLAIN),
        (TABLE.replace("b,", "Total,"), ["--format", "csv"], SIZED),
        (TABLE.replace("c,", "Total,"), [], SIZED),
        (OBJECTS.replace("9", "9.0"), [], SIZED),
        (OBJECTS.replace("key", "url"), ["--key-column", "url", "--size-column", "none"], PLAIN),
        (json.dumps([{"Key": key} for key in KEYS], indent=1), [], PLAIN),
        (json.dumps([{"hash_ids": list(KEYS)}]), [], PLAIN),
        (LINES.replace("c", "id"), ["--format", "lines"], PLAIN),
    ],
)
def test_columns_are_found(simulate, text, options, counts):
    assert simulate(text, *options).runs == [{"policy": "lru", "capacity": 3, **counts}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "trace is empty"),
        ("key,size\n", "holds no access"),
        (TABLE + "\ne,big\n", "line 11: the size 'big'"),
        (TABLE + "e,0\n", "line 10: the size '0'"),
        (TABLE + "e,1.000\n", "line 10: the size '1.000'"),
        (TABLE + "e,1,000\n", "line 10: it has 3 columns, and should have 2"),
        (TABLE + "e\n", "line 10: it has 1 columns"),
        (TABLE + ",4\n", "line 10: the key is empty"),
        (TABLE + '"e,4\nf,1\n', "line 10: a quote is never closed"),
        (TABLE.removeprefix("key,size\n"), "line 1: it has columns, but no header"),
        ("1 a 100\n2 b 200\n", "line 1: it has columns, but no header"),
        ("id,hash\n1,2\n", "line 1: columns 1 and 2 could each be the key"),
        ("Title\nkey\n" + LINES, "line 2: this may be a header or a key"),
        ("Keys of Monday\n" + LINES, "line 1: 'Keys of Monday' looks like a title"),
        (REQUESTS + '{"hash_ids": [1,\n', "line 4: not one whole JSON object"),
        (REQUESTS + '{"ids": [1]}\n', "line 4: not a Mooncake request"),
        (REQUESTS + '{"hash_ids": [1.5]}\n', "line 4: not a Mooncake request"),
        (NUMBERED, "line 2: 'id' never repeats in 8 rows"),
        (TABLE.replace("size", "size_kb"), "line 1: 'size_kb' may hold the sizes"),
        (OBJECTS.replace("size", "size_kb"), "line 1: 'size_kb' may hold the sizes"),
        (TABLE + "Total,19\n", "line 10: 'Total' looks like a row of totals"),
        (LINES + "Total: 8\n", "line 9: 'Total: 8' looks like a row of totals"),
        (TABLE + "e,5.65E+01\n", "line 10: the size '5.65E+01'"),
        (OBJECTS + '{"size": 1}', "line 9: it has no 'key'"),
        (OBJECTS + '{"key": 1, "size": NaN}', "line 9: the size 'nan'"),
        ('{"url": "a"}', "line 1: it has neither `hash_ids` nor a field 'key'"),
        (lzma.compress(LINES.encode() * 99)[:-9], "damaged or cut short"),
        (gzip.compress(LINES.encode() * 99)[:-9], "damaged or cut short"),
        (zipped(LINES), "a zip archive"),
        (b"a\nb\x00\x01\x02\n", "line 2: it is binary"),
        (b"a\n" + b"b" * (lines.MAX_LINE_CHARACTERS + 1), "line 2: it has over"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_trace_is_named_by_its_line_and_leaves_no_report(
    simulate, tmp_path, content, message
):
    done = simulate(content)
    assert (done.exit_code, message in done.output) == (2, True), done.output
    assert not (tmp_path / "runs.json").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--capacity", "1,000"], "Repeat the option"),
        (["--capacity", "0"], "from 1 up"),
        (["--plot", "plot.gif"], "ends in .png, .svg or .pdf"),
        (["--json", "trace"], "--json would overwrite the trace"),
        (["--key-column", "user"], "no header has a column 'user'"),
        (["--size-column", "weight"], "the header has no column 'weight'"),
    ],
)
def test_a_bad_option_is_named(simulate, tmp_path, options, message):
    done = simulate(TABLE, *options)
    assert (done.exit_code, message in done.output) == (2, True), done.output
    assert (tmp_path / "trace").read_text() == TABLE


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LINES, [], "is read without sizes"),
        (REQUESTS, [], "is read without sizes"),
        (TABLE, ["--size-column", "none"], "is read without sizes"),
        (TABLE.replace("size", "Size (KB)"), ["--size-column", "2"], "has sizes in 'Size (KB)'"),
        (TABLE, [], "42,949,672,960"),
    ],
)
def test_a_capacity_in_bytes_needs_sizes_in_bytes(simulate, text, options, message):
    done = simulate(text, "--capacity", "40GiB", *options)
    assert (done.exit_code, message in done.output) == (0 if message[0] == "4" else 2, True)


def test_the_content_tells_the_compression_whatever_the_name(tmp_path):
    (tmp_path / "trace.gz").write_text(LINES)
    with lines.open_trace(tmp_path / "trace.gz") as file:
        assert "".join(line.text for line in file) == KEYS


def test_every_policy_misses_as_it_does_alone_and_belady_is_the_ceiling(simulate, monkeypatch):
    for module in ("key_traces", "replay"):
        monkeypatch.setattr(f"cachelaw.simulation.{module}.BATCH_ACCESSES", 700)
    trace = zipf(3000, keys=2000)
    runs = simulate(
        "\n".join(map(str, trace)), caches=("--capacity", "1k", "--capacity", "40")
    ).runs
    misses = {(run["policy"], run["capacity"]): run["misses"] for run in runs}
    assert len(misses) == 20
    assert misses == {run: our_hits(*run, trace).count(False) for run in misses}
    assert all(misses["belady", capacity] <= count for (_, capacity), count in misses.items())


def test_memory_does_not_grow_with_the_trace(simulate, monkeypatch):
    monkeypatch.setattr("cachelaw.simulation.key_traces.BATCH_ACCESSES", 100)

    def peak(count):
        content = gzip.compress("".join(f"{key}\n" for key in range(count)).encode())
        tracemalloc.start()
        try:
            assert simulate(content).runs[0]["misses"] == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(4_000) + 200_000 > peak(40_000)


def test_belady_refuses_a_trace_past_its_limit(simulate, monkeypatch):
    monkeypatch.setattr(replay, "MAX_OFFLINE_ACCESSES", 7)
    done = simulate(LINES, "--policy", "belady")
    assert (done.exit_code, "at most 7 accesses" in done.output) == (2, True)


@pytest.mark.thorough
def test_the_plot_has_each_policy_under_belady(tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "trace.txt").write_text(LINES)
    options = ["--policy", "SIEVE", "--capacity", 2, "--capacity", 3, "--plot", "plot.svg"]
    done = cachelaw("simulate", "keys", "trace.txt", *options, cwd=tmp_path)
    assert ["belady", "3", "4", "50.00%"] in [line.split() for line in done.stdout.splitlines()]
    image = (tmp_path / "plot.svg").read_text()
    assert all(label in image for label in ("sieve", "belady (ceiling)", "hit ratio"))
