"""Telling an engine's exception, which is a finding, from its adapter's, which is an error."""

import inspect
import re
import sysconfig
import traceback
from pathlib import Path
from types import CodeType

import cachelaw_spec

_SUITE = (Path(__file__).parents[1], Path(cachelaw_spec.__file__).parent)
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_LIBRARIES = frozenset({"numpy", "torch", "pydantic", "msgspec"})
_FORWARDS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})
_KEPT_BY_THE_ADAPTER = re.compile(r"self\.\w+ *(:[^=]+)?=[^=]")


def raised_by_engine(error: BaseException, cache: object) -> bool:
    """Whether the exception came out of any code but the adapter's.

    A call that no longer fits the engine's API fails in the caller's frame, so it is never the
    engine's. Compiled code has no frames, and is recognised by an exception type of its own.
    """
    if isinstance(error, MemoryError) and (
        not error.args or type(error).__module__.startswith("numpy")
    ):
        return False  # The machine's. An engine that raises one for a full pool says why.
    frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, TypeError):  # A decorator passes a call's wrong arguments on.
        frames = [code for code in frames if code.co_flags & _FORWARDS != _FORWARDS]
    if any(_is_engine(code, cache) for code in frames):
        return not _was_building(error, cache)
    return type(error).__module__ != "builtins" and _file_of(type(error)) is None


def _was_building(error: BaseException, cache: object) -> bool:
    """An adapter may build its engine in an operation: on first use, or in place of a reset.

    That is a constructor of the engine's, called from a line such as `self.engine = ...`. What the
    adapter makes for one operation, such as a request, it does not keep in that way.
    """
    is_kept = False
    for code, line in _lines(error):
        if _is_engine(code, cache):
            return is_kept and code.co_name in _CONSTRUCTORS
        is_kept |= _is_adapter(code, cache) and bool(_KEPT_BY_THE_ADAPTER.match(line.line or ""))
    return False


def _lines(error: BaseException) -> list[tuple[CodeType, traceback.FrameSummary]]:
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    return list(zip(codes, traceback.extract_tb(error.__traceback__), strict=False))


def locate(error: BaseException) -> str:
    """The innermost line outside the libraries."""
    lines = traceback.extract_tb(error.__traceback__)
    line = next((line for line in reversed(lines) if not _is_neutral(line.filename)), lines[-1])
    return _quote(line)


def _quote(line: traceback.FrameSummary) -> str:
    return f"`{line.line}` ({Path(line.filename).name}, line {line.lineno})"


def explain(error: BaseException, cache: object = None) -> str:
    """The exception in one sentence, with the line of the adapter that led to it."""
    sentence = f"{type(error).__name__}: {' '.join(str(error).split())}".removesuffix(": ")
    candidates = [
        (code, line)
        for code, line in _lines(error)
        if "engines" in Path(line.filename).parts[-3:] or not _is_neutral(line.filename)
    ]
    own = [line for code, line in candidates if _is_neutral(code.co_filename)]
    own += [line for code, line in candidates if _is_adapter(code, cache)]
    for line in own[-1:] or [line for _, line in candidates[:1]]:
        sentence += f", at {_quote(line)}"
    return sentence


def _is_neutral(filename: str) -> bool:
    """The suite, common libraries and generated code belong to no engine."""
    path = Path(filename)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    standard = path.is_relative_to(_STANDARD_LIBRARY) and not installed
    standard |= installed and not _LIBRARIES.isdisjoint(path.parts)
    return filename.startswith("<") or standard or any(map(path.is_relative_to, _SUITE))


def _is_engine(code: CodeType, cache: object) -> bool:
    return not _is_neutral(code.co_filename) and not _is_adapter(code, cache)


def _is_adapter(code: CodeType, cache: object) -> bool:
    """The adapter's class and the plain functions beside it. Another class there is the engine."""
    owner = code.co_qualname.partition(".<locals>")[0].rpartition(".")[0]
    return any(
        code.co_filename == _file_of(kind) and owner in ("", kind.__qualname__)
        for kind in type(cache).__mro__
    )


def _file_of(kind: type) -> str | None:
    try:
        return inspect.getsourcefile(kind)
    except (TypeError, OSError):
        return None
