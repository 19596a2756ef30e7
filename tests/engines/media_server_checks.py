"""The shared cache in a real `vllm serve`. Run by the engine's Python, with the server's flags."""

# ruff: noqa: PT027 - an engine's environment has no pytest.

import operator
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from cachelaw.engines.vllm.whole.server import LAYERS, MAX_LENGTH, ServerError, chat_body, serving
from cachelaw_impl.shared import SharedCache
from cachelaw_spec.kv import PLACEHOLDER, Media, Prompt, exact

FLAGS = [each for each in sys.argv[1:] if each != "--spawn"]
CACHE_MIB, ANSWER_TOKENS = 16, 8
RECEIVER = """
import sys, time
from cachelaw_impl.shared import SharedCache
transaction = SharedCache(sys.argv[1], evictor=False).begin()
print(flush=True)
time.sleep(600)
"""


def prompts(seed, count, images):
    """Each has one or two images, after text that keeps the prefix cache from hiding them."""
    rng = random.Random(seed)
    for _ in range(count):
        tokens, media = [], []
        for number in rng.sample(images, rng.randint(1, 2)):
            tokens += rng.choices(exact.TEXT, k=rng.randint(1, 3))
            media.append(Media(f"image-{number}", len(tokens), 4 + number % 9))
            tokens += [PLACEHOLDER] * media[-1].length
        yield Prompt(tuple(tokens), media=tuple(media))


def setUpModule():
    global server, directory
    unittest.addModuleCleanup((stack := ExitStack()).close)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    directory = folder / "cache"
    flags = [*FLAGS, "--mm-processor-cache-gb", str(CACHE_MIB / 1024)]
    variables = {"CACHELAW_MEDIA_CACHE": str(directory)}
    stack.callback(lambda: print((folder / "log").read_text()[-6000:]))
    server = stack.enter_context(serving(folder, flags, variables, forks="--spawn" not in sys.argv))
    assert statistics().generation == 0, "a front end reset the cache as it started"


def statistics():
    with SharedCache.visit(directory) as cache:
        return cache.statistics()


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, statistics()
        time.sleep(0.05)


def ask(prompt):
    """A third of the prompts ask for two answers, streamed."""
    options = {"n": 2, "stream": True} if prompt.tokens[0] % 3 == 0 else {}
    answers = server.chat(chat_body(prompt, ANSWER_TOKENS, **options))
    assert set(answers) == {exact.answer(LAYERS, prompt, ANSWER_TOKENS)}, prompt


def leave(prompt):
    with server.request("/v1/chat/completions", chat_body(prompt, 40, stream=True)):
        time.sleep(prompt.tokens[0] / 4000)


def together(client, all_prompts):
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(client, all_prompts))


def during_resets(count, client, seed):
    """Twelve calls are under way at any time, and every third is a reset."""
    calls = [partial(client, each) for each in prompts(seed, 2 * count, range(8))]
    for place in range(2 * count, 0, -2):
        calls.insert(place - 1, partial(server.call, "/reset_mm_cache", {}))
    before = statistics().generation
    together(operator.call, calls)
    assert statistics().generation == before + count


class Served(unittest.TestCase):
    def tearDown(self):
        # A local variable of vLLM's core keeps the last request until the next one arrives.
        eventually(lambda: statistics().leases == 0 or ask(Prompt((4,))))
        with SharedCache.visit(directory) as cache:
            assert cache.verify() == []

    def test_each_image_is_processed_once(self):
        before, sent = server.metrics(), [*prompts(1, 48, range(100, 108))]
        together(ask, sent)
        change = server.metrics() - before
        assert change["cachelaw_media_misses_total"] == 8
        assert change["cachelaw_media_hits_total"] == sum(len(x.media) for x in sent) - 8
        assert change["cachelaw_media_inline_total"] == 0
        eventually(lambda: server.metrics()["cachelaw_media_bytes"] == statistics().live_bytes > 0)

    def test_no_request_fails_during_resets(self):
        during_resets(100, ask, seed=1000)

    def test_a_cache_far_smaller_than_the_traffic(self):
        preemptions = server.metrics()["vllm:num_preemptions_total"]
        together(ask, prompts(2, 72, range(200, 500)))
        eventually(lambda: server.metrics()["cachelaw_media_evictions"] > 40)
        assert server.metrics()["vllm:num_preemptions_total"] > preemptions
        assert server.metrics()["cachelaw_media_capacity_bytes"] == CACHE_MIB * 2**20

    def test_refusals_leave_no_lease(self):
        for prompt in prompts(3, 6, range(8)):
            too_long = Prompt(prompt.tokens + (5,) * (MAX_LENGTH - 4), media=prompt.media)
            for body in (chat_body(too_long, 1), chat_body(prompt, 1, logit_bias={"999": 1})):
                with self.assertRaisesRegex(ServerError, "HTTP 400"):
                    server.chat(body)

    def test_clients_that_leave_during_resets(self):
        during_resets(15, leave, seed=2000)
        together(ask, prompts(4, 12, range(8)))

    def test_a_killed_evictor_and_a_killed_receiver(self):
        """A vLLM whose own receiver dies ends by design, so this one is a further process."""
        eventually(lambda: statistics().evictor_running)
        family = psutil.Process(server.pid).children(recursive=True)
        [evictor] = [x for x in family if "shared.evictor" in " ".join(x.cmdline())]
        command = [sys.executable, "-c", RECEIVER, directory]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as receiver:
            receiver.stdout.readline()
            receiver.kill()
        os.kill(evictor.pid, signal.SIGKILL)
        admitted = statistics().admitted
        together(ask, prompts(5, 48, range(500, 800)))
        assert statistics().admitted > admitted + 40
        eventually(lambda: statistics().evictor_running)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
