"""Logs a run to Weights & Biases. wandb.cpp holds a copy of this, and writes to its input."""

import json
import math
import os
import sys
from pathlib import Path

STEP = "train/global_step"

# `python -c` looks in the working directory first, where the client leaves a folder named wandb.
sys.path[:] = filter(None, sys.path)
try:
    import wandb
except ImportError:
    sys.exit(f"report_to: wandb needs its package: {sys.executable} -m pip install wandb")


def numbers(row: dict[str, float | None]) -> dict[str, float]:
    return {tag: math.nan if value is None else value for tag, value in row.items()}


def main() -> None:
    messages = map(json.loads, sys.stdin)
    start = next(messages)
    id_file = Path(start["id_file"])
    known_id = id_file.read_text() if id_file.exists() else None
    run = wandb.init(
        id=known_id,
        resume="allow",
        name=start["name"],
        project=start["project"] or os.environ.get("WANDB_PROJECT", "shardtune"),
        dir=os.environ.get("WANDB_DIR", start["folder"]),
        config=start["options"],
        allow_val_change=True,
    )
    # A resume repeats steps, which the client's own count would not allow.
    run.define_metric(STEP)
    run.define_metric("*", step_metric=STEP)
    if known_id is None:
        for row in start["earlier_rows"]:
            run.log(numbers(row))
        id_file.write_text(run.id)

    exit_code = 1  # if the trainer is killed
    for message in messages:
        if "row" in message:
            run.log(numbers(message["row"]))
        else:
            exit_code = message["exit_code"]
    run.finish(exit_code)


if __name__ == "__main__":
    main()
