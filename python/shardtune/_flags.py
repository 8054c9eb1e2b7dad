"""Turns keyword arguments into the program's flags. The program alone knows and checks the keys."""

import json
import numbers
import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from shardtune import _rows
from shardtune._error import Error

File: TypeAlias = str | os.PathLike[str]
# Frames, datasets, lists and maps are all iterable.
Value: TypeAlias = File | bool | int | float | Iterable[Any] | Callable[..., Any] | None

_ROW_KEYS = ("train_file", "validation_file", "input_file")


def flags(options: Mapping[str, Value], rows_folder: Callable[[], Path]) -> list[str]:
    """Rows from memory are written into `rows_folder`."""
    return [f"--{key}={_text_of(key, value, rows_folder)}" for key, value in options.items()]


def _text_of(key: str, value: object, rows_folder: Callable[[], Path]) -> str:
    if value is None:
        # As `null` does in a YAML file.
        return "none" if key == "quantization" else ""
    if key in _ROW_KEYS:
        return _joined(key, _files_of(key, value, rows_folder))
    if isinstance(value, Mapping):
        try:
            return json.dumps(dict(value))
        except (TypeError, ValueError) as error:
            raise Error(f"{key}: {error}") from None
    if isinstance(value, set | frozenset):  # as PEFT keeps its target modules
        return _joined(key, sorted(_word_of(key, part) for part in value))
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        value = value.tolist()
    if isinstance(value, list | tuple):
        words = [_word_of(key, part) for part in value]
        if key == "stop":
            return json.dumps(words)
        return shlex.join(words) if key == "reward_command" else _joined(key, words)
    return _word_of(key, value)


def _files_of(key: str, value: object, rows_folder: Callable[[], Path]) -> list[str]:
    is_list = isinstance(value, list | tuple)
    sources: Any = value if is_list and value else [value]
    if is_list and any(isinstance(part, Mapping) for part in sources):
        sources = [value]
    if len(sources) > 1 and key != "train_file":
        raise Error(f"{key}: expected one file, or rows that are dicts")
    return [_file_of(key, source, rows_folder) for source in sources]


def _file_of(key: str, source: object, rows_folder: Callable[[], Path]) -> str:
    if isinstance(source, str | os.PathLike):
        return _word_of(key, source)
    if not isinstance(source, list | tuple) and not _rows.is_table(source):
        raise Error(
            f"{key}: expected a path, a list of dicts, a pandas frame or a datasets.Dataset, "
            f"not {type(source).__name__}"
        )
    return str(_rows.write(key, source, rows_folder()))


def _word_of(key: str, value: object) -> str:
    if callable(value):
        name = getattr(value, "__name__", type(value).__name__)
        raise Error(f"{key}: {name} is a callable, and only reward_funcs takes one")
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, numbers.Real):
        return str(value)
    if not isinstance(value, str | os.PathLike):
        kind = type(value).__name__
        raise Error(f"{key}: expected a text, a path, a number or a list of them, not {kind}")
    word = os.fspath(value)
    if "\0" in word:
        raise Error(f"{key}: a text cannot hold a NUL character")
    return word


def _joined(key: str, words: list[str]) -> str:
    for word in words:
        # The program keeps a lone path whole, and splits all else at commas.
        if "," in word and (len(words) > 1 or key not in _ROW_KEYS):
            raise Error(f"{key}: {word!r} holds a comma, so this list must be in a YAML file")
    return ",".join(words)
