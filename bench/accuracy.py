#!/usr/bin/env python3
"""Fine-tunes a model with shardtune and with PEFT + bitsandbytes, and compares validation losses.

Both start from one adapter and see the same tokens in the same order. Each then evaluates the
other's adapter. The exit status is 1 if any pair of losses is more than 1% apart.
"""

import argparse
import logging
import math
import random
import sys
import tempfile
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bitsandbytes
import page
import peft
import torch
import torch_side
import transformers
from program import ROOT, Row, Shardtune, read_rows, write_rows
from results import DEFAULT_PATH, Results
from workloads import LORA_ALPHA, LORA_RANK, OURS

TOLERANCE = 0.01
MAX_LENGTH = 512
WARM_UP_STEPS = 5


@dataclass(frozen=True)
class Variant:
    quantization: str = "nf4"
    optim: str = "adamw"
    fp8: bool = False  # PEFT has none, so this is held to our own nf4 run


VARIANTS = {
    "nf4": Variant(),
    "fp8": Variant(fp8=True),
    "adamw_8bit": Variant(optim="adamw_8bit"),
    "fp4": Variant("fp4"),
    "int8": Variant("int8"),
    "none": Variant("none"),
}


class Experiment:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args = args
        self.scratch = scratch
        self.shardtune = Shardtune(args.program, args.time_limit)
        self.train = self.shardtune.tokenize(args.model, args.train_file, MAX_LENGTH)
        self.validation = self.shardtune.tokenize(args.model, args.validation_file, MAX_LENGTH)
        random.Random(0).shuffle(self.train)
        self.train = self.train[: args.examples]
        self.validation = self.validation[: args.examples]
        self.steps = math.ceil(len(self.train) / args.batch)
        write_rows(scratch / "train.jsonl", self.train)
        write_rows(scratch / "validation.jsonl", self.validation)

        torch.manual_seed(0)
        config = peft.LoraConfig(
            task_type="CAUSAL_LM", r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules="all-linear"
        )
        base = torch_side.load_base(args.model, "none", args.device)
        peft.get_peft_model(base, config).save_pretrained(scratch / "start")

    def common_options(self, variant: Variant, adapter: Path) -> Row:
        return {
            "model_name_or_path": self.args.model,
            "adapter_name_or_path": adapter,
            "validation_file": self.scratch / "validation.jsonl",
            "device": self.args.device,
            "quantization": variant.quantization,
            "max_length": MAX_LENGTH,
            "per_device_eval_batch_size": self.args.batch,
        }

    def train_ours(self, name: str) -> Row:
        variant, folder = VARIANTS[name], self.scratch / OURS / name
        options = self.common_options(variant, self.scratch / "start") | {
            "train_file": self.scratch / "train.jsonl",
            "shuffle": False,
            "per_device_train_batch_size": self.args.batch,
            "optim": variant.optim,
            "fp8": variant.fp8,
            "learning_rate": self.args.learning_rate,
            "warmup_steps": WARM_UP_STEPS,
            "logging_steps": 1,
            "eval_on_start": True,
            "output_dir": folder,
        }
        self.shardtune.run("train", options)
        rows = read_rows(folder / "metrics.jsonl")
        evaluations = [row["eval_loss"] for row in rows if "eval_loss" in row]
        curve = [row["loss"] for row in rows if "loss" in row]
        return {"before": evaluations[0], "after": evaluations[-1], "curve": curve}

    def evaluate_ours(self, name: str) -> float:
        options = self.common_options(VARIANTS[name], self.scratch / "peft" / name)
        return float(self.shardtune.run("eval", options)[0]["eval_loss"])

    def batches(self, rows: list[Row]) -> list[dict[str, Any]]:
        size = self.args.batch
        starts = range(0, len(rows), size)
        return [torch_side.padded(rows[first : first + size], self.args.device) for first in starts]

    def evaluate_peft(self, model: Any) -> float:
        model.eval()
        total, labels = 0.0, 0
        with torch.no_grad(), torch_side.mixed_precision(self.args.device):
            for batch in self.batches(self.validation):
                count = int((batch["labels"][:, 1:] != torch_side.NO_LABEL).sum())
                total += model(**batch).loss.item() * count
                labels += count
        return total / labels

    def train_peft(self, name: str) -> tuple[Any, Row]:
        variant, device = VARIANTS[name], self.args.device
        base = torch_side.load_base(self.args.model, variant.quantization, device)
        model = peft.PeftModel.from_pretrained(base, self.scratch / "start", is_trainable=True)
        # This leaves the model in eval mode for good: shardtune's base has no dropout either.
        before = self.evaluate_peft(model)
        adamw = bitsandbytes.optim.AdamW8bit if variant.optim == "adamw_8bit" else torch.optim.AdamW
        optimizer = adamw(torch_side.trainable(model), self.args.learning_rate, weight_decay=0)
        schedule = transformers.get_linear_schedule_with_warmup(
            optimizer, WARM_UP_STEPS, self.steps
        )
        curve = []
        for batch in self.batches(self.train):
            curve.append(torch_side.train_step(model, optimizer, batch, device).item())
            schedule.step()
        model.save_pretrained(self.scratch / "peft" / name)
        return model, {"before": before, "after": self.evaluate_peft(model), "curve": curve}

    def compare(self, name: str, ours: dict[str, Future[Row]], threads: ThreadPoolExecutor) -> Row:
        if VARIANTS[name].fp8:
            return {"ours": ours[name].result(), "reference": ours["nf4"].result()}
        model, reference = self.train_peft(name)
        theirs_in_ours = threads.submit(self.evaluate_ours, name)
        record: Row = {"ours": ours[name].result(), "reference": reference}
        model.load_adapter(self.scratch / OURS / name / "adapter", OURS)
        model.set_adapter(OURS)
        record["ours"]["crossed"] = self.evaluate_peft(model)
        record["reference"]["crossed"] = theirs_in_ours.result()
        return record

    def setting(self) -> Row:
        versions = torch_side.versions("transformers", "peft", "bitsandbytes")
        return {
            "device": torch_side.describe(self.args.device),
            "versions": {OURS: self.shardtune.version()} | versions,
            "model": Path(self.args.model).name,
            "examples": [len(self.train), len(self.validation)],
            "steps": self.steps,
            "learning_rate": self.args.learning_rate,
        }


