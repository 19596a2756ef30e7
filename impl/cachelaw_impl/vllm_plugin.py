"""The entry point by which `CACHELAW_MEDIA_CACHE=DIRECTORY` turns the shared cache on in vLLM.

vLLM calls it in every process of every server beside which cachelaw is installed. So with the
variable unset, it imports nothing and changes nothing.
"""

import os

VARIABLE = "CACHELAW_MEDIA_CACHE"

HOOKS = {
    "vllm.renderers.base:processor_cache_from_config": ("vllm_config",),
    "vllm.renderers.base:BaseRenderer._process_multimodal": ("self",),
    "vllm.v1.engine.output_processor:OutputProcessor.add_request": ("self", "request"),
    "vllm.v1.engine.core:engine_receiver_cache_from_config": ("vllm_config",),
    "vllm.v1.worker.worker_base:worker_receiver_cache_from_config": (
        "vllm_config",
        "shared_worker_lock",
    ),
}
"""What is replaced or wrapped, and the parameters that each begins with."""


def install() -> None:
    if not (directory := os.environ.get(VARIABLE)):
        return
    for hook, parameters in HOOKS.items():
        if not _is_there(hook, parameters):
            raise _refusal(f"it has no {hook}({', '.join(parameters)})")
    try:
        from cachelaw_impl.media.vllm.server.hooks import install_hooks
    except (ImportError, AttributeError) as error:
        raise _refusal(str(error)) from error
    install_hooks(directory)


def _is_there(hook: str, parameters: tuple[str, ...]) -> bool:
    import inspect
    import pkgutil

    try:
        found = tuple(inspect.signature(pkgutil.resolve_name(hook)).parameters)
    except (ImportError, AttributeError):
        return False
    return found[: len(parameters)] == parameters


def _refusal(reason: str) -> RuntimeError:
    import vllm

    return RuntimeError(
        f"{VARIABLE} is set, but cachelaw cannot serve vLLM {vllm.__version__}: {reason}. "
        f"Unset {VARIABLE}, or use vLLM 0.35.0 or 0.36.0"
    )
