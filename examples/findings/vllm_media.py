"""The faults of vLLM's multimodal processor caches, on its own classes and without cachelaw.

Run it with any release from 0.11.0 on. A letter is an item of 1 MB: an image in lower case,
a video in upper case. The item `w` is of 2 MB.
"""

# ruff: noqa: E402

import inspect
import os
import signal
import sys
import threading
from types import SimpleNamespace

# Left alone, vLLM would find a GPU's driver and load its kernels. No GPU is needed or touched.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
sys.modules["vllm.third_party.pynvml"] = None
import vllm.platforms

del sys.modules["vllm.third_party.pynvml"]
vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()

import torch
from vllm.multimodal import cache, inputs
from vllm.multimodal.processing import BaseMultiModalProcessor

SEGMENT = f"vllm-media-example-{os.getpid()}"
os.environ["VLLM_OBJECT_STORAGE_SHM_BUFFER_NAME"] = SEGMENT
cache.VLLM_OBJECT_STORAGE_SHM_BUFFER_NAME = SEGMENT  # 0.11.0 has read it already.


def call(function, *arguments, **offered):
    """With those of the arguments that this release takes."""
    taken = inspect.signature(function).parameters
    return function(*arguments, **{name: offered[name] for name in offered if name in taken})


def settings(megabytes):
    multimodal = SimpleNamespace(
        mm_processor_cache_gb=megabytes / 1024,
        mm_shm_cache_max_object_size_mb=128,
        mm_shm_cache_buffer_name=SEGMENT,
        allow_missing_mm_embeddings=False,
    )
    return SimpleNamespace(get_multimodal_config=lambda: multimodal)


def modality(key):
    return "video" if key.isupper() else "image"


def processed(key, content=0):
    data = torch.full([2_000_000 if key == "w" else 1_000_000], content, dtype=torch.uint8)
    field = inputs.MultiModalBatchedField()
    element = call(
        inputs.MultiModalFieldElem, modality=modality(key), key="x", data=data, field=field
    )
    return inputs.MultiModalKwargsItem({"x": element})


def render(sender, prompt):
    """The front end's part. Returns each key with what is sent for it, in prompt order."""
    hashes = {}
    for key in prompt:
        hashes.setdefault(modality(key), []).append(key)
    hits = {name: sender.is_cached(keys) for name, keys in hashes.items()}
    new = {n: [processed(k) for k in hashes[n] if not sender.is_cached_item(k)] for n in hashes}
    merged, _ = call(
        BaseMultiModalProcessor._merge_mm_kwargs,
        None,
        sender,
        mm_hashes=hashes,
        mm_is_cached=hits,
        mm_missing_kwargs=new,
        mm_missing_prompt_updates={name: [[]] * len(items) for name, items in new.items()},
    )
    getattr(sender, "release_sender_touches", lambda: None)()
    items = {name: iter(merged[name]) for name in hashes}
    return [(key, next(items[modality(key)])) for key in prompt]


def read(receivers, request):
    for receiver in receivers:
        feature = inputs.MultiModalFeatureSpec
        receiver.get_and_update_features(
            [feature(data, modality(key), key, None) for key, data in request]
        )
    return request


def serve(pair, prompts):
    """Each request in turn, to its end. Returns the last."""
    sender, receivers = pair
    return [read(receivers, render(sender, prompt)) for prompt in prompts.split()][-1]


def mirror(megabytes):
    if hasattr(cache, "LruKeyReplicatedSenderCache"):
        sender, receiver = cache.LruKeyReplicatedSenderCache, cache.LruKeyReplicatedReceiverCache
    else:
        sender, receiver = cache.MultiModalProcessorSenderCache, cache.MultiModalReceiverCache
    return sender(settings(megabytes)), [receiver(settings(megabytes))]


def ring(megabytes, workers=1):
    parallel = SimpleNamespace(world_size=workers)
    config = SimpleNamespace(model_config=settings(megabytes), parallel_config=parallel)
    sender, lock = cache.ShmObjectStoreSenderCache(config), threading.Lock()
    receivers = [cache.ShmObjectStoreReceiverCache(config, lock) for _ in range(workers)]
    for receiver in receivers:
        receiver._shm_cache.ser_de.mm_decoder.pin_tensors = False  # There may be no GPU.
    return sender, receivers


