"""The real `Scheduler` of SGLang 1.0.1 on a CPU, for the other scripts about it.

Queues stand where its sockets were. A process can build only one.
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
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""  # No GPU is needed.
os.environ.update(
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
from sglang.srt.models.registry import ModelRegistry
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.server_args import PortArgs, ServerArgs

STOP = 9


class Socket(deque):
    def send(self, message, **_):
        self.append(message)

    def recv(self, **_):
        if not self:
            self.scheduler.gracefully_exit = True  # So the loop leaves after this turn.
            raise zmq.Again
        return self.popleft()

    send_pyobj, recv_pyobj = send, recv


class Ones(torch.nn.Module):
    """A model that always samples 1."""

    def __init__(self, config, **_):
        super().__init__()
        self.config = config

    def forward(self, input_ids, positions, forward_batch, **_):
        return LogitsProcessorOutput(torch.eye(16)[[1] * forward_batch.batch_size])

    def load_weights(self, weights): ...


class Engine:
    def __init__(self, model, described, **settings):
        """`described` is the model's part of config.json, and `settings` are server arguments."""
        logging.disable(logging.WARNING)
        shape = {"hidden_size": 8, "num_attention_heads": 1, "num_key_value_heads": 1}
        shape |= {"architectures": [model.__name__], "num_hidden_layers": 1, "vocab_size": 16}
        Path(FOLDER.name, "config.json").write_text(json.dumps(shape | described))
        ModelRegistry.models[model.__name__] = model
        torch.Tensor.pin_memory = lambda tensor: tensor
        self.sockets = defaultdict(Socket)
        ipc_channels.get_zmq_socket = lambda _context, _kind, name, _bind: self.sockets[name]
        scheduler.create_load_snapshot_writer = lambda *_, **__: None
        arguments = ServerArgs(
            model_path=FOLDER.name,
            device="cpu",
            attention_backend="torch_native",
            dtype="float32",
            load_format="dummy",
            skip_tokenizer_init=True,
            grammar_backend="none",
            page_size=1,
            max_running_requests=2,
            **settings,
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
        self.scheduler = self.sockets["in"].scheduler = scheduler.Scheduler(arguments, ports)

    def send(self, name, prompt, tokens):
        sampling = SamplingParams(max_new_tokens=tokens, temperature=0, stop_token_ids=[STOP])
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
        io_struct.sock_send(self.sockets["in"], request)

    def turn(self):
        self.scheduler.gracefully_exit = False
        self.scheduler.run_event_loop()

    def errors(self):
        """Why it has aborted requests, since the last call."""
        socket = self.sockets["out"]
        replies = [io_struct.sock_recv(socket) for _ in range(len(socket))]
        return [x.finished_reason["message"] for x in replies if isinstance(x, io_struct.AbortReq)]