def largest_gap(record: Row) -> float:
    ours, reference = record["ours"], record["reference"]
    pairs = [(ours["after"], reference["after"])]
    pairs += [(side["crossed"], side["after"]) for side in (ours, reference) if "crossed" in side]
    return max(abs(a / b - 1) if a and math.isfinite(a + b) else math.inf for a, b in pairs)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="a causal language model: a folder or a hub name")
    add("train_file", type=Path)
    add("validation_file", type=Path)
    add("--variants", nargs="+", choices=VARIANTS, default=["nf4"], help="default: nf4")
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--batch", type=int, default=16)
    add("--learning-rate", type=float, default=5e-4)
    add("--examples", type=int, help="use at most this many of each file")
    add("--program", default=str(ROOT / "build/shardtune"))
    add("--time-limit", type=float, default=3600, help="seconds for each shardtune command")
    add("--results", type=Path, help="add to this file, not bench/results.json, and leave the page")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # int8 warns at every product
    transformers.logging.disable_progress_bar()
    results = Results(args.results or DEFAULT_PATH)
    names = dict.fromkeys(["nf4", *args.variants] if "fp8" in args.variants else args.variants)
    passed = True
    # Nothing is timed, so shardtune trains while PEFT does.
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as threads:
        experiment = Experiment(args, Path(scratch))
        ours = {name: threads.submit(experiment.train_ours, name) for name in names}
        for name in args.variants:
            try:
                record = experiment.compare(name, ours, threads)
            except Exception:
                print(f"{name} FAILED: {traceback.format_exc()}", flush=True)
                passed = False
                continue
            record = {"name": f"accuracy/{name}"} | experiment.setting() | record
            results.add(record)
            gap = largest_gap(record)
            passed &= gap <= TOLERANCE
            print(f"{page.accuracy_table([record])}\nlargest gap: {gap:.3%}\n", flush=True)
    if not args.results:
        page.publish(results)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