def admits(pair, key):
    serve(pair, key)
    assert pair[0].is_cached_item(key), "the idle ring did not store a new item"


def own_hit_in_a_request_that_fits():
    serve(mirror(2), "ab ca")


def request_over_the_capacity():
    serve(mirror(1), "a ba")


def item_over_the_capacity():
    serve(mirror(1), "w")


def mixed_modalities():
    serve(mirror(3), "aBc w B")


def late_rejection():
    pair = mirror(1)
    render(pair[0], "a")  # And then `min_tokens` turns out to be too large.
    serve(pair, "a")


def undone_rejection():
    pair = mirror(2)
    serve(pair, "a b")
    render(pair[0], "a")  # The prompt is too long, so vLLM forgets its items, in the sender alone.
    if hasattr(pair[0], "invalidate"):
        pair[0].invalidate("a")
        serve(pair, "cba")


def ring_resumes_a_request():
    pair = ring(3)
    preempted = serve(pair, "a b")
    serve(pair, "c d e")
    read(pair[1], preempted)


def ring_counts_a_resumed_read_for_another_request():
    pair = ring(1)
    read(pair[1], serve(pair, "a"))
    waiting = render(pair[0], "a")
    serve(pair, "b")
    read(pair[1], waiting)


def ring_counts_a_resumed_read_for_a_repeated_item():
    pair = ring(2)
    read(pair[1], serve(pair, "a"))
    serve(pair, "b aca")


def ring_after_a_rejection_or_an_abort():
    pair = ring(1)
    render(pair[0], "a")  # No worker ever sees it.
    admits(pair, "b")


def ring_reuses_freed_room():
    pair = ring(1)
    serve(pair, "a")
    admits(pair, "b")


def ring_is_sent_an_item_over_the_capacity():
    serve(ring(1), "w")


def ring_has_a_hit_before_the_first_read():
    pair = ring(1)
    for request in [render(pair[0], "a"), render(pair[0], "aa")][::-1]:
        read(pair[1], request)
    admits(pair, "b")


def ring_has_two_workers_and_a_repeated_item():
    serve(ring(2, workers=2), "aab ca")


def offer(sender, key, content):
    """A client's own key, with this content. Returns what is sent, and the prompt's edits."""
    return sender.get_and_update_item((processed(key, content), [f"for {content}"]), key)


def yields_what_the_prompt_is_edited_for(pair, key, content):
    item, [edits] = offer(pair[0], key, content)
    found = int(pair[1][0].get_and_update_item(item, key)["x"].data[0])
    assert edits == f"for {found}", f"the prompt is edited {edits}, and the payload is {found}"


def key_is_sent_with_other_content():
    pair = mirror(1)
    yields_what_the_prompt_is_edited_for(pair, "a", 1)
    offer(pair[0], "b", 0)  # It displaces `a` in the sender, and is rejected.
    yields_what_the_prompt_is_edited_for(pair, "a", 2)


def other_content_is_first_sent_in_a_rejected_request():
    pair = mirror(1)
    yields_what_the_prompt_is_edited_for(pair, "a", 1)
    offer(pair[0], "b", 0)
    offer(pair[0], "a", 2)  # Both are rejected for their `min_tokens`, which nothing undoes.
    yields_what_the_prompt_is_edited_for(pair, "a", 2)


def give_up(*_):
    raise TimeoutError("it does not return")


signal.signal(signal.SIGVTALRM, give_up)
for case in (
    own_hit_in_a_request_that_fits,
    request_over_the_capacity,
    item_over_the_capacity,
    mixed_modalities,
    late_rejection,
    undone_rejection,
    ring_resumes_a_request,
    ring_counts_a_resumed_read_for_another_request,
    ring_counts_a_resumed_read_for_a_repeated_item,
    ring_after_a_rejection_or_an_abort,
    ring_reuses_freed_room,
    ring_is_sent_an_item_over_the_capacity,
    ring_has_a_hit_before_the_first_read,
    ring_has_two_workers_and_a_repeated_item,
    key_is_sent_with_other_content,
    other_content_is_first_sent_in_a_rejected_request,
):
    signal.setitimer(signal.ITIMER_VIRTUAL, 3)
    try:
        case()
        print(f"ok    {case.__name__}")
    except Exception as error:
        print(f"FAULT {case.__name__} {type(error).__name__}: {error!s:.70}")
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
