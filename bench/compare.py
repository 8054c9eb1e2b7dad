#!/usr/bin/env python3
"""Times shardtune and its peers side by side, and rewrites the tables of docs/performance.md.

Runs are named WORKLOAD/STACK/VARIANT, and chosen by shell patterns such as 'tinyllama/*'.
"""

import argparse
import json
import os
import random
import select
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from fnmatch import fnmatch
from pathlib import Path

import page
import workloads
from model_folder import model_folder, tokenizer_folder
from program import ROOT, Row, RunError, Shardtune, last_lines, write_rows
from results import DEFAULT_PATH, Results
from workloads import OURS, Run, Workload

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "UNSLOTH_DISABLE_STATISTICS": "1",
}


class PeerProcess:
    def __init__(self, name: str, stack: str, args: argparse.Namespace) -> None:
        self.time_limit = args.time_limit
        self.log = args.scratch / f"{name}.log"
        folders = [args.packages / one for one in (stack, "common")] if args.packages else []
        paths = [str(folder.resolve()) for folder in folders] + [os.environ.get("PYTHONPATH", "")]
        # The libraries print freely, so replies get a pipe of their own.
        ours, theirs = os.pipe()
        self.replies = os.fdopen(ours)
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, ROOT / "bench/peer.py", stack, str(theirs)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[theirs],
                text=True,
                cwd=args.scratch,
                env=os.environ | OFFLINE | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
                start_new_session=True,
            )
        os.close(theirs)

    def stop(self) -> None:
        if self.process.returncode is None:
            # The group holds torch.compile's workers too.
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def reply(self) -> Row:
        in_time = select.select([self.replies], [], [], self.time_limit)[0]
        line = self.replies.readline() if in_time else ""
        if not line:
            self.stop()
            cause = "the process ended" if in_time else f"no result in {self.time_limit:g} s"
            raise RunError(f"{cause}: {last_lines(self.log.read_text())}")
        reply: Row = json.loads(line)
        if "error" in reply:
            raise RunError(f"{reply['error']}\n{last_lines(self.log.read_text())}")
        return reply

    def ask(self, job: Row) -> Row:
        if self.process.returncode is not None:
            raise RunError(f"its process had already failed; see {self.log}")
        with suppress(BrokenPipeError):  # reply() reports it, with the log
            print(json.dumps(job), file=self.process.stdin, flush=True)
        return self.reply()


def prompted_rows(work: Workload, count: int) -> list[Row]:
    """Pairs with a prompt each, or rows that all begin with one. Only answers are trained."""
    generator = random.Random(0)

    def tokens(length: int = work.length - work.prompt_length) -> list[int]:
        return generator.choices(range(4, work.config["vocab_size"] - 1), k=length)

    if work.on_pairs:
        prompts = [tokens(work.prompt_length) for _ in range(count)]
        return [
            {"prompt_ids": p, "chosen_ids": tokens(), "rejected_ids": tokens()} for p in prompts
        ]
    prompt = tokens(work.prompt_length)
    answers = [tokens() for _ in range(count)]
    return [{"input_ids": prompt + one, "labels": [-100] * len(prompt) + one} for one in answers]


