"""Reading and writing the user's files."""

import codecs
import json
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cachelaw.errors import InputError

MAX_FILE_BYTES = 16 * 2**20
FORMAT = 1
"""The version of every file that cachelaw writes."""

_CODE = (".py", ".pyc", ".so")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 or UTF-32 with a byte-order mark, with any kind of line end."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the text is not UTF-8; save it as that") from None
    if "\0" in text:
        raise InputError(f"{path} is binary, or UTF-16 without a byte-order mark; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} stands twice in one object")
        result[key] = value
    return result


def check_format(path: Path, data: Any, what: str) -> None:
    if not isinstance(data, dict) or type(data.get("format")) is not int:
        raise InputError(f"{path} is not {what}: it has no integer `format`")
    if data["format"] != FORMAT:
        raise InputError(f"{path} has format {data['format']}, and this cachelaw reads {FORMAT}")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, data: bytes) -> None:
    """Replace the file whole, or leave it as it was."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device, such as /dev/stdout.
            path.write_bytes(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            draft.write_bytes(data)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def check_writable(path: Path) -> None:
    """Refuse before a long run what could not be written after it."""
    if str(path) == "-":
        raise InputError("standard output carries the table; name a file")
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a directory")
    if path.is_file() and path.resolve().suffix in _CODE:  # An adapter may import any of them.
        raise InputError(f"writing {path} would overwrite code")
    if not path.exists():
        parent = next(parent for parent in path.absolute().parents if parent.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise InputError(f"cannot write {path}: {parent} is not a writable directory")


def check_outputs(outputs: Mapping[str, Path | None], inputs: Mapping[str, Iterable[Path]]) -> None:
    """Refuse an output that cannot be written, or that is an input or another output by any link.

    Outputs are named by their options, and inputs by what they are to the user.
    """
    read = {_identity(path): what for what, paths in inputs.items() for path in paths}
    written = set()
    for option, path in outputs.items():
        if path is None or (identity := _identity(path)) is None:
            continue
        if identity in read:
            raise InputError(f"{option} would overwrite {read[identity]}: {path}")
        if identity in written:
            raise InputError(f"two reports would be written to {path}")
        written.add(identity)
    for path in filter(None, outputs.values()):
        check_writable(path)


def _identity(path: Path) -> object:
    """Equal for all the names of one file. None for a pipe or a device, which loses nothing."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return os.path.realpath(path)
    except OSError as error:
        raise InputError(f"cannot use {path}: {error.strerror}") from None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
