"""How many bytes of KV a token takes, from a model's Hugging Face `config.json`."""

import importlib.util
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from cachelaw.errors import InputError
from cachelaw.formats.files import read_json
from cachelaw.simulation.sizes import show_bytes

KV_DTYPES = {
    "float32": 32,
    **dict.fromkeys(("float16", "bfloat16"), 16),
    **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2", "int8"), 8),
    "int4": 4,
    "nvfp4": 4.5,  # With a byte of scale for 16 values.
}
"""The bits of one value."""

_NESTS = ("thinker_config", "text_config", "llm_config", "language_config")
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads")
_WINDOWED = {"sliding_attention": "sliding_window", "chunked_attention": "attention_chunk_size"}
_WHOLE = ("full_attention", "attention", "indexed_attention")
_BEYOND = {
    r".*(mamba|ssm_|conv_L_).*|linear_(attn|conv|num).*|state_size|attn_type_list|block_types"
    r"|hybrid_override_pattern|layers_block_type|layer_group_size": (
        "layers that keep a state instead of KV for each token"
    ),
    r"is_encoder_decoder|add_cross_attention|cross_attention_layers": "cross-attention",
    r"block_configs|per_layer_config|(swa|global)_.*(heads|head_dim)|num_global_key_value_heads"
    r"|kv_source_layers|cla_share_factor": "layers whose KV differ in size",
    r"compress_rat(e|io)s|index(?!_head_dim$|_n_heads$|_topk$)(er)?_.*": (
        "compressed KV, or a sparse index that layers share"
    ),
    r"n_recurrent_.*|loop_num.*|total_ut_steps|num_layers_per_stack": "layers that run many times",
}
"""Fields that show a kind of model which the formulas here would get wrong."""


class Model(NamedTuple):
    bytes_per_token: int
    description: str
    """How that was worked out."""


class _UnsizableError(Exception):
    pass


def model_file(name: str, file: str) -> Path:
    """A file itself, the one in a model's folder, or the one that the hub has for a model."""
    path = Path(name)
    if path.is_dir():
        return path / file
    if path.exists() or path.suffix == ".json" or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        return path
    if importlib.util.find_spec("huggingface_hub") is None:
        raise InputError(f"there is no file {name}, and a hub name needs 'cachelaw[tokenize]'")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # Its own errors, and those of whichever HTTP library it uses.
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"there is no file {name}, and the hub gave no {file}: {reason}") from None


def load_model(path: Path, kv_dtype: str | None) -> Model:
    config = read_json(path)
    try:
        if not isinstance(config, dict):
            raise _UnsizableError("it is not a JSON object")
        return size_model(config, kv_dtype)
    except _UnsizableError as error:
        raise InputError(
            f"cannot size {path}: {error}. Give the pool in --blocks instead"
        ) from None


def size_model(whole: dict[str, Any], kv_dtype: str | None) -> Model:
    """Every layer counts for every token, since a hit may end anywhere and needs them all there."""
    config = whole
    for nest in _NESTS:
        config = config[nest] if isinstance(config.get(nest), dict) else config
    for pattern, reason in _BEYOND.items():
        if fields := [name for name in config if config[name] and re.fullmatch(pattern, name)]:
            raise _UnsizableError(f"`{fields[0]}` shows {reason}")
    layers = _number(config, *_LAYERS) - _number(config, "num_kv_shared_layers", default=0)
    if layers < 1:
        raise _UnsizableError("no layer has KV of its own")
    values, shape = _values_of_a_layer(config, nested=config is not whole)
    bits, dtype = (KV_DTYPES[kv_dtype], kv_dtype) if kv_dtype else _kv_bits(whole, config)
    # Sparse attention keeps a key of one byte a value, with 4 bytes of scale for each 128.
    index = _number(config, "index_head_dim", default=0)
    index_bytes = index + index // 128 * 4
    total = math.ceil(layers * (values * bits / 8 + index_bytes))
    windows = _windows(config, layers, total)
    story = f"{show_bytes(total)} a token: {layers} layers of {shape}, in {dtype}"
    story += f", and {index_bytes} bytes of index" if index else ""
    return Model(total, f"{story}.{windows}")


