"""The example that serves a real model. Logits are compared, since text hides a wrong slot."""

import runpy

import pytest
import torch

from support import ROOT

transformers = pytest.importorskip("transformers")
AutoModelForCausalLM, LlamaConfig = transformers.AutoModelForCausalLM, transformers.LlamaConfig
pytestmark = pytest.mark.cuda  # It takes a GPU if there is one.

TOLERANCE = 2e-4
Server = runpy.run_path(str(ROOT / "examples" / "serve_model.py"))["Server"]


@pytest.fixture(
    scope="module",
    params=["tiny", pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.long)],
)
def model(request):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if request.param != "tiny":
        return AutoModelForCausalLM.from_pretrained(request.param, dtype=torch.float32).to(device)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=500,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
    )
    return AutoModelForCausalLM.from_config(config).to(device).eval()


def serve(server, prompt):
    """The hit, and the largest difference from the model alone over three tokens."""
    (hit, _), *_ = steps = list(server.generate(prompt, 3))
    text = prompt + [int(logits.argmax()) for _, logits in steps[:-1]]
    with torch.no_grad():
        alone = server.model(torch.tensor([text], device=server.model.device), use_cache=False)
    cached = torch.stack([logits for _, logits in steps])
    return hit, float((cached - alone.logits[0, -3:]).abs().max())


STEM, OTHER = list(range(100, 148)), list(range(300, 375))


def test_logits_agree_on_a_miss_a_hit_and_after_the_host_tier(model):
    server = Server(model, num_blocks=5, host_blocks=16)
    prompts = ([*STEM, 1], [*STEM, 2, 3], OTHER, [*STEM, 4])
    hits, differences = zip(*(serve(server, prompt) for prompt in prompts), strict=True)
    assert (hits, server.blocks_loaded) == ((0, 48, 0, 48), 3)
    assert max(differences) < TOLERANCE


def test_logits_agree_after_eviction_from_both_tiers(model):
    server = Server(model, num_blocks=5, host_blocks=1)
    for prompt in ([*STEM, 1], OTHER):
        serve(server, prompt)
    hit, difference = serve(server, [*STEM, 2])
    assert hit == 16
    assert difference < TOLERANCE


def test_one_wrong_slot_fails_the_comparison(model):
    server = Server(model, num_blocks=5, host_blocks=1)
    serve(server, [*STEM, 1])
    for layer in range(model.config.num_hidden_layers):
        for half in server.pool.layer(layer):
            half[2, 5] = half[2, 6]
    hit, difference = serve(server, [*STEM, 2])
    assert hit == 48
    assert difference > 10 * TOLERANCE
