"""Finding an engine's adapters.

Each subpackage is a bundled engine. Its module named after a contract exports `ADAPTERS`.
"""

import importlib
import importlib.machinery
import importlib.util
import pkgutil
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.blame import explain
from cachelaw.errors import EngineError, InputError
from cachelaw_spec import contracts

_LOADED_ALONE = {"vllm": "engine"}
"""A whole vLLM needs a platform, its classes need none, and a process chooses only once."""


def bundled_engines() -> dict[str, list[str]]:
    """The bundled engines, each with the contracts that it has adapters for. Imports none."""
    return {
        engine.name: [
            module.name
            for module in pkgutil.iter_modules([str(Path(__path__[0], engine.name))])
            if module.name in contracts()
        ]
        for engine in pkgutil.iter_modules(__path__)
    }


def loads(engine: str, wanted: Sequence[str] = ()) -> list[tuple[str, ...]]:
    """The wanted contracts, or all, in groups that can each be loaded in one process."""
    alone = _LOADED_ALONE.get(engine)
    if alone is None or (wanted and alone not in wanted):
        return [tuple(wanted)]
    others = tuple(name for name in wanted or bundled_engines()[engine] if name != alone)
    return [others, (alone,)] if others else [(alone,)]


def check_name(engine: str) -> None:
    """Refuse what cannot be the name of an engine."""
    source, _, attribute = engine.rpartition(":")
    if engine not in bundled_engines() and not (source and attribute):
        raise InputError(
            f"{engine!r} is not a bundled engine ({', '.join(bundled_engines())}), "
            "`module:object` or `file.py:object`"
        )


def adapter_file(engine: str) -> Path | None:
    """The file that a user's adapter would be loaded from. Imports nothing."""
    source = engine.rpartition(":")[0]
    if not source or source.endswith(".py"):
        return Path(source) if source else None
    folders, spec = [str(Path.cwd()), *sys.path], None
    for name in source.split("."):
        spec = importlib.machinery.PathFinder.find_spec(name, folders)
        folders = list(spec.submodule_search_locations or ()) if spec else []
    return Path(spec.origin) if spec and spec.origin else None


def load_adapters(engine: str, wanted: Sequence[str] = ()) -> list[Adapter]:
    """Import an engine, and return its adapters for the wanted contracts, or for all."""
    check_name(engine)
    try:
        if engine in bundled_engines():
            name, adapters = engine, _load_bundled(engine, wanted)
        else:
            name, adapters = _load_users(*engine.rsplit(":", 1))
    except EngineError:
        raise
    except ModuleNotFoundError as error:
        if error.name != engine:
            raise EngineError(f"loading it failed with {explain(error)}") from None
        raise EngineError(f"it is not installed for {sys.executable}") from None
    except (Exception, SystemExit) as error:
        raise EngineError(f"loading it failed with {explain(error)}") from None
    adapters = [adapter for adapter in adapters if not wanted or adapter.contract in wanted]
    for (contract, subject), count in Counter((a.contract, a.subject) for a in adapters).items():
        if count > 1:
            raise EngineError(f"{count} adapters for {contract} have the subject {subject!r}")
    return [replace(adapter, engine=adapter.engine or name) for adapter in adapters]


def _load_bundled(engine: str, wanted: Sequence[str]) -> list[Adapter]:
    first = loads(engine, wanted)[0]
    names = [name for name in bundled_engines()[engine] if not first or name in first]
    modules = [importlib.import_module(f"{__name__}.{engine}.{name}") for name in names]
    return [adapter for module in modules for adapter in module.ADAPTERS]


def _load_users(source: str, attribute: str) -> tuple[str, list[Adapter]]:
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    if "Connector" in attribute and importlib.util.find_spec("vllm"):
        # It keeps vLLM off a GPU's driver, but only if it comes before the connector's imports.
        importlib.import_module(f"{__name__}.vllm")
    if source.endswith(".py"):
        name, module = Path(source).stem, _import_file(Path(source))
    else:
        name, module = source, importlib.import_module(source)
    if not hasattr(module, attribute):
        raise EngineError(f"{source} has no {attribute!r}")
    value = getattr(module, attribute)
    if any(base.__name__ == "KVConnectorBase_V1" for base in getattr(value, "__mro__", ())):
        value = importlib.import_module(f"{__name__}.vllm.connectors.own").connector_adapter(value)
    adapters = list(value) if isinstance(value, list | tuple) else [value]
    if not adapters or not all(isinstance(adapter, Adapter) for adapter in adapters):
        raise EngineError(f"{attribute!r} is neither a cachelaw.Adapter nor a list of them")
    return name, adapters


def _import_file(path: Path) -> ModuleType:
    """As `python FILE` would, the file can import its neighbours."""
    # A name of its own, for an adapter file is often named after the engine that it imports.
    spec = importlib.util.spec_from_file_location(f"_cachelaw_adapter_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise EngineError(f"there is no file {path}")
    sys.path.append(str(path.resolve().parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
