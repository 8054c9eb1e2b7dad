#!/usr/bin/env python3
"""Trains one real model in every weight format, then times each format on the tinyllama workload.

The exit status is 1 if a run fails, a validation loss does not fall, or a format is more than 10%
slower than NF4.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import format_tables
import workloads
from format_tables import ON_LOAD, STORED
from program import ROOT, Row, RunError, Shardtune, read_rows
from results import DEFAULT_PATH, Results

BATCH = 8
MAX_LENGTH = 512
TIMED_STEPS = 30
SLOWEST = 0.9


class Experiment:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args = args
        self.scratch = scratch
        self.shardtune = Shardtune(args.program, args.time_limit)
        self.results = Results(args.results)
        work = workloads.WORKLOADS["tinyllama"]
        tiny = replace(work.shrunk(), config=work.shrunk().config | {"num_key_value_heads": 4})
        self.work = tiny if args.tiny else work
        self.passed = True
        self.setting = {
            "device": self.device_name(tiny),
            "versions": {workloads.OURS: self.shardtune.version()},
        }

    def shape_folder(self, work: workloads.Workload) -> Path:
        folder = self.scratch / work.shape
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(work.config))
        return folder

    def device_name(self, tiny: workloads.Workload) -> str:
        options: Row = {"model_name_or_path": self.shape_folder(tiny), "random_init": True}
        options |= {"device": self.args.device, "max_length": tiny.length, "max_steps": 1}
        return str(self.shardtune.run("bench", options)[0]["device"])

    def write_stored_formats(self) -> None:
        """Both models at once, and before anything is timed."""
        stored = [name for name in self.args.formats if name in STORED]
        sources: Row = {
            "curve": [self.args.model],
            "speed": [self.shape_folder(self.work), "--random"],
        }
        script = ROOT / "scripts/quantize_model.py"
        writers = [
            subprocess.Popen(
                [sys.executable, script, *sources[part], self.scratch / part, "--formats", *stored],
                stdout=subprocess.DEVNULL,
            )
            for part in self.args.parts
            if stored
        ]
        for writer in writers:
            self.passed &= writer.wait() == 0

    def options(self, name: str, part: str, plain: Row) -> Row:
        stored = {"model_name_or_path": self.scratch / part / name}
        return (stored if name in STORED else plain | {"quantization": name}) | {
            "device": self.args.device,
            "lora_r": workloads.LORA_RANK,
            "lora_alpha": workloads.LORA_ALPHA,
            "gradient_checkpointing": False,
        }

    def curve(self, name: str) -> Row:
        folder = self.scratch / "runs" / name
        options = self.options(name, "curve", {"model_name_or_path": self.args.model}) | {
            "train_file": self.args.train_file,
            "validation_file": self.args.validation_file,
            "max_length": MAX_LENGTH,
            "per_device_train_batch_size": BATCH,
            "num_train_epochs": self.args.epochs,
            "learning_rate": self.args.learning_rate,
            "warmup_steps": 5,
            "logging_steps": 1,
            "eval_on_start": True,
            "output_dir": folder,
        }
        self.shardtune.run("train", options)
        rows = read_rows(folder / "metrics.jsonl")
        before, *_, after = (row["eval_loss"] for row in rows if "eval_loss" in row)
        self.passed &= after < before
        return {
            "model": Path(self.args.model).name,
            "batch": BATCH,
            "learning_rate": self.args.learning_rate,
            "before": before,
            "after": after,
            "curve": [round(row["loss"], 4) for row in rows if row.get("loss") is not None],
        }

    def speed(self, name: str) -> Row:
        plain = {"model_name_or_path": self.shape_folder(self.work), "random_init": True}
        options = self.options(name, "speed", plain) | {
            "lora_target_modules": self.work.targets,
            "per_device_train_batch_size": self.work.batch,
            "max_length": self.work.length,
            "max_steps": TIMED_STEPS,
        }
        (record,) = self.shardtune.run("bench", options)
        if record["skipped_steps"] > 0:
            raise RunError(f"{record['skipped_steps']} steps had no finite gradient")
        return {key: record[key] for key in ("tokens_per_s", "peak_memory_bytes")}

    def measure(self, part: str, run: Callable[[str], Row], at_once: int) -> None:
        with ThreadPoolExecutor(at_once) as threads:
            runs = {name: threads.submit(run, name) for name in self.args.formats}
            for name, outcome in runs.items():
                try:
                    record = outcome.result() | self.setting
                except RunError as error:
                    print(f"{name} {part} FAILED: {error}", flush=True)
                    self.passed = False
                    continue
                self.results.add({"name": f"formats/{name}/{part}"} | record)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="a folder or a hub name")
    add("train_file", type=Path)
    add("validation_file", type=Path)
    add("--formats", nargs="+", choices=[*ON_LOAD, *STORED], default=[*ON_LOAD, *STORED])
    add("--parts", nargs="+", choices=["curve", "speed"], default=["curve", "speed"])
    add("--epochs", type=float, default=1)
    add("--learning-rate", type=float, default=5e-4)
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--jobs", type=int, default=7, help="runs that train at once; timed ones run alone")
    add("--tiny", action="store_true", help="time a tiny shape, to try the script")
    add("--program", default=str(ROOT / "build/shardtune"))
    add("--time-limit", type=float, default=300, help="seconds for one run")
    add("--results", type=Path, default=DEFAULT_PATH, help="bench/page.py puts them in the docs")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        experiment = Experiment(args, Path(scratch))
        experiment.write_stored_formats()
        if "curve" in args.parts:
            experiment.measure("curve", experiment.curve, args.jobs)
        if "speed" in args.parts:
            experiment.measure("speed", experiment.speed, 1)
    records = experiment.results.newest()
    print(format_tables.table(records))
    ratios = (format_tables.share_of_nf4(records, name) for name in args.formats)
    fast = all(ratio is None or ratio >= SLOWEST for ratio in ratios)
    sys.exit(0 if experiment.passed and fast else 1)


if __name__ == "__main__":
    main()
