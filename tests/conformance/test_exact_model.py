"""The exact model in torch, against the spec's, on the device asked for: "cpu" or "cuda"."""

from random import Random

import pytest
import torch

from cachelaw.adapters.devices import asked_device
from cachelaw.adapters.exact_model import ExactModel, Layer, Row, StateRow
from cachelaw_spec.kv import Lora, Media, Prompt, exact, prefix_of

LAYERS = (Layer(), Layer("sliding", 3), Layer("state"), Layer("chunked-local", 4), Layer())
TEXT = Prompt((3, 9, 0, 0, 0, *range(10, 17)), lora=Lora("a", 1, "x"), media=(Media("m", 2, 3),))
pytestmark = pytest.mark.cuda


class Pages:
    """Keys and values in one strided tensor, as vLLM keeps them, and full of NaN at first."""

    def __init__(self, block_size, layers=LAYERS):
        self.model, self.size = ExactModel(layers), block_size
        shape, device = (len(layers), 32, 2, block_size, 3), asked_device()
        self.caches = torch.full(shape, torch.nan, device=device).transpose(2, 3)
        self.states = torch.zeros((4, 2), device=device)

    def run(self, text, *rows):
        """The token after each row. A row is its start, its count and its table."""
        positions = [start + n for start, count, _ in rows for n in range(count)]
        whole = exact.symbols(text, self.model.weights)
        symbols = torch.tensor(whole, device=self.caches.device)[positions]
        hidden = self.model.embed(symbols, positions, exact.adapter_number(text.lora))
        for number, layer in enumerate(self.model.layers):
            if layer.kind == "state":
                states = [
                    StateRow(start, count, 0 if start else None, 0) for start, count, _ in rows
                ]
                hidden = self.model.recur(number, hidden, self.states, states)
            else:
                cache = self.caches[number].unbind(2)
                hidden = self.model.attend(number, hidden, cache, [Row(*row) for row in rows])
        return self.model.logits(hidden).argmax(-1).tolist()


def right(text, layers=LAYERS, weights=0):
    ends = range(1, len(text.tokens) + 1)
    return [exact.answer(layers, prefix_of(text, end), 1, weights)[0] for end in ends]


@pytest.mark.parametrize("block_size", [1, 2, 5])
def test_any_chunks_in_any_blocks_give_the_specs_tokens(block_size):
    random, pages, tokens = Random(block_size), Pages(block_size), []
    table, pages.model.weights = torch.tensor(random.sample(range(32), 12)), 7
    while left := len(TEXT.tokens) - len(tokens):
        tokens += pages.run(TEXT, (len(tokens), random.randint(1, min(left, 4)), table))
    assert tokens == right(TEXT, weights=7)


def test_a_row_may_hit_what_a_later_row_of_its_batch_writes():
    layers = LAYERS[:2]
    tokens = Pages(2, layers).run(TEXT, (8, 4, [0, 1, 2, 3, 8, 9]), (0, 12, range(6)))
    assert tokens == right(TEXT, layers)[8:] + right(TEXT, layers)


@pytest.mark.parametrize(("layer", "reach"), [(0, range(10)), (1, (8, 9)), (3, (8, 9))])
def test_one_wrong_element_in_reach_changes_the_output_and_no_other_does(layer, reach):
    def tokens(spoilt):
        pages = Pages(1)
        pages.run(TEXT, (0, 10, range(12)))
        pages.caches[layer, spoilt, 0, 1, 2] += 1
        return pages.run(TEXT, (10, 2, range(12)))

    assert [at for at in range(10) if tokens(at) != right(TEXT)[10:]] == list(reach)


def test_padding_is_not_written_and_comes_out_as_zeros():
    model, cache = ExactModel(), torch.zeros(4, 1)
    hidden = model.attend(0, model.embed([3, 4], [0, 0]), cache, [Row(0, 1, [2])], [2, -1])
    assert (cache.nonzero()[:, 0].tolist(), hidden[1]) == ([2], 0)
    [read] = model.take_reads()
    assert (list(read.slots), model.take_reads()) == (
        exact.Forward([Layer()], Prompt((3,))).kv[0],
        (),
    )


@pytest.mark.parametrize(
    ("layer", "cache", "row", "message"),
    [
        (
            0,
            torch.zeros(4, 1, dtype=torch.bfloat16),
            Row(0, 2, [0, 1]),
            "float32, not torch.bfloat",
        ),
        (0, torch.zeros(4, 1), Row(0, 2, [0]), "lacks position 1"),
        (0, torch.zeros(4, 1), Row(0, 3, [0, 1, 2]), "the batch has 2 tokens"),
        (2, torch.zeros(4, 1), Row(0, 2, [0, 1]), "is for `recur`"),
    ],
)
def test_misuse_is_named(layer, cache, row, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        ExactModel(LAYERS).attend(layer, torch.zeros(2), cache, [row])