class Comparison:
    def __init__(self, args: argparse.Namespace, runs: list[Run], stack: ExitStack) -> None:
        """Peers import while the models are written, and all are idle before anything is timed."""
        self.args = args
        self.results = Results(args.results)
        self.shardtune = Shardtune(args.program, args.time_limit)
        self.version = self.shardtune.version()
        self.peers: dict[str, PeerProcess] = {}
        first_runs = {self.process_of(run): run for run in reversed(runs) if run.stack != OURS}
        for name, run in first_runs.items():
            self.peers[name] = PeerProcess(name, run.stack, args)
            stack.callback(self.peers[name].stop)

        self.works = {run.workload: self.workload(run.workload) for run in runs}
        self.folders = {name: model_folder(args.scratch, work) for name, work in self.works.items()}
        self.files = {name: self.write_examples(name) for name in self.works}
        with ThreadPoolExecutor() as threads:
            list(threads.map(self.get_ready, first_runs.values()))

    def process_of(self, run: Run) -> str:
        return f"{run.stack}-{run.workload}" if self.args.load_together else run.stack

    def get_ready(self, run: Run) -> None:
        """Waits for a peer's imports. Side by side, it then loads, and compiles in one step."""
        start = time.monotonic()
        try:
            self.peers[self.process_of(run)].reply()
            if self.args.load_together:
                self.ask_peer(run, keep_loaded=True, steps=1, warm_up_steps=0)
            outcome = "is ready"
        except RunError as error:
            outcome = f"is not ready: {error}"
        print(f"{run.name} ({time.monotonic() - start:.0f} s) {outcome}", flush=True)

    def workload(self, name: str) -> Workload:
        work = workloads.WORKLOADS[name]
        return replace(work.shrunk(), device=self.args.tiny) if self.args.tiny else work

    def write_examples(self, name: str) -> Path | None:
        """None where each trainer draws its own random tokens."""
        work = self.works[name]
        needed = work.batch * (workloads.WARM_UP_STEPS + work.steps)
        if work.on_instructions:
            folder = tokenizer_folder(self.args.scratch, work, self.args.tokenizer)
            rows = self.shardtune.tokenize(folder, self.args.instructions, work.length)
        elif work.prompt_length:
            rows = prompted_rows(work, needed)
        else:
            return None
        path = self.args.scratch / f"{name}.jsonl"
        return write_rows(path, [rows[index % len(rows)] for index in range(needed)])

    def measure_ours(self, run: Run) -> Row:
        work = self.works[run.workload]
        options: Row = {
            "model_name_or_path": self.folders[run.workload],
            "random_init": not work.has_weights,
            "device": work.device,
            "quantization": "nf4" if work.quantized else "none",
            "lora_r": workloads.LORA_RANK,
            "lora_alpha": workloads.LORA_ALPHA,
            "lora_target_modules": work.targets,
            "per_device_train_batch_size": work.batch,
            "max_length": work.length,
            "max_steps": work.steps,
        } | run.options
        if work.is_encoder:
            options |= {"task": "token_classification", "num_labels": len(work.config["id2label"])}
        if work.target_length:
            options["max_target_length"] = work.target_length
        if work.on_pairs:
            options["objective"] = "dpo"
        if file := self.files[run.workload]:
            options |= {"train_file": file, "shuffle": False}
        (record,) = self.shardtune.run("bench", options)
        if record["skipped_steps"] > 0:
            raise RunError(f"{record['skipped_steps']} steps had no finite gradient")
        return record | {
            "memory_limit": options.get("memory_limit"),
            "versions": {OURS: self.version},
        }

    def measure(self, run: Run, following: Run | None) -> Row:
        if run.stack == OURS:
            return self.measure_ours(run)
        same = following and (following.workload, following.stack) == (run.workload, run.stack)
        steps = self.works[run.workload].steps
        return self.ask_peer(run, bool(same), steps, workloads.WARM_UP_STEPS)

    def ask_peer(self, run: Run, keep_loaded: bool, steps: int, warm_up_steps: int) -> Row:
        work = replace(self.works[run.workload], steps=steps)
        file = self.files[run.workload]
        job = {
            "workload": asdict(replace(work, quantized=False) if run.variant == "bf16" else work),
            "folder": str(self.folders[run.workload]),
            "examples": file and str(file),
            "variant": run.variant,
            "keep_loaded": keep_loaded,
            "warm_up_steps": warm_up_steps,
        }
        return self.peers[self.process_of(run)].ask(job)

    def run_all(self, runs: list[Run]) -> int:
        """Returns the number of runs that failed."""
        failures = 0
        for run, following in zip(runs, [*runs[1:], None], strict=True):
            start = time.monotonic()
            try:
                record = {"name": run.name} | self.measure(run, following)
                self.results.add(record)
                outcome = page.summary(record)
            except RunError as error:
                failures += 1
                outcome = f"FAILED: {error}"
            print(f"{run.name} ({time.monotonic() - start:.0f} s): {outcome}", flush=True)
        return failures


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "runs",
        nargs="*",
        help="the runs to make, in this order (default: all but cpu/* and compute_80/*)",
    )
    add("--skip", nargs="+", default=[], metavar="RUN", help="runs to leave out")
    add("--list", action="store_true", help="print the chosen runs' names and stop")
    add("--program", default=str(ROOT / "build/shardtune"))
    add("--packages", type=Path, help="a folder whose STACK/ and common/ go on a peer's PYTHONPATH")
    add(
        "--load-together",
        action="store_true",
        help="load and compile all peers at once, before any is timed; they must fit side by side",
    )
    add("--instructions", type=Path, help="an Alpaca-style file, for the runs on real rows")
    add("--tokenizer", type=Path, help="a tokenizer's folder, of up to 32,000 tokens, to read it")
    add("--time-limit", type=float, default=300, help="seconds for each run (default: 300)")
    add(
        "--scratch",
        type=Path,
        default=Path(tempfile.gettempdir(), "shardtune-bench"),
        help="where models (53 GB) and the peers' logs are kept",
    )
    add("--results", type=Path, help="add to this file, not bench/results.json, and leave the page")
    add("--tiny", choices=["cpu", "cuda"], help="try the script on tiny models, on this device")
    return parser.parse_args()


def chosen_runs(args: argparse.Namespace) -> list[Run]:
    chosen: dict[str, Run] = {}
    for pattern in args.runs or ["*"]:
        matches = {run.name: run for run in workloads.RUNS if fnmatch(run.name, pattern)}
        if not matches:
            sys.exit(f"no run is named {pattern}; --list shows them")
        chosen |= matches
    skipped = args.skip + ([] if args.runs or args.list else ["cpu/*", "compute_80/*"])
    return [run for name, run in chosen.items() if not any(fnmatch(name, p) for p in skipped)]


def main() -> None:
    args = parse_arguments()
    runs = chosen_runs(args)
    if args.list or not runs:
        print("\n".join(run.name for run in runs))
        return
    real = [run.workload for run in runs if workloads.WORKLOADS[run.workload].on_instructions]
    if real and not (args.instructions and args.tokenizer):
        sys.exit(f"{real[0]}/* needs --instructions and --tokenizer; or --skip '{real[0]}/*'")
    publishes = not args.results and not args.tiny
    args.scratch = args.scratch.resolve()
    args.scratch.mkdir(parents=True, exist_ok=True)
    args.results = args.results or (DEFAULT_PATH if publishes else args.scratch / "tiny.json")
    # As an exception, it stops the peers on its way out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    with ExitStack() as stack:
        comparison = Comparison(args, runs, stack)
        failures = comparison.run_all(runs)
    if publishes:
        page.publish(comparison.results)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
