#!/usr/bin/env python3
"""Measures GRPO and decoding, and rewrites their tables and plot under docs/.

Runs are named as their records are, and chosen by shell patterns such as 'decode/*'.

  grpo-example/*  trains examples/grpo, for its curve and its held-out reward
  grpo/*          times a step on the mistral-7b shape
  decode/*        times decoding on that shape
"""

import argparse
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import page
from grpo_workloads import DECODE, EXAMPLE, STEP, Sampling, curve_of
from model_folder import write_config
from program import ROOT, Row, Shardtune, read_rows
from results import DEFAULT_PATH, Results
from workloads import LORA_ALPHA, LORA_RANK, OURS, WORKLOADS, Workload

Measure = Callable[[argparse.Namespace, Path], Row]


def shape(args: argparse.Namespace) -> Workload:
    work = replace(WORKLOADS["mistral-7b"], device=args.device)
    return work.shrunk() if args.tiny else work


def sized(sampling: Sampling, args: argparse.Namespace) -> Sampling:
    return replace(sampling, prompt_length=8, new_tokens=4) if args.tiny else sampling


def example_options(args: argparse.Namespace) -> Row:
    """What overrides the example's file, on both sides."""
    options: Row = {"model_name_or_path": args.model} if args.model else {}
    return options | ({"max_steps": 2, "max_completion_length": 4} if args.tiny else {})


def our_example(args: argparse.Namespace, scratch: Path) -> Row:
    shardtune = Shardtune(args.program, args.time_limit)
    options = example_options(args) | {"output_dir": scratch, "device": args.device}
    flags = [f"--{key}={value}" for key, value in options.items()]
    start = time.perf_counter()
    shardtune.output("train", str(EXAMPLE / "config.yaml"), "--shuffle=false", *flags)
    seconds = time.perf_counter() - start
    # A run's files do not name its device.
    probe = our_bench(args, scratch, shape(args).shrunk(), {"max_length": 8})
    setting = {key: probe[key] for key in ("device", "versions")}
    return curve_of(read_rows(scratch / "metrics.jsonl")) | {"seconds": seconds} | setting


def our_bench(args: argparse.Namespace, scratch: Path, work: Workload, options: Row) -> Row:
    shardtune = Shardtune(args.program, args.time_limit)
    write_config(scratch / "model", work)
    usual = {
        "model_name_or_path": scratch / "model",
        "random_init": True,
        "device": args.device,
        "lora_r": LORA_RANK,
        "lora_alpha": LORA_ALPHA,
        "lora_dropout": 0,
        "max_steps": args.steps,
    }
    return shardtune.run("bench", usual | options)[0] | {"versions": {OURS: shardtune.version()}}


def our_step(args: argparse.Namespace, scratch: Path) -> Row:
    step = sized(STEP, args)
    options = {
        "objective": "grpo",
        "prompt_length": step.prompt_length,
        "max_length": step.prompt_length,
        "max_completion_length": step.new_tokens,
        "num_generations": step.group,
        "per_device_train_batch_size": step.batch,
    }
    return our_bench(args, scratch, shape(args), options)


def our_decoding(variant: str, args: argparse.Namespace, scratch: Path) -> Row:
    sampling = sized(DECODE[variant], args)
    options = {
        "decode": True,
        "prompt_length": sampling.prompt_length,
        "max_length": sampling.prompt_length + sampling.new_tokens,
        "per_device_eval_batch_size": sampling.batch,
        "temperature": 1,
        "top_p": 0.9,
    }
    limit = {"memory_limit": sampling.memory_limit} if sampling.memory_limit else {}
    return our_bench(args, scratch, shape(args), options | limit)


def trls_example(args: argparse.Namespace, scratch: Path) -> Row:
    import trl_grpo  # slow to load, and our side does without it

    return trl_grpo.train_example(example_options(args), args.device, scratch)


def trls_step(variant: str, args: argparse.Namespace, scratch: Path) -> Row:
    import trl_grpo

    return trl_grpo.time_step(variant, shape(args), sized(STEP, args), args.steps, scratch)


RUNS: dict[str, Measure] = {
    f"grpo-example/{OURS}": our_example,
    "grpo-example/trl": trls_example,
    f"grpo/{OURS}/nf4": our_step,
    **{f"grpo/trl/{name}": partial(trls_step, name) for name in ("generate", "continuous")},
    **{f"decode/{OURS}/{name}": partial(our_decoding, name) for name in DECODE},
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], metavar="PATTERN", help=", ".join(RUNS))
    add("--model", help="a folder that holds the example's model")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--tiny", action="store_true", help="a moment's work, for trying the script")
    add("--steps", type=int, default=3, help="how many are timed, after the warm-up")
    add("--program", default=str(ROOT / "build/shardtune"))
    add("--time-limit", type=float, default=600, help="seconds for each shardtune command")
    add("--results", type=Path, help="add to this file, not bench/results.json, and leave the page")
    args = parser.parse_args()
    if args.tiny and not args.results:
        parser.error("--tiny measures nothing of worth; give --results another file")
    if Path.cwd() != ROOT:
        parser.error("run it from the top of the checkout, where the example's paths start")
    for pattern in args.patterns:
        if not any(fnmatch(name, pattern) for name in RUNS):
            parser.error(f"{pattern} matches no run")
    return args


def main() -> int:
    args = parse_arguments()
    results = Results(args.results or DEFAULT_PATH)
    status = 0
    for name, measure in RUNS.items():
        if not any(fnmatch(name, pattern) for pattern in args.patterns):
            continue
        try:
            with tempfile.TemporaryDirectory() as scratch:
                record = {"name": name} | measure(args, Path(scratch))
        except Exception:  # The others go on.
            print(f"{name} has failed: {traceback.format_exc()}", flush=True)
            status = 1
            continue
        results.add(record)
        shown = ("before", "after", "seconds", "step_s", "sampling_s", "decoded_tokens_per_s")
        print(name, {key: record[key] for key in shown if key in record}, flush=True)
    if not args.results:
        page.publish(results)
    return status


if __name__ == "__main__":
    sys.exit(main())
