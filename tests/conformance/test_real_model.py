"""A cross-check of the exact model: the same engine gives a real model's greedy tokens."""

import pytest
import torch

from cachelaw.engines.reference_torch.engine import ReferenceEngine
from cachelaw.engines.reference_torch.worker import Worker
from cachelaw_impl.kv import KVPool
from cachelaw_spec.engine import Config, Prompt, Send, Step

transformers = pytest.importorskip("transformers")
NAME, COUNT = "HuggingFaceTB/SmolLM2-135M-Instruct", 12
QUESTIONS = (
    "Name a river.",
    "What is 7 times 8?",
    "Name a river in Spain.",
    "Say hello in French.",
)


def serving(model):
    class RealWorker(Worker):
        def make_pool(self, config, device):
            return KVPool(
                num_layers=model.config.num_hidden_layers,
                num_blocks=config.num_blocks,
                block_size=config.block_size,
                num_heads=model.config.num_key_value_heads,
                head_size=model.config.head_dim,
                dtype=model.dtype,
                host_blocks=config.host_blocks,
            )

        @torch.no_grad()
        def forward(self, batch, groups):
            [(tables, positions, slots)], counts = groups, [len(work.tokens) for work in batch]
            rows = zip(batch, tables, positions.split(counts), slots.split(counts), strict=True)
            return torch.cat([self.forward_one(*row) for row in rows])

        def forward_one(self, work, table, positions, slots):
            past, start = transformers.DynamicCache(), work.start
            for layer in range(model.config.num_hidden_layers if start else 0):
                halves = self.pool.gather(layer, table[None])
                past.update(*(half[:, :start].transpose(1, 2) for half in halves), layer)
            output = model(torch.tensor([work.tokens]), position_ids=positions[None], cache=past)
            for layer, kv in enumerate(past.layers):
                new = (half[0, :, start:].transpose(0, 1) for half in (kv.keys, kv.values))
                self.pool.write(layer, slots, *new)
            return output.logits[0]

    return type("RealEngine", (ReferenceEngine,), {"make_worker": RealWorker})


@pytest.mark.long
def test_our_engine_gives_transformers_greedy_tokens_with_hits_and_preemptions():
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    engine = serving(model)(Config(4, 20, token_budget=24, max_requests=4))
    expected, answers, hits, computed, preemptions = {}, {}, {}, {}, 0
    for question in QUESTIONS:
        chat = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        options = {"max_new_tokens": COUNT, "do_sample": False, "eos_token_id": None}
        options["attention_mask"] = torch.ones(1, len(prompt))  # The template has padding tokens.
        expected[question] = model.generate(torch.tensor([prompt]), **options)[0, -COUNT:].tolist()
        assert not engine.send(Send(question, Prompt(tuple(prompt)), COUNT)).refused
    while not (outcome := engine.step(Step())).idle:
        finished = {output.request for output in outcome.outputs if output.finished}
        preemptions += len(computed.keys() - outcome.progress.keys() - finished)
        computed = outcome.progress
        for output in outcome.outputs:
            answers.setdefault(output.request, []).extend(output.tokens)
            hits[output.request] = output.cached_tokens
    print(f"hits {list(hits.values())}, {preemptions} preemptions")
    assert answers == expected
    assert sum(map(bool, hits.values())) >= 3
    assert preemptions
