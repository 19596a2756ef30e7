"""The bytes of a token, from configs with the fields that published models have."""

import json

import pytest

import inline
from cachelaw.errors import InputError
from cachelaw.simulation.models import load_model, model_file

LLAMA = {
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 32,
    "head_dim": None,
    "torch_dtype": "bfloat16",
}
DEEPSEEK = LLAMA | {"num_hidden_layers": 61, "kv_lora_rank": 512, "qk_rope_head_dim": 64}
FALCON = {"hidden_size": 4544, "num_attention_heads": 71, "num_hidden_layers": 32}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"] * 16, "sliding_window": 128}
KIB = 1024


@pytest.fixture
def size(tmp_path):
    def size(config, kv_dtype=None):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return load_model(model_file(str(tmp_path), "config.json"), kv_dtype)

    return size


def quantised(**fields):
    return LLAMA | {"quantization_config": fields}


@pytest.mark.parametrize(
    ("config", "kv_dtype", "expected"),
    [
        (LLAMA, None, 128 * KIB),
        (LLAMA, "fp8", 64 * KIB),
        (LLAMA, "nvfp4", 36 * KIB),
        (LLAMA | {"num_key_value_heads": None}, None, 512 * KIB),
        (LLAMA | {"head_dim": 256}, None, 256 * KIB),
        (LLAMA | {"dtype": "float32"}, None, 256 * KIB),
        (LLAMA | {"num_kv_shared_layers": 8}, None, 96 * KIB),
        (LLAMA | ALTERNATING, None, 128 * KIB),
        ({"text_config": LLAMA, "vision_config": {"num_hidden_layers": 2}}, None, 128 * KIB),
        ({"text_config": LLAMA | {"torch_dtype": None}, "dtype": "float32"}, None, 256 * KIB),
        ({"thinker_config": {"text_config": LLAMA}}, None, 128 * KIB),
        (DEEPSEEK, None, 61 * 576 * 2),
        (DEEPSEEK | {"index_head_dim": 128, "index_topk": 2048}, None, 61 * (576 * 2 + 132)),
        (FALCON | {"multi_query": True}, None, 8 * KIB),
        ({"n_layer": 12, "n_head": 12, "n_embd": 768}, None, 36 * KIB),
        (quantised(quant_method="fp8"), None, 128 * KIB),
        (quantised(kv_cache_scheme={"num_bits": 8, "type": "float"}), None, 64 * KIB),
        (quantised(quantization={"kv_cache_quant_algo": "FP8"}), None, 64 * KIB),
        (quantised(kv_cache_quant_algo="FP8"), "bfloat16", 128 * KIB),
    ],
)
def test_bytes_a_token(size, config, kv_dtype, expected):
    assert size(config, kv_dtype).bytes_per_token == expected


def test_windows_are_named_where_they_are_in_use(size):
    assert "16 of them attend to a window of 128" in size(LLAMA | ALTERNATING).description
    assert "The others take 64 KiB" in size(LLAMA | ALTERNATING).description
    assert "a window of 4,096" in size(LLAMA | {"sliding_window": 4096}).description
    unused = LLAMA | {"sliding_window": 4096, "use_sliding_window": False}
    assert "window" not in size(unused).description


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ([], "not a JSON object"),
        ({}, "no `num_hidden_layers`"),
        (LLAMA | {"mamba_d_state": 16}, "`mamba_d_state` shows layers that keep a state"),
        (LLAMA | {"layer_types": ["linear_attention"]}, "the type 'linear_attention'"),
        (LLAMA | {"is_encoder_decoder": True}, "cross-attention"),
        (LLAMA | {"num_key_value_heads": [8, 4]}, "not one whole number"),
        (LLAMA | {"num_hidden_layers": -1}, "not one whole number"),
        (LLAMA | {"model_type": "gemma3_text"}, "no `head_dim`"),
        ({"text_config": LLAMA | {"num_key_value_heads": None}}, "no `num_key_value_heads`"),
        (quantised(kv_cache_quant_algo="W3"), "--kv-dtype"),
    ],
)
def test_what_cannot_be_sized_is_refused_with_the_reason(size, config, reason):
    with pytest.raises(InputError, match=reason):
        size(config)


def test_a_name_that_is_no_file_is_asked_of_the_hub(tmp_path, monkeypatch):
    def download(name, file):
        if name != "some/model":
            raise OSError("404\nnot found")
        return f"/cache/{file}"

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert str(model_file("some/model", "config.json")) == "/cache/config.json"
    assert str(model_file("models/config.json", "config.json")) == "models/config.json"
    with pytest.raises(InputError, match=r"the hub gave no config\.json: 404 not found"):
        model_file("other/model", "config.json")


def test_memory_becomes_blocks(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    (tmp_path / "log").write_text("[1]\n")
    sizes = ("--memory", "40GiB", "--memory", "1.5G", "--blocks", "1k", "--host-blocks", "1 GiB")
    flags = ("--model", "config.json", *sizes, "--json", "out")
    done = inline.cachelaw("simulate", "prefix", "log", *flags, cwd=tmp_path)
    runs = json.loads((tmp_path / "out").read_text())["runs"]
    assert [(run["blocks"], run["host_blocks"]) for run in runs] == [
        (715, 512),
        (1000, 512),
        (20_480, 512),
    ]
    assert "128 KiB a token" in done.stdout
