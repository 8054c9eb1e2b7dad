#!/usr/bin/env python3
"""Measures peak training memory of shardtune and of PEFT, for the table in docs/quantization.md.

Both train random weights of the shapes in configs/shapes, so nothing is downloaded or written.
"""

import argparse
import logging
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import page
import peft
import torch
import torch_side
import transformers
from program import ROOT, Row, Shardtune
from results import DEFAULT_PATH, Results
from workloads import LORA_ALPHA, LORA_RANK, MEMORY_CASES, OURS, MemoryCase

# The optimizer's state exists from the second step on.
PEFT_STEPS = 3
TINY_MODELS = {"CausalLM": "opt", "Seq2SeqLM": "flan_t5", "SpeechSeq2Seq": "whisper_30s"}


def measure_ours(case: MemoryCase, folder: Path, args: argparse.Namespace) -> Row:
    shardtune = Shardtune(args.program, args.time_limit)
    options = {
        "model_name_or_path": folder,
        "random_init": True,
        "device": args.device,
        "quantization": case.quantization,
        "lora_r": LORA_RANK,
        "lora_target_modules": case.targets,
        "gradient_checkpointing": True,
        "per_device_train_batch_size": case.batch,
        "max_length": case.length,
        "max_target_length": case.target_length,
        "max_steps": 1,
    }
    (record,) = shardtune.run("bench", options)
    return record | {"versions": {OURS: shardtune.version()}}


def random_weights(loader: Any, config: Any) -> dict[str, Any]:
    """On the host, as if read from files. The matrices are all views of one array."""
    with torch.device("meta"):
        shapes = {name: p.shape for name, p in loader.from_config(config).named_parameters()}
    noise = (0.02 * torch.randn(1_000_003)).to(torch.bfloat16)
    pool = noise.repeat(1 + max(shape.numel() for shape in shapes.values()) // len(noise))
    return {
        name: pool[: shape.numel()].view(shape)
        if len(shape) > 1
        else torch.full(shape, 0.0 if name.endswith("bias") else 1.0, dtype=pool.dtype)
        for name, shape in shapes.items()
    }


def random_batch(case: MemoryCase, config: Any, device: str) -> dict[str, Any]:
    def tokens(length: int) -> Any:
        return torch.randint(4, config.vocab_size, (case.batch, length), device=device)

    if case.kind == "CausalLM":
        return dict.fromkeys(["input_ids", "labels"], tokens(case.length))
    if case.kind == "Seq2SeqLM":
        return {"input_ids": tokens(case.length), "labels": tokens(case.target_length)}
    shape = (case.batch, config.num_mel_bins, 2 * config.max_source_positions)
    features = torch.randn(shape, dtype=torch_side.compute_dtype(device), device=device)
    return {"input_features": features, "labels": tokens(case.target_length)}


def measure_peft(case: MemoryCase, folder: Path, args: argparse.Namespace) -> Row:
    device = args.device
    torch_side.release_memory()
    config = transformers.AutoConfig.from_pretrained(folder, use_cache=False)
    loader = getattr(transformers, f"AutoModelFor{case.kind}")
    base = loader._model_mapping[type(config)].from_pretrained(
        None,
        config=config,
        state_dict=random_weights(loader, config),
        **torch_side.load_settings(case.quantization, device),
    )
    base.gradient_checkpointing_enable({"use_reentrant": False})
    lora = peft.LoraConfig(r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules=list(case.targets))
    model = peft.get_peft_model(base, lora, autocast_adapter_dtype=False).train()
    torch_side.check_quantized(model, case.quantization)
    optimizer = torch.optim.AdamW(torch_side.trainable(model), fused=True)
    torch_side.release_memory()
    for _ in range(PEFT_STEPS):
        loss = torch_side.train_step(model, optimizer, random_batch(case, config, device), device)
    on_gpu = device == "cuda"
    return {
        "device": torch_side.describe(device),
        "versions": torch_side.versions("transformers", "peft", "bitsandbytes"),
        "peak_memory_bytes": torch.cuda.max_memory_reserved() if on_gpu else 0,
        "peak_allocated_bytes": torch.cuda.max_memory_allocated() if on_gpu else 0,
        "loss": loss.item() if loss.isfinite() else None,
    }


# Ours all go first: shardtune measures the whole device, which must hold nothing that changes.
STACKS: dict[str, Callable[[MemoryCase, Path, argparse.Namespace], Row]] = {
    OURS: measure_ours,
    "peft": measure_peft,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=MEMORY_CASES, default=list(MEMORY_CASES))
    add("--stacks", nargs="+", choices=STACKS, default=list(STACKS))
    add("--program", default=str(ROOT / "build/shardtune"))
    add("--time-limit", type=float, default=300, help="seconds for each shardtune command")
    add("--results", type=Path, help="add to this file, not bench/results.json, and leave the docs")
    add("--tiny", choices=["cpu", "cuda"], help="try the script on tiny models; saves nothing")
    args = parser.parse_args()
    args.device = args.tiny or "cuda"
    return args


def main() -> None:
    args = parse_arguments()
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # int8 warns at every product
    transformers.logging.disable_progress_bar()
    results = Results(args.results or DEFAULT_PATH)
    failures = 0
    for stack, name in [(stack, name) for stack in STACKS for name in args.cases]:
        if stack not in args.stacks:
            continue
        case = MEMORY_CASES[name]
        folder = ROOT / "configs/shapes" / case.shape
        if args.tiny:
            case = replace(case, batch=1, length=16, target_length=8)
            folder = ROOT / "tests/fixtures/models" / TINY_MODELS[case.kind]
        try:
            record: Row = {"name": f"peak/{stack}/{name}"} | STACKS[stack](case, folder, args)
        except Exception:
            print(f"{stack} on {name} FAILED: {traceback.format_exc()}", flush=True)
            failures += 1
            continue
        peak = record["peak_memory_bytes"] / 1e9
        print(f"{record['name']}: {peak:.2f} GB, loss {record['loss']}", flush=True)
        if not args.tiny:
            results.add(record)
    if not args.results and not args.tiny:
        page.publish(results)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
