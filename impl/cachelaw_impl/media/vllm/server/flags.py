"""What vLLM's own flags say about the cache."""

import json
from pathlib import Path
from typing import Any

import transformers
import vllm
from blake3 import blake3

from cachelaw_impl.shared import MismatchError, OpenError, Settings, SharedCache
from cachelaw_impl.shared.settings import MIB, PAGE_BYTES
from cachelaw_impl.vllm_plugin import VARIABLE

GRACE_SECONDS = 60
"""How long the items of a front end or core that has died stay leased."""
_ABOUT_CACHING = ("mm_processor_cache_", "mm_shm_cache_")
_MODEL_OPTIONS = ("model", "revision", "tokenizer", "tokenizer_revision", "dtype", "max_model_len")
_PROCESSOR_FILES = (".json", ".py", ".model", ".txt")


def wants_cache(config: Any) -> bool:
    model = config.model_config
    return bool(model.supports_multimodal_inputs and _media(config).mm_processor_cache_gb > 0)


def workers_read(config: Any) -> bool:
    """As with vLLM's own caches, `shm` is read by the workers and `lru` by the core."""
    return bool(_media(config).mm_processor_cache_type == "shm")


def require_one_host(config: Any) -> None:
    parallel = config.parallel_config
    remote_cores = parallel.data_parallel_size_local < parallel.data_parallel_size
    if remote_cores and not parallel.local_engines_only:
        raise ValueError(f"{VARIABLE} is for one host, and this front end has engines on others")
    if parallel.nnodes > 1 and workers_read(config):
        raise ValueError(
            f"{VARIABLE} is for one host, and this engine has workers on others. "
            "With --mm-processor-cache-type lru, the core reads for them"
        )


def open_cache(directory: str, config: Any, *, evictor: bool) -> SharedCache:
    """Leases protect what is in use, so no item needs a minimum age."""
    media = _media(config)
    settings = Settings(
        capacity_bytes=max(PAGE_BYTES, int(media.mm_processor_cache_gb * 1024 * MIB)),
        max_item_bytes=max(PAGE_BYTES, media.mm_shm_cache_max_object_size_mb * MIB),
        min_age_seconds=0,
        grace_seconds=GRACE_SECONDS,
        evict_from=0.9,
    )
    try:
        return SharedCache(directory, settings, evictor=evictor)
    except MismatchError as error:
        raise MismatchError(
            f"{VARIABLE}: {str(error).partition('. Pass no settings')[0]}. Remove the directory, "
            "or give the --mm-processor-cache-gb and --mm-shm-cache-max-object-size-mb that made it"
        ) from None
    except OpenError as error:
        raise OpenError(f"{VARIABLE}: {error}") from None


def scope(config: Any) -> int:
    """A number for all that may change how this server processes media.

    vLLM's hash of an item leaves the server's settings out, as its own caches end with the server.
    """
    model, media = config.model_config, vars(_media(config))
    facts = [
        vllm.__version__,
        transformers.__version__,
        [getattr(model, name) for name in _MODEL_OPTIONS],
        model.hf_config.to_dict(),
        getattr(model.hf_config, "_commit_hash", None),
        {name: value for name, value in media.items() if not name.startswith(_ABOUT_CACHING)},
        [_files(Path(folder)) for folder in (model.model, model.tokenizer)],
    ]
    digest = blake3(json.dumps(facts, default=repr).encode()).digest(7)
    return int.from_bytes(digest)


def _files(folder: Path) -> list[tuple[str, str]]:
    """A local folder has no revision. A name on the hub has no files."""
    files = [path for path in sorted(folder.glob("*")) if path.suffix in _PROCESSOR_FILES]
    return [(path.name, blake3(path.read_bytes()).hexdigest()) for path in files if path.is_file()]


def _media(config: Any) -> Any:
    return config.model_config.get_multimodal_config()
