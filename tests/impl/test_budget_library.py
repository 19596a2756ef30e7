import numpy as np
import pytest

from cachelaw_impl.budget import Budget, Placeholder, SchedulerLimits

PLAIN = {"max_model_len": 100, "max_num_seqs": 4, "max_num_batched_tokens": 200}


def limits(**changes):
    return SchedulerLimits(**PLAIN | changes)


def test_tokens_are_measured_from_one_dummy_item_of_each_enabled_modality():
    asked = []

    def dummy_input(counts):
        asked.append(counts)
        mask = np.array([True, False, True])
        return {"image": [Placeholder(3, mask), Placeholder(5)], "video": [Placeholder(999)]}

    budget = Budget(limits(), {"image": 2, "audio": 1, "video": 0}, dummy_input=dummy_input)
    assert asked == [{"audio": 1, "image": 1}]
    assert {name: a.tokens_per_item for name, a in budget.modalities.items()} == {"image": 7}
    Budget(limits(), {"image": 2}, {"image": 9}, dummy_input=dummy_input)
    assert len(asked) == 1


@pytest.mark.parametrize(
    ("changes", "limit", "prompt", "batch"),
    [
        ({}, 2, ("limit",), ("max_num_seqs",)),
        ({}, 99, ("max_model_len",), ("compute_budget", "cache_size")),
        ({"requested_cache_size": 30}, 10, ("limit", "max_model_len"), ("cache_size",)),
        ({"requested_compute_budget": 30}, 2, ("limit",), ("compute_budget",)),
    ],
)
def test_the_limits_that_bind_are_named(changes, limit, prompt, batch):
    allowance = Budget(limits(**changes), {"image": limit}, {"image": 10}).modalities["image"]
    assert (allowance.prompt_bound_by, allowance.batch_bound_by) == (prompt, batch)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"max_model_len": 0}, "max_model_len"),
        ({"max_num_seqs": 2.0}, "max_num_seqs"),
        ({"max_num_seqs": 201}, "max_num_seqs"),
        ({"max_num_batched_tokens": True}, "max_num_batched_tokens"),
        ({"max_model_len": 201, "chunked_prefill": False}, "max_model_len"),
        ({"requested_cache_size": 0}, "requested_cache_size"),
        ({"requested_compute_budget": -1}, "requested_compute_budget"),
        ({"chunked_mm_input": "no"}, "chunked_mm_input"),
    ],
)
def test_an_invalid_setting_is_refused_by_name(changes, named):
    with pytest.raises((TypeError, ValueError), match=named):
        limits(**changes)


def test_an_invalid_modality_is_refused_by_name():
    with pytest.raises(ValueError, match="limit of image"):
        Budget(limits(), {"image": -1}, {})
    with pytest.raises(ValueError, match="tokens per item of image"):
        Budget(limits(), {"image": 1}, {"image": -1})
    with pytest.raises(ValueError, match="dummy_input"):
        Budget(limits(), {"image": 1})
    with pytest.raises(ValueError, match="placeholder of image"):
        Budget(limits(), {"image": 1}, dummy_input=lambda _: {"image": [Placeholder(2, [True])]})


def test_what_would_be_miscounted_is_refused():
    column = Placeholder(2, np.zeros((2, 1), bool))
    with pytest.raises(ValueError, match="a row of 2 booleans"):
        Budget(limits(), {"image": 1}, dummy_input=lambda _: {"image": [column]})
    with pytest.raises(TypeError, match="accepts_embeddings"):
        Budget(limits(), {"image": 0}, {"image": 9}, accepts_embeddings="image_embeds")
