"""`vllm serve` with the exact vision model on loopback, for tests and benchmarks of a server."""

import base64
import ctypes
import io
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from typing import Any

from cachelaw.engines.vllm.whole import files, plugins
from cachelaw_spec.kv import Prompt
from cachelaw_spec.kv.exact import Layer

LAYERS = (Layer(),)
ITEM_TOKENS = 12
MAX_LENGTH = 96
_START_SECONDS = 900
_PR_SET_PDEATHSIG = 1  # A killed test must leave no server behind.
_FLAGS = f"""--served-model-name exact --load-format dummy --dtype float32 --enforce-eager
    --kv-cache-memory-bytes 1048576 --block-size 4 --num-gpu-blocks-override 28
    --max-model-len {MAX_LENGTH} --max-num-batched-tokens 32 --max-num-seqs 8
    --kernel-config {{"enable_jit_warmup":false}} --chat-template-content-format openai
    --disable-uvicorn-access-log --host 127.0.0.1"""


class ServerError(Exception):
    """It did not start, or did not answer with success."""


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    @contextmanager
    def request(self, path: str, body: Any = None) -> Iterator[HTTPConnection]:
        """Send it, and leave at the end of the block whether or not it has been answered."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=300)) as connection:
            if body is None:
                connection.request("GET", path)
            else:
                headers = {"Content-Type": "application/json"}
                connection.request("POST", path, json.dumps(body), headers)
            yield connection

    def call(self, path: str, body: Any = None) -> str:
        with self.request(path, body) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != 200:
            raise ServerError(f"HTTP {response.status}: {text}")
        return text

    def chat(self, body: Mapping[str, Any]) -> list[tuple[int, ...]]:
        """The tokens of each answer."""
        text = self.call("/v1/chat/completions", body)
        lines = [x.removeprefix("data: ") for x in text.splitlines() if x and x != "data: [DONE]"]
        answers: list[tuple[int, ...]] = [()] * body.get("n", 1)
        for chunk in map(json.loads, lines):
            if "error" in chunk:
                raise ServerError(f"in the stream: {chunk['error']}")
            for choice in chunk["choices"]:
                answers[choice["index"]] += tuple(choice.get("token_ids") or ())
        return answers

    def metrics(self) -> Counter[str]:
        """Each whole-numbered sample, summed over its labels."""
        totals: Counter[str] = Counter()
        for line in self.call("/metrics").splitlines():
            if not line.startswith("#"):
                sample, _, value = line.rpartition(" ")
                totals[sample.partition("{")[0]] += int(float(value))
        return totals


def chat_body(prompt: Prompt, max_tokens: int, **options: Any) -> dict[str, Any]:
    parts: list[Any] = []
    items, position = {item.offset: item for item in prompt.media}, 0
    while position < len(prompt.tokens):
        if item := items.get(position):
            files.picture(item).save(data := io.BytesIO(), "PNG")
            url = f"data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}"
            parts.append({"type": "image_url", "image_url": {"url": url}})
        else:
            parts.append({"type": "text", "text": files.word(prompt.tokens[position])})
        position += item.length if item else 1
    messages = [{"role": "user", "content": parts}]
    fixed = {"model": "exact", "messages": messages, "return_token_ids": True}
    return fixed | {"max_tokens": max_tokens} | options


@contextmanager
def serving(
    folder: Path, flags: Sequence[str], environment: Mapping[str, str], *, forks: bool = True
) -> Iterator[Server]:
    """The server's files and its `log` go in the folder, which is also on its path.

    With `forks`, its processes are forked after one round of imports, at a third of the cost.
    Without, each starts afresh and loads the plug-ins itself, as a user's do.
    """
    if not (model := folder / "model").exists():
        files.write_model(model, **files.model_settings(LAYERS, ITEM_TOKENS), exact_image_side=224)
        plugins.declare(folder)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    program = __name__ if forks else "vllm.entrypoints.cli.main"
    command = [sys.executable, "-m", program, "serve", str(model), "--port", str(port)]
    (counts := folder / f"metrics-{port}").mkdir()
    variables = {
        **os.environ,
        **plugins.ENVIRONMENT,
        "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(folder)])),
        "PROMETHEUS_MULTIPROC_DIR": str(counts),
        "VLLM_SERVER_DEV_MODE": "1",
        **environment,
    }
    libc = ctypes.CDLL(None)
    with (log := folder / "log").open("w") as output:
        process = subprocess.Popen(
            [*command, *_FLAGS.split(), *flags],
            env=variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
    try:
        _await_start(process, log, flags)
        yield Server(process.pid, port)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _await_start(process: "subprocess.Popen[bytes]", log: Path, flags: Sequence[str]) -> None:
    fronts = int(dict(pairwise(flags)).get("--api-server-count", 1))
    deadline = time.monotonic() + _START_SECONDS
    while (said := log.read_text(errors="replace")).count("Application startup complete") < fronts:
        if process.poll() is not None or time.monotonic() > deadline:
            errors = [line for line in said.splitlines() if "Error" in line]
            raise ServerError("\n".join(["the server did not start", *errors[:20]]))
        time.sleep(0.2)


def _serve_by_forks() -> None:
    import vllm.platforms

    vllm.platforms._current_platform = None  # This package chose none. Now vLLM asks its plug-ins.
    import vllm.entrypoints.cli.main
    import vllm.v1.worker.cpu.standalone_model_runner
    import vllm.v1.worker.cpu_worker

    context = multiprocessing.get_context("fork")
    vars(multiprocessing).update(get_context=lambda _method=None: context)
    vllm.entrypoints.cli.main.main()


if __name__ == "__main__":
    _serve_by_forks()
