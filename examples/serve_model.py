"""Serve a Hugging Face causal model from cachelaw's prefix cache.

    pip install ".[torch]" "transformers>=5.25"
    python examples/serve_model.py

The model's own attention needs contiguous KV, so each pass gathers it from the pages. An engine
with a paged kernel would read `KVPool.layer` in place.
"""

import time

import click
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from cachelaw_impl.kv import BatchTables, KVPool
from cachelaw_impl.policy import Lru
from cachelaw_impl.prefix import PrefixCache


class Server:
    """One request at a time, for a model whose layers all have full attention."""

    def __init__(self, model, num_blocks, host_blocks, block_size=16):
        config = model.config
        self.model, self.blocks_loaded = model, 0
        self.cache = PrefixCache(
            num_blocks,
            block_size,
            vocab_size=config.vocab_size,
            publish="commit",
            host=Lru(host_blocks),
        )
        self.pool = KVPool(
            num_layers=config.num_hidden_layers,
            num_blocks=num_blocks,
            block_size=block_size,
            num_heads=config.num_key_value_heads,
            head_size=config.head_dim,
            dtype=model.dtype,
            device=model.device,
            host_blocks=host_blocks,
        )
        self.tables = BatchTables(1, num_blocks, block_size, model.device)

    def generate(self, prompt, count):
        """Yield how many tokens were not computed, and the logits, for each new token."""
        hit = self.cache.admit("request", prompt).hit_tokens
        self.tables.add("request", self.cache.block_table("request"))
        try:
            logits = self.forward(prompt[hit:], start=hit)
            yield hit, logits
            for position in range(len(prompt), len(prompt) + count - 1):
                token = int(logits.argmax())
                self.tables.extend("request", self.cache.append("request", token).blocks[0])
                logits = self.forward([token], start=position)
                yield position, logits
        finally:
            self.tables.remove("request")
            self.cache.release("request")

    @torch.no_grad()
    def forward(self, tokens, start):
        transfers = self.cache.take_transfers()
        self.blocks_loaded += sum(not transfer.to_host for transfer in transfers)
        self.pool.transfer(transfers)
        batch, past = self.tables.step(["request"], [start], [len(tokens)]), DynamicCache()
        for layer in range(self.model.config.num_hidden_layers if start else 0):
            keys, values = self.pool.gather(layer, batch.tables)
            past.update(keys[:, :start].transpose(1, 2), values[:, :start].transpose(1, 2), layer)
        output = self.model(
            torch.tensor([tokens], device=self.model.device),
            position_ids=batch.positions[None],
            cache=past,
            logits_to_keep=1,
        )
        for layer, kv in enumerate(past.layers):
            new = (half[0, :, start:].transpose(0, 1) for half in (kv.keys, kv.values))
            self.pool.write(layer, batch.slots, *new)
        self.cache.commit()
        return output.logits[0, -1]


def handbook(animal):
    rules = (
        f"Rule {n}: the {animal} in pen {n} is fed at {n % 12 + 1} o'clock." for n in range(20)
    )
    return f"You answer from the {animal} keeper's handbook. " + " ".join(rules)


@click.command()
@click.option("--model", "name", default="HuggingFaceTB/SmolLM2-135M-Instruct", show_default=True)
def main(name):
    """Ask about two handbooks, with a pool that has room for only one."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    server = Server(model, num_blocks=36, host_blocks=128)
    list(server.generate([0, 1], 2))  # Warm up.
    print("handbook  prompt   hit  from host  first token  answer")
    for animal, pen in (("goat", 3), ("goat", 7), ("otter", 3), ("goat", 5)):
        question = f"When is the {animal} in pen {pen} fed?"
        chat = [
            {"role": "system", "content": handbook(animal)},
            {"role": "user", "content": question},
        ]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        server.blocks_loaded, started = 0, time.perf_counter()
        steps = server.generate(prompt, 16)
        hit, logits = next(steps)
        answer, seconds = [int(logits.argmax())], time.perf_counter() - started
        answer += [int(logits.argmax()) for _, logits in steps]
        text = tokenizer.decode(answer).partition(tokenizer.eos_token)[0]
        print(
            f"{animal:8}  {len(prompt):6}  {hit:4}  {16 * server.blocks_loaded:9}  "
            f"{seconds:9.2f} s  {text!r}"
        )


if __name__ == "__main__":
    main()
