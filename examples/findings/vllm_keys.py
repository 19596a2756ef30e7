"""Media that vLLM gives one cache key although they are processed into different results.

Needs vLLM 0.30 or later, and not cachelaw. The options are JSON values, as a request sends them
in `mm_processor_kwargs`. Whichever request comes first decides the result that both get.
"""

# ruff: noqa: E402

import os
import struct
import sys

# Left alone, vLLM would find a GPU's driver and load its kernels. No GPU is needed or touched.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
sys.modules["vllm.third_party.pynvml"] = None
import vllm.platforms

del sys.modules["vllm.third_party.pynvml"]
vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()

import numpy as np
from PIL import Image
from transformers import CLIPImageProcessorPil, WhisperFeatureExtractor
from vllm.multimodal.parse import MultiModalDataParser
from vllm.multimodal.processing import ProcessorInputs

RED, BLUE = (Image.new("RGB", (8, 6), colour) for colour in ("red", "blue"))
TONE = np.sin(np.arange(1600, dtype=np.float32)) / 10


def key(media, options, uuid=None, decoding=None):
    modality = "audio" if media is TONE else "image"
    items = MultiModalDataParser().parse_mm_data({modality: [media]})
    inputs = ProcessorInputs([], items, uuid and {modality: [uuid]}, options)
    if decoding:
        inputs.media_io_kwargs = {modality: decoding}
    return inputs.get_mm_hashes("model", "blake3")[modality][0]


def result(media, options):
    if media is TONE:
        return WhisperFeatureExtractor(**options)(media, sampling_rate=16000, **options)[
            "input_features"
        ]
    return CLIPImageProcessorPil(**options)(media)["pixel_values"]


def compare(title, first, second, second_uuid=None):
    same_key = key(*first) == key(*second, second_uuid)
    wrong = same_key and not np.array_equal(result(*first), result(*second))
    print(f"{'WRONG' if wrong else 'ok':5} {title}")


[same_bits] = struct.unpack("<q", struct.pack("<d", 0.5))
compare(
    "a float, and the integer with its bits",
    (TONE, {"padding_value": 0.5}),
    (TONE, {"padding_value": same_bits}),
)
compare(
    "false, and a string of one zero byte",
    (TONE, {"do_normalize": False}),
    (TONE, {"do_normalize": "\0"}),
)
compare(
    "nested names, and dotted ones",
    (RED, {"crop_size": {"height": 1, "width": 1}}),
    (RED, {"crop_size.height": 1, "crop_size.width": 1}),
)
compare("a caller's uuid that is another image's digest", (RED, {}), (BLUE, {}), key(RED, {}))

# Neither of these changes a result here. The first costs a hit.
one, other = (key(RED, {}, decoding=each) for each in ({"a": 1, "b": 2}, {"b": 2, "a": 1}))
print(f"{'ok' if one == other else 'NOTE':5} the decoder's options in another order")
print(f"{'NOTE' if key(RED, {'a': 0}) == key(RED, {'a': 0.0}) else 'ok':5} 0 and 0.0")
