"""SGLang 1.0.1 fails a request that fits its pool, while a write to the host is on its way.

This runs its real `Scheduler` with HiCache on a CPU, without cachelaw, on a model that always
samples 1. Two requests decode side by side, and one ends just as the pool is full. Its pages are
pinned until their copy is acknowledged. The other finds no slot, and is aborted with status 500.
"""

# ruff: noqa: E402 - SGLang can be imported only once the stand-ins are there.

import json
import logging
import os
import sys
import tempfile
from array import array
from collections import defaultdict, deque
from pathlib import Path
from unittest.mock import MagicMock

FOLDER = tempfile.TemporaryDirectory()
os.environ.update(
    CUDA_VISIBLE_DEVICES="",
    HIP_VISIBLE_DEVICES="",
    HF_HUB_OFFLINE="1",
    GLOO_SOCKET_IFNAME="lo",
    SGLANG_HOST_IP="127.0.0.1",
    SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE=f"file://{FOLDER.name}/ranks",
)

import torch
import transformers.image_processing_utils  # noqa: F401 - so that it sees torchvision missing
import zmq

# These have no part in the cache, and a CPU environment lacks them.
VISION = ("", ".io", ".transforms", ".transforms.functional", ".transforms.v2")
for name in (
    *(f"torchvision{module}" for module in VISION),
    *("IPython", "IPython.display", "uvicorn", "sglang.srt.multimodal.exact_gpu_image_preprocess"),
):
    sys.modules[name] = MagicMock(__spec__=MagicMock())

from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers import io_struct, scheduler
from sglang.srt.managers.scheduler_components import ipc_channels
from sglang.srt.mem_cache.pool_host import common, mha
from sglang.srt.models.registry import ModelRegistry
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.server_args import PortArgs, ServerArgs


class Ones(torch.nn.Module):
    def __init__(self, config, **_):
        super().__init__()
        self.config = config

    def forward(self, input_ids, positions, forward_batch, **_):
        return LogitsProcessorOutput(torch.eye(16)[[1] * forward_batch.batch_size])

    def load_weights(self, weights): ...


class Socket(deque):
    def send(self, message, **_):
        self.append(message)

    def recv(self, **_):
        if not self:
            engine.gracefully_exit = True  # So the loop leaves after this turn.
            raise zmq.Again
        return self.popleft()

    send_pyobj, recv_pyobj = send, recv


class Event:
    """A GPU's event, which is reached so many turns after it is recorded, or when awaited."""

    turn = delay = 0

    def __init__(self, **_):
        self.due = 0

    def record(self, *_):
        self.due = Event.turn + Event.delay

    def query(self):
        return Event.turn >= self.due

    def synchronize(self, *_):
        self.due = 0

    wait = synchronize


def build():
    shape = {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1, "vocab_size": 16}
    model = {"model_type": "llama", "architectures": ["Ones"], **shape}
    Path(FOLDER.name, "config.json").write_text(json.dumps(model))
    ModelRegistry.models["Ones"] = Ones
    torch.cpu.Event, torch.Tensor.pin_memory = Event, lambda tensor: tensor
    common._cuda_host_register = mha.transfer_kv_direct = lambda *_, **__: None
    ipc_channels.get_zmq_socket = lambda _context, _kind, name, _bind: sockets[name]
    scheduler.create_load_snapshot_writer = lambda *_, **__: None
    arguments = ServerArgs(
        model_path=FOLDER.name,
        device="cpu",
        attention_backend="torch_native",
        dtype="float32",
        load_format="dummy",
        skip_tokenizer_init=True,
        grammar_backend="none",
        disable_overlap_schedule=True,
        page_size=1,
        max_total_tokens=128,
        max_running_requests=2,
        enable_hierarchical_cache=True,
        hicache_io_backend="direct",
        hicache_mem_layout="layer_first",
    )
    ranks = scheduler.SpawnRanks(world_rank=0, dp_rank=None, gpu_id=0)
    scheduler.publish(arguments, role="scheduler", ranks=ranks)
    ports = PortArgs(
        scheduler_input_ipc_name="in",
        tokenizer_ipc_name="out",
        detokenizer_ipc_name="out",
        metrics_ipc_name="metrics",
        nccl_port=0,
        tokenizer_worker_ipc_name=None,
        decoupled_spec_ipc_config=None,
    )
    return scheduler.Scheduler(arguments, ports)


def send(name, prompt, tokens):
    sampling = SamplingParams(max_new_tokens=tokens, temperature=0)
    sampling.normalize(None)
    unused = ("input_text", "input_embeds", "mm_inputs", "token_type_ids", "token_ids_logprob")
    request = io_struct.TokenizedGenerateReqInput(
        rid=name,
        input_ids=array("q", prompt),
        sampling_params=sampling,
        stream=False,
        return_logprob=False,
        logprob_start_len=-1,
        top_logprobs_num=0,
        **dict.fromkeys(unused),
    )
    io_struct.sock_send(sockets["in"], request)


def run(turns):
    for _ in range(turns):
        Event.turn += 1
        engine.gracefully_exit = False
        engine.run_event_loop()


def errors(delay):
    Event.delay = delay
    send("long", [3] * 33, 40)
    run(1)
    send("short", [4] * 33, 32)
    run(60)
    assert engine.flush_cache()
    replies = [io_struct.sock_recv(sockets["out"]) for _ in range(len(sockets["out"]))]
    return [x.finished_reason["message"] for x in replies if isinstance(x, io_struct.AbortReq)]


logging.disable(logging.WARNING)
sockets = defaultdict(Socket)
engine = build()
for delay, title in ((1, "a copy that lands by the next turn"), (2, "one that takes a turn more")):
    failed = errors(delay)
    print(f"FAULT {title}: {failed[0]}" if failed else f"ok    {title}")
