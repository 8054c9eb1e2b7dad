"""The file of measurements. Records are only ever added, and the newest of a name counts."""

import json
import platform
import re
from datetime import UTC, datetime
from pathlib import Path

from program import ROOT, Row

DEFAULT_PATH = ROOT / "bench/results.json"


def processor() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return name[1] if name else platform.machine()


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.records: list[Row] = json.loads(path.read_text()) if path.exists() else []
        # Records with the same stamp were measured by one command, on one machine.
        self.stamp = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")

    def add(self, record: Row) -> None:
        """For a measurement that was just made here."""
        self.append(record | {"stamp": self.stamp, "processor": processor()})

    def append(self, record: Row) -> None:
        self.records.append(record)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_suffix(".partial")
        partial.write_text("[\n" + ",\n".join(map(json.dumps, self.records)) + "\n]\n")
        partial.replace(self.path)

    def newest(self) -> dict[str, Row]:
        return {record["name"]: record for record in self.records}
