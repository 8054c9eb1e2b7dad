#!/usr/bin/env python3
"""Times shardtune and its peers side by side, and rewrites the tables of docs/performance.md.

Runs are named WORKLOAD/STACK/VARIANT, and chosen by shell patterns such as 'tinyllama/*'.
"""

import argparse
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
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
    def __init__(self, stack: str, args: argparse.Namespace) -> None:
        self.time_limit = args.time_limit
        self.log = args.scratch / f"{stack}.log"
        folders = [args.packages / name for name in (stack, "common")] if args.packages else []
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


class Comparison:
    def __init__(self, args: argparse.Namespace, runs: list[Run], stack: ExitStack) -> None:
        """Peers import while the models are written, and all are idle before anything is timed."""
        self.args = args
        self.results = Results(args.results)
        self.shardtune = Shardtune(args.program, args.time_limit)
        self.version = self.shardtune.version()
        self.peers: dict[str, PeerProcess] = {}
        for name in {run.stack for run in runs} - {OURS}:
            self.peers[name] = PeerProcess(name, args)
            stack.callback(self.peers[name].stop)

        self.works = {run.workload: self.workload(run.workload) for run in runs}
        self.folders = {name: model_folder(args.scratch, work) for name, work in self.works.items()}
        self.examples = args.scratch / "instructions.jsonl"
        if "instructions" in self.works:
            self.tokenize(self.works["instructions"])
        for name, peer in self.peers.items():
            try:
                peer.reply()
            except RunError as error:
                print(f"{name} did not start: {error}", flush=True)

    def workload(self, name: str) -> Workload:
        work = workloads.WORKLOADS[name]
        return replace(work.shrunk(), device=self.args.tiny) if self.args.tiny else work

    def tokenize(self, work: Workload) -> None:
        folder = tokenizer_folder(self.args.scratch, work, self.args.tokenizer)
        rows = self.shardtune.tokenize(folder, self.args.instructions, work.length)
        needed = work.batch * (workloads.WARM_UP_STEPS + work.steps)
        write_rows(self.examples, [rows[index % len(rows)] for index in range(needed)])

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
        if work.on_instructions:
            options |= {"train_file": self.examples, "shuffle": False}
        if run.name == workloads.AT_PEER_PEAK:
            peak = self.results.newest().get(workloads.LEANEST_PEER, {}).get("peak_memory_bytes")
            if not peak:
                raise RunError(f"it needs the peak memory of {workloads.LEANEST_PEER}")
            options["memory_limit"] = f"{peak // 2**20}MiB"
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
        work = self.works[run.workload]
        job = {
            "workload": asdict(replace(work, quantized=False) if run.variant == "bf16" else work),
            "folder": str(self.folders[run.workload]),
            "examples": str(self.examples),
            "variant": run.variant,
            "keep_loaded": bool(same),
        }
        return self.peers[run.stack].ask(job)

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
    add("--instructions", type=Path, help="an Alpaca-style file, for instructions/*")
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
    if any(run.workload == "instructions" for run in runs) and not (
        args.instructions and args.tokenizer
    ):
        sys.exit("instructions/* needs --instructions and --tokenizer; or --skip 'instructions/*'")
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
