#!/usr/bin/env python3
"""Trains each job in configs/ for a few steps at its model's real shape, and prints a line each.

Weights and rows are random, and every row is as long as the job allows. The exit status is 1 if a
job fails or its loss is not finite.
"""

import argparse
import json
import math
import random
import re
import subprocess
import sys
import tempfile
import wave
from pathlib import Path

from program import ROOT, Row, RunError, Shardtune, read_rows, spelled, write_rows

STEPS = 4
GIB = 2**30
# A job, its model's shape, and a tiny model of the family for a trial of this script.
SCENARIOS = [
    ("esm2-sequence", "esm2-8m", "esm"),
    ("esm2-token", "esm2-8m", "esm"),
    ("mistral-7b", "mistral-7b", "mistral"),
    ("mistral-7b-reviews", "mistral-7b", "mistral"),
    ("flan-t5-summaries", "flan-t5-large", "t5"),
    ("whisper-speech", "whisper-large", "whisper_30s"),
    ("opt-text", "opt-6.7b", "opt"),
    ("open-llama-3b", "open-llama-3b", "open_llama"),
    ("open-llama-3b", "gpt-neo-1.3b", "gpt_neo"),
    ("open-llama-3b", "gpt2-xl", "gpt2"),
    ("tinyllama-gptq", "tinyllama", "llama"),
    ("llama-70b", "llama-2-70b", "llama"),
]


def settings_of(job: Path) -> dict[str, str]:
    return dict(re.findall(r"(?m)^(\w+): (\S+)", job.read_text()))


def write_clip(path: Path) -> Path:
    with wave.open(str(path), "wb") as clip:
        clip.setparams((1, 2, 16000, 0, "NONE", ""))
        clip.writeframes(random.randbytes(2 * 16000 * 30))
    return path


def random_row(index: int, settings: dict[str, str], scratch: Path) -> Row:
    def tokens(key: str, default: int) -> list[int]:
        return random.choices(range(4, 29), k=int(settings.get(key, default)))

    task, ids = settings.get("task"), tokens("max_length", 2048)
    if task == "speech":
        clip = write_clip(scratch / f"{index}.wav")
        return {"audio": str(clip), "labels": tokens("max_target_length", 448)}
    if task == "seq2seq":
        return {"input_ids": ids, "labels": tokens("max_target_length", 512)}
    if task == "sequence_classification":
        return {"input_ids": ids, "label": index % 2}
    labels = [token % 3 for token in ids] if task == "token_classification" else ids
    return {"input_ids": ids, "labels": labels}


def model_options(job: str, shape: Path, scratch: Path) -> Row:
    if not job.endswith("gptq"):
        return {"model_name_or_path": shape, "random_init": True}
    packer, packing = ROOT / "scripts/quantize_model.py", "gptq-4-act-order"
    command = [sys.executable, packer, shape, scratch, "--random", "--formats", packing]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return {"model_name_or_path": scratch / packing}


def train(args: argparse.Namespace, job: str, shape: Path, scratch: Path) -> Row:
    path = ROOT / f"configs/{job}.yaml"
    settings = settings_of(path)
    batch = int(settings.get("per_device_train_batch_size", 4))
    rows = [random_row(index, settings, scratch) for index in range(2 * batch)]
    options = model_options(job, shape, scratch) | {
        "train_file": write_rows(scratch / "train.jsonl", rows),
        "global_batch_size": batch,
        "max_steps": STEPS,
        "logging_steps": 1,
        "device": args.device,
        "output_dir": scratch / "run",
    }
    if "validation_split" in settings:
        options["validation_split"] = 0.5
    elif "eval_strategy" in settings:
        options["validation_file"] = options["train_file"]
    if "dataset_text_field" in settings:
        options["dataset_text_field"] = "input_ids"
    if args.device == "cpu":
        options["dtype"] = "fp32"
    flags = [f"--{key}={spelled(value)}" for key, value in options.items()]
    Shardtune(args.program, args.time_limit).output("train", str(path), *flags)

    steps = [row for row in read_rows(scratch / "run/metrics.jsonl") if "loss" in row]
    losses = [step["loss"] for step in steps]
    if len(steps) != STEPS or not all(loss and math.isfinite(loss) for loss in losses):
        raise RunError(f"the losses were {json.dumps(losses)}")
    return steps[-1] | {"tokens_per_s": max(step["tokens_per_s"] for step in steps)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="jobs or shapes; default: all")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--tiny", action="store_true", help="use the tests' tiny models in place of real shapes")
    add("--program", default=str(ROOT / "build/shardtune"))
    add("--time-limit", type=float, default=600, help="seconds for each job")
    args = parser.parse_args()

    print("| job | shape | last loss | best step, tokens/s | peak GiB |\n|---|---|---|---|---|")
    passed = True
    for job, shape, tiny in SCENARIOS:
        if args.names and not {job, shape} & set(args.names):
            continue
        folder = ROOT / (
            f"tests/fixtures/models/{tiny}" if args.tiny else f"configs/shapes/{shape}"
        )
        try:
            with tempfile.TemporaryDirectory() as scratch:
                step = train(args, job, folder, Path(scratch))
            speed, peak = step["tokens_per_s"], step["peak_memory_bytes"] / GIB
            outcome = f"{step['loss']:.2f} | {speed:,.0f} | {peak:.1f}"
        except (RunError, subprocess.CalledProcessError) as error:
            outcome, passed = f"FAILED: {error}", False
        print(f"| `{job}` | {folder.name} | {outcome} |", flush=True)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
