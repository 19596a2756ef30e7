"""What the contract does not reach: misuse, and the tensors."""

import pytest

from cachelaw_impl.encoder import EncoderCache, EncoderDecoderCache, EncoderOutputs


def space(cache):
    return cache.held_embeds, cache.idle_embeds, cache.free_embeds


def test_misuse_is_refused_and_changes_nothing():
    cache = EncoderCache(5)
    cache.allocate("r", 0, "cat", 2)
    cache.allocate("r", 1, "owl", 1)
    cache.end_step()
    for call, message in [
        (lambda: cache.allocate("s", 0, "cat", 2), "cached already"),
        (lambda: cache.allocate("s", 0, "dog", 3), "2 are free"),
        (lambda: cache.allocate("r", 0, "dog", 1), "item 0 of 'r' is 'cat'"),
        (lambda: cache.lookup("r", 0, "owl", 1), "item 0 of 'r' is 'cat'"),
        (lambda: cache.lookup("s", 0, "cat", 3), "cached with 2 embeddings"),
        (lambda: cache.rollback("r", [0]), "not allocated in this step"),
        (lambda: cache.admit(-1), "size"),
        (lambda: cache.admit(1, promised=-1), "promised"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
        assert (space(cache), list(cache)) == ((3, 0, 2), ["cat", "owl"])
        assert (cache.positions("r"), cache.positions("s")) == ([0, 1], [])


@pytest.mark.parametrize("kind", [EncoderCache, EncoderDecoderCache])
def test_an_allocation_released_before_it_is_computed_leaves_nothing(kind):
    cache = kind(5)
    cache.allocate("r", 0, "cat", 2)
    cache.release_all("r")
    assert not cache.lookup("s", 0, "cat", 2)
    assert space(cache) == (0, 0, 5)


@pytest.fixture(params=["cpu", "cuda"])
def torch_and_outputs(request):
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return torch, EncoderOutputs(4, request.param)


def test_an_output_is_copied_out_of_its_batch(torch_and_outputs):
    torch, outputs = torch_and_outputs
    batch = torch.arange(80.0, requires_grad=True).reshape(10, 8)
    outputs.step([], {"cat": batch[2:5]})
    kept = outputs["cat"]
    assert torch.equal(kept.cpu(), batch[2:5])
    assert (kept.device, kept.requires_grad) == (outputs.device, False)
    assert kept.untyped_storage().nbytes() == 3 * 8 * 4


def test_outputs_stay_within_the_capacity(torch_and_outputs):
    torch, outputs = torch_and_outputs
    outputs.step([], {"cat": torch.ones(3, 2), "owl": torch.ones(1, 2)})
    with pytest.raises(ValueError, match="5 embeddings exceed"):
        outputs.step(["owl"], {"dog": torch.ones(2, 2)})
    with pytest.raises(TypeError, match="'dog' must be a tensor"):
        outputs.step(["owl"], {"dog": [1]})
    assert (list(outputs), outputs.used_embeds) == (["cat", "owl"], 4)
    outputs.step(["owl", "never stored"], {"dog": torch.ones(3, 2), "cat": torch.ones(1, 2)})
    assert {key: len(output) for key, output in outputs.items()} == {"dog": 3, "cat": 1}
