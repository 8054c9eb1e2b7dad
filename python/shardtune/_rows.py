"""Writes rows from memory as JSON Lines. pandas and datasets are never imported here."""

import functools
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date, time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shardtune import _program
from shardtune._error import Error

# The program looks for these files from the folder of the file that lists them.
_AUDIO_COLUMNS = ("file_name", "audio")


@contextmanager
def folder(*, is_kept: bool) -> Iterator[Callable[[], Path]]:
    """Gives a function that finds a place in the program's cache, which few calls need."""
    with ExitStack() as stack:

        @functools.cache
        def find() -> Path:
            rows = _program.cache_folder() / "rows"
            rows.mkdir(parents=True, exist_ok=True)
            return rows if is_kept else Path(stack.enter_context(TemporaryDirectory(dir=rows)))

        yield find


def is_table(value: object) -> bool:
    return _is_a(value, "pandas", "DataFrame") or _is_a(value, "datasets", "Dataset")


def write(key: str, source: Any, to: Path) -> Path:
    """The file is named by its content, so that a repeated call gives the same options."""
    digest = hashlib.sha256()
    with TemporaryDirectory(dir=to) as scratch:
        draft = Path(scratch, "rows")
        number = 0
        with draft.open("wb") as file:
            for number, row in enumerate(_rows_of(key, source), 1):
                line = _line_of(row, f"{key}, row {number}")
                digest.update(line)
                file.write(line)
        if number == 0:
            raise Error(f"{key}: there are no rows")
        return draft.replace(to / f"{key}-{digest.hexdigest()[:16]}.jsonl")


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _rows_of(key: str, source: Any) -> Iterable[Any]:
    if _is_a(source, "pandas", "DataFrame"):
        if not source.columns.is_unique:
            raise Error(f"{key}: two columns of the frame have the same name")
        return source.astype(object).where(source.notna(), None).to_dict("records")
    if _is_a(source, "datasets", "Dataset"):
        return map(_without_padding, source)
    return source


def _without_padding(value: Any) -> Any:
    """Arrow gives a struct every field that any other has, such as another tool's arguments."""
    if isinstance(value, dict):
        return {name: _without_padding(part) for name, part in value.items() if part is not None}
    if isinstance(value, list) and any(isinstance(part, dict | list) for part in value):
        return [_without_padding(part) for part in value]
    return value


def _line_of(row: object, where: str) -> bytes:
    if not isinstance(row, Mapping):
        raise Error(f"{where}: expected a dict, not {type(row).__name__}")
    cells = dict(row)
    for column in _AUDIO_COLUMNS:
        if column in cells:
            cells[column] = _from_working_folder(cells[column])
    try:
        return json.dumps(cells, default=_plain, ensure_ascii=False).encode() + b"\n"
    except (TypeError, ValueError) as error:
        raise Error(f"{where}: {error}") from None


def _from_working_folder(clip: Any) -> Any:
    return os.path.abspath(clip) if isinstance(clip, str | os.PathLike) and clip else clip


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's arrays and numbers
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, date | time):
        return value.isoformat()
    raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")
