"""Running the shardtune program."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
Row = dict[str, Any]


class RunError(Exception):
    """One measurement failed. The others go on."""


def last_lines(text: str, count: int = 12) -> str:
    return "\n".join(text.strip().splitlines()[-count:])


def spelled(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return ",".join(value) if isinstance(value, tuple) else str(value)


@dataclass(frozen=True)
class Shardtune:
    path: str
    time_limit: float

    def output(self, *arguments: str) -> str:
        try:
            done = subprocess.run(
                [self.path, *arguments], capture_output=True, text=True, timeout=self.time_limit
            )
        except subprocess.TimeoutExpired:
            raise RunError(f"no result in {self.time_limit:g} s") from None
        if done.returncode != 0:
            raise RunError(f"status {done.returncode}: {last_lines(done.stderr)}")
        return done.stdout

    def run(self, command: str, options: Row) -> list[Row]:
        """Returns the JSON lines that the command prints."""
        flags = [f"--{key}={spelled(value)}" for key, value in options.items()]
        lines = self.output(command, *flags).splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    def version(self) -> str:
        return self.output("--version").split()[1]

    def tokenize(self, model: Path | str, file: Path, max_length: int) -> list[Row]:
        options = {"model_name_or_path": model, "train_file": file, "max_length": max_length}
        return self.run("preview", options | {"json": True})


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_rows(path: Path, rows: list[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