def _number(config: dict[str, Any], *names: str, default: int | None = None) -> int:
    """The first of these fields that is set."""
    for name in names:
        if value := config.get(name):
            if type(value) not in (int, float) or not 1 <= value <= 2**31 or value % 1:
                raise _UnsizableError(f"`{name}` is {value!r:.40}, and not one whole number")
            return int(value)
    if default is None:
        raise _UnsizableError(
            f"it has no `{names[0]}`. If the model's class has a default for it, add that to a copy"
        )
    return default


def _values_of_a_layer(config: dict[str, Any], nested: bool) -> tuple[int, str]:
    if rank := _number(config, "kv_lora_rank", default=0):
        values = rank + _number(config, "qk_rope_head_dim")
        return values, f"a latent vector of {values}"
    # A nested config leaves out what equals its class's default, and so does an early Gemma's.
    heads = _number(config, "num_key_value_heads") if nested else _kv_heads(config)
    if str(config.get("model_type")).startswith("gemma"):
        _number(config, "head_dim")
    key = _number(config, "head_dim", "attention_head_dim", "kv_channels", default=0)
    key = key or _number(config, "hidden_size", "n_embd", "d_model") // _number(config, *_HEADS)
    if not key:
        raise _UnsizableError("it has more heads than `hidden_size`")
    value = _number(config, "v_head_dim", default=key)
    return heads * (key + value), f"{heads} KV heads, with keys of {key} and values of {value}"


def _kv_heads(config: dict[str, Any]) -> int:
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        return 1
    if isinstance(inner := config.get("attn_config"), dict):
        one = 1 if inner.get("attn_type") == "multiquery_attention" else None
        config = {"num_kv_heads": inner.get("kv_n_heads", one)} | config
    grouped = ("multi_query_group_num",) if config.get("multi_query_attention") else ()
    return _number(config, "num_key_value_heads", "num_kv_heads", "n_head_kv", *grouped, *_HEADS)


def _windows(config: dict[str, Any], layers: int, total_bytes: int) -> str:
    """A sentence on the layers that attend to a window, if there are any."""
    kinds = config.get("layer_types") or []
    if not isinstance(kinds, list):
        raise _UnsizableError("`layer_types` is not a list")
    if others := [kind for kind in kinds if kind not in (*_WHOLE, *_WINDOWED)]:
        raise _UnsizableError(f"a layer of the type {others[0]!r:.40} keeps no plain KV")
    for kind, field in _WINDOWED.items():
        count = kinds[:layers].count(kind)
        if config.get(field) and config.get("use_sliding_window", True) and (count or not kinds):
            which = f"{count} of them" if count else "Some or all"
            rest = f" The others take {show_bytes(total_bytes * (1 - count / layers))}."
            return (
                f" {which} attend to a window of {_number(config, field):,} tokens, and count in "
                f"full, because a hit may end anywhere.{rest if 0 < count < layers else ''}"
            )
    return ""


def _kv_bits(whole: dict[str, Any], config: dict[str, Any]) -> tuple[float, str]:
    """Quantised weights leave the KV as it is, unless the config has a scheme for that too."""
    quantised = whole.get("quantization_config") or config.get("quantization_config")
    if isinstance(quantised, dict) and isinstance(quantised.get("quantization"), dict):
        quantised = quantised["quantization"]
    name = None
    if isinstance(quantised, dict):
        name = quantised.get("kv_cache_scheme") or quantised.get("kv_cache_quant_algo")
    if isinstance(name, dict):
        kind = f"{name.get('type')}{name.get('num_bits')}"
        name = {"float8": "fp8", "float4": "nvfp4"}.get(kind, kind)
    for place in (config, whole):
        name = name or place.get("dtype") or place.get("torch_dtype")
    if not name:
        return 16, "16 bits, since the config names no dtype"
    if (name := str(name).lower()) not in KV_DTYPES:
        raise _UnsizableError(f"its KV dtype {name!r:.40} is unknown; --kv-dtype can name another")
    return KV_DTYPES[name], name
