"""Our content keys, of tensors."""

from dataclasses import replace

from cachelaw.engines.reference import keys


class TensorKeys(keys.ArrayKeys):
    tensors = True


_TRAITS = replace(keys.TRAITS, dtypes=(*keys.TRAITS.dtypes, "bfloat16"))
ADAPTERS = [replace(keys.ADAPTERS[0], open=TensorKeys, traits=_TRAITS, subject="tensors")]
