#!/usr/bin/env python3
"""Writes an event file with TensorBoard's own classes, for tests/train/report/report_test.cpp."""

from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

FIXTURE = Path(__file__).resolve().parents[2] / "tests/fixtures/report/resumed.tfevents"


def scalars(step: int, values: dict[str, float]) -> Event:
    summary = Summary(value=[{"tag": tag, "simple_value": x} for tag, x in values.items()])
    return Event(step=step, summary=summary)


def main() -> None:
    events = [
        Event(file_version="brain.Event:2"),
        Event(step=201, session_log=SessionLog(status=SessionLog.START)),
        scalars(300, {"train/epoch": 1.5, "train/loss": 2.25, "train/learning_rate": 2e-4}),
        scalars(300, {"eval/epoch": 1.5, "eval/loss": 2.5}),
    ]
    FIXTURE.parent.mkdir(exist_ok=True)
    with FIXTURE.open("wb") as file:
        for event in events:
            event.wall_time = 1_700_000_000.5
            RecordWriter(file).write(event.SerializeToString())


if __name__ == "__main__":
    main()
