"""The program's commands. Each takes a YAML file, then keys that override it."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardtune import _chat, _process, _rewards, _rows
from shardtune._error import Error
from shardtune._flags import File, Value, flags


@dataclass(frozen=True)
class Run:
    """A finished run: its adapter's folder, and the rows of its `metrics.jsonl`."""

    adapter: Path
    metrics: list[dict[str, Any]] = field(repr=False)


def train(config: File | None = None, /, *, ranks: int = 1, **options: Value) -> Run:
    """Fine-tunes a model. An interrupt saves a checkpoint, and the same call continues from it."""
    adapter = _path(_call("train", [config], options, ranks))
    return Run(adapter, _objects((adapter.parent / "metrics.jsonl").read_text("utf-8")))


def eval(config: File | None = None, /, *, ranks: int = 1, **options: Value) -> dict[str, Any]:
    """Returns the metrics of an adapter, or of the bare base, on `validation_file`."""
    return json.loads(_call("eval", [config], options, ranks))


def predict(
    config: File | None = None, /, *, ranks: int = 1, **options: Value
) -> list[dict[str, Any]]:
    """Returns an answer or a class for each row of `input_file`."""
    return _objects(_call("predict", [config], options, ranks))


def chat(
    config: File | None = None,
    /,
    *,
    messages: Iterable[str] | None = None,
    ranks: int = 1,
    **options: Value,
) -> list[str]:
    """Returns the answers to a user's `messages`, which are one conversation. Without any, it asks
    for each and prints the answer as it comes, until an empty one."""
    if isinstance(messages, str):
        messages = [messages]
    talk = _chat.Conversation(
        _chat.typed_messages() if messages is None else messages, is_shown=messages is None
    )
    _call("chat", [config], _as_json(options), ranks, show=talk.hear, wait=talk.wait)
    return talk.answers


def merge(config: File | None = None, /, **options: Value) -> Path:
    """Writes a model with an adapter folded in, and returns its path."""
    return _path(_call("merge", [config], options))


def export(config: File | None = None, /, **options: Value) -> Path:
    """Writes the adapter that a checkpoint holds, and returns its path."""
    return _path(_call("export", [config], options))


def plan(config: File | None = None, /, **options: Value) -> dict[str, Any]:
    """Returns whether a run will fit and how fast it will be, as `plan --json` gives it."""
    return json.loads(_call("plan", [config], _as_json(options)))


def bench(config: File | None = None, /, *, ranks: int = 1, **options: Value) -> dict[str, Any]:
    """Times training steps, and returns the figures."""
    return json.loads(_call("bench", [config], options, ranks))


def prepare(config: File | None = None, /, **options: Value) -> None:
    """Downloads the model and tokenizes the data, so that a job needs no network."""
    _call("prepare", [config], options, show=_process.shown_on(sys.stdout))


def preview(config: File | None = None, /, **options: Value) -> None:
    """Prints examples as the model will see them, with the trained tokens marked."""
    _call("preview", [config], options, show=_process.shown_on(sys.stdout))


def doctor(config: File | None = None, /, *, ranks: int = 1, **options: Value) -> None:
    """Checks this machine, and prints what it finds."""
    _call("doctor", [config], options, ranks, show=_process.shown_on(sys.stdout))


def report(*folders: File, **options: Value) -> Path:
    """Writes the runs' curves and options as one HTML page, and returns its path."""
    return _path(_call("report", folders, options))


def status(folder: File | None = None, /, **options: Value) -> dict[str, Any]:
    """Returns how far a run is, as `status --json` gives it."""
    if folder is not None and "output_dir" in options:
        raise Error("status takes one run: give its folder or output_dir, and not both")
    return json.loads(_call("status", [folder], _as_json(options)))


def _call(
    command: str,
    files: Sequence[File | None],
    options: Mapping[str, Value],
    ranks: int = 1,
    show: _process.Show | None = None,
    wait: _process.Wait | None = None,
) -> str:
    if "ranks" in options:
        raise Error(f"{command} runs on one rank; remove ranks")
    if type(ranks) is not int or ranks < 1:
        raise Error(f"ranks: expected a whole number from 1, not {ranks!r}")
    for file in files:
        if not isinstance(file, str | os.PathLike | None):
            kind = type(file).__name__
            raise Error(f"{command}: expected a path, not {kind}; give options as key=value")
    words = [os.fspath(file) for file in files if file is not None]
    trains = command == "train"
    # A run's config.yaml names its rows, so they must outlive the call.
    with _rows.folder(is_kept=trains) as rows_folder, _rewards.served(options) as (given, serve):
        arguments = [command, *words, *flags(given, rows_folder)]
        return _process.run(arguments, ranks, saves=trains, show=show, wait=wait or serve)


def _as_json(options: Mapping[str, Value]) -> Mapping[str, Value]:
    if options.get("json", True) is not True:
        raise Error("json: the result is always a dict or a list; remove this key")
    return {**options, "json": True}


def _objects(lines: str) -> list[dict[str, Any]]:
    # splitlines() would also split at a U+2028 inside a text.
    return [json.loads(line) for line in lines.split("\n") if line]


def _path(output: str) -> Path:
    return Path(output.removesuffix("\n")).absolute()
