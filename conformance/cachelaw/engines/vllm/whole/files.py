"""The exact model, its adapters and its images, in the formats that vLLM reads."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from cachelaw_spec.kv import PLACEHOLDER, Lora, Media, exact
from cachelaw_spec.kv.exact import Layer

WIDTH = 8
"""Of a hidden state, and of a head."""
IMAGE_WORD = "<image>"
LORA_RANK = 8
_CHAT_TEMPLATE = (
    "{% for message in messages %}{% for part in message.content %}"
    f"{{{{ part.text if part.type == 'text' else '{IMAGE_WORD}' }}}} "
    "{% endfor %}{% endfor %}"
)


def word(token: int) -> str:
    """No word is a part of another, so each can be a stop string."""
    return IMAGE_WORD if token == PLACEHOLDER else f"t{token:03}"


def model_settings(
    layers: Sequence[Layer], item_tokens: int = 0, wide: Collection[int] = ()
) -> dict[str, Any]:
    """The part of config.json that tells one exact model from another.

    The layers with these indices in `wide` have twice the KV of the others.
    """
    is_hybrid = any(layer.kind == "state" for layer in layers)
    name = "ExactVision" if item_tokens else "ExactHybrid" if is_hybrid else "ExactText"
    return {
        "architectures": [name],
        "num_hidden_layers": len(layers),
        "exact_layers": [(layer.kind, layer.span) for layer in layers],
        "exact_item_tokens": item_tokens,
        "exact_widths": [WIDTH * (1 + (index in wide)) for index in range(len(layers))],
    }


def write_model(folder: Path, **settings: Any) -> None:
    from tokenizers import Tokenizer, models, pre_tokenizers

    config = {
        "model_type": "llama",
        "dtype": "float32",
        "hidden_size": WIDTH,
        "head_dim": WIDTH,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "vocab_size": exact.VOCABULARY,
        "max_position_embeddings": 8192,
        "bos_token_id": None,
        "eos_token_id": None,
        "exact_image_side": 2,
    }
    words = {word(token): token for token in range(exact.VOCABULARY)}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token=word(1)))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    chat = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": _CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(chat))
    (folder / "config.json").write_text(json.dumps(config | model_settings([Layer()]) | settings))
    (folder / "generation_config.json").write_text("{}")


def write_adapter(folder: Path, lora: Lora) -> None:
    """Given a row of ones, it puts out the bytes of its number, which bfloat16 holds exactly."""
    import torch
    from safetensors.torch import save_file

    down, up = torch.zeros(LORA_RANK, WIDTH), torch.zeros(WIDTH, LORA_RANK)
    down[0, 0] = 1
    up[:, 0] = torch.tensor(list(exact.adapter_number(lora).to_bytes(WIDTH, "little")))
    name = "base_model.model.adapter.lora_{}.weight"
    folder.mkdir(parents=True)
    save_file({name.format("A"): down, name.format("B"): up}, folder / "adapter_model.safetensors")
    config = {"r": LORA_RANK, "lora_alpha": LORA_RANK, "target_modules": ["adapter"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))


def picture(item: Media, height: int = 4) -> Any:
    from PIL import Image

    return Image.new("RGB", (item.length, height), tuple(exact.media_number(item).to_bytes(3)))
