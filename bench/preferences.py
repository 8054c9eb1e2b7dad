#!/usr/bin/env python3
"""Trains each preference objective with shardtune and with TRL, and compares held-out metrics.

Both start from one adapter, and see the same pairs in the same order. Each evaluates itself, and
shardtune evaluates TRL's adapter too.
"""

import argparse
import math
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import page
import torch
import torch_side
import transformers
import trl_side
from program import ROOT, Row, Shardtune, read_rows, write_rows
from results import DEFAULT_PATH, Results
from workloads import LORA_ALPHA, LORA_RANK, OURS

OPTIONS: dict[str, Row] = {
    "dpo": {},
    "orpo": {},
    "simpo": {"beta": 2.5, "simpo_gamma": 1.375},
    "kto": {},
    "reward": {},
}
KEPT = {
    "loss": "eval_loss",
    "accuracy": "eval_rewards/accuracies",
    "margin": "eval_rewards/margins",
}


def held_out(metrics: Row) -> Row:
    """A reward model's metrics have the short names."""
    return {name: metrics.get(key, metrics.get(f"eval_{name}")) for name, key in KEPT.items()}


def unpaired(rows: list[Row]) -> list[Row]:
    return [
        {"prompt": row["prompt"], "completion": row[side], "label": side == "chosen"}
        for row in rows
        for side in ("chosen", "rejected")
    ]


def compare(objective: str, args: argparse.Namespace, scratch: Path) -> Row:
    rows = {"train": read_rows(args.train_file), "eval": read_rows(args.validation_file)}
    batch = args.batch
    if objective == "kto":
        batch *= 2
        rows = {name: unpaired(each) for name, each in rows.items()}
    options = OPTIONS[objective] | {
        "per_device_train_batch_size": batch,
        "per_device_eval_batch_size": batch,
        "learning_rate": args.learning_rate,
        "num_train_epochs": 1,
        "max_length": 1024,
    }

    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # It compiles a plan for every length.
    base = trl_side.load_base(args.model, objective, torch_side.compute_dtype(args.device))
    model = trl_side.new_adapter(base, objective, r=LORA_RANK, lora_alpha=LORA_ALPHA)
    for parameter in torch_side.trainable(model):
        parameter.data = parameter.data.float()
    model.save_pretrained(scratch / "start")
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    if tokenizer.bos_token_id not in tokenizer("a").input_ids:
        tokenizer.bos_token = None  # or TRL's ORPO and SimPO put it in front all the same
    on_gpu = args.device == "cuda"
    settings = {"output_dir": str(scratch / "trl"), "use_cpu": not on_gpu, "bf16": on_gpu}
    trainer = trl_side.make_trainer(objective, model, tokenizer, rows, options | settings)
    trainer.train()
    theirs = held_out(trainer.evaluate())
    model.save_pretrained(scratch / "trl", selected_adapters=["default"])

    shardtune = Shardtune(args.program, args.time_limit)
    options |= {
        "objective": objective,
        "model_name_or_path": args.model,
        "quantization": "none",
        "device": args.device,
        "validation_file": write_rows(scratch / "validation.jsonl", rows["eval"]),
    }
    run = {
        "train_file": write_rows(
            scratch / "train.jsonl", trl_side.rows_in_order(trainer, rows["train"])
        ),
        "adapter_name_or_path": scratch / "start",
        "shuffle": False,
        "eval_on_start": True,
        "output_dir": scratch / OURS,
    }
    shardtune.run("train", options | run)
    evaluations = [row for row in read_rows(scratch / OURS / "metrics.jsonl") if "eval_loss" in row]
    crossed = shardtune.run("eval", options | {"adapter_name_or_path": scratch / "trl"})[0]
    return {
        "name": f"preferences/{objective}",
        "device": torch_side.describe(args.device),
        "versions": {OURS: shardtune.version()}
        | torch_side.versions("transformers", "peft", "trl"),
        "model": Path(args.model).name,
        "examples": [len(read_rows(file)) for file in (args.train_file, args.validation_file)],
        "steps": math.ceil(len(rows["train"]) / batch),
        "learning_rate": args.learning_rate,
        "before": held_out(evaluations[0]),
        "ours": held_out(evaluations[-1]),
        "reference": theirs,
        "crossed": held_out(crossed),
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="a causal language model: a folder or a hub name")
    add("train_file", type=Path, help="JSON lines of prompt, chosen and rejected")
    add("validation_file", type=Path)
    add("--objectives", nargs="+", choices=OPTIONS, default=list(OPTIONS))
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--batch", type=int, default=20, help="pairs in a step")
    add("--learning-rate", type=float, default=1e-4)
    add("--program", default=str(ROOT / "build/shardtune"))
    add("--time-limit", type=float, default=3600, help="seconds for each shardtune command")
    add("--results", type=Path, help="add to this file, not bench/results.json, and leave the page")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    results = Results(args.results or DEFAULT_PATH)
    # Nothing is timed, so the objectives run side by side.
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as top, ProcessPoolExecutor(mp_context=context) as pool:
        jobs = [pool.submit(compare, name, args, Path(top, name)) for name in args.objectives]
        for job in as_completed(jobs):
            results.add(job.result())
            print(page.preference_table([job.result()]), flush=True)
    if not args.results:
        page.publish(results)


if __name__ == "__main__":
    main()
