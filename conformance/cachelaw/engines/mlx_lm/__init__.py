"""The server of mlx-lm 0.31.3 to 0.32.2, on MLX's CPU back end."""

import importlib.util
from importlib.metadata import version

from cachelaw.adapters.devices import hide_gpus

if importlib.util.find_spec("mlx_lm") is None:
    raise ModuleNotFoundError("No module named 'mlx_lm'", name="mlx_lm")

VERSION = version("mlx-lm")

hide_gpus()
_mx = importlib.import_module("mlx.core")
_mx.set_default_device(_mx.cpu)  # Before mlx-lm makes its stream, on a Mac too.
