"""One peer, in a process of its own, since Liger and Unsloth patch transformers for good.

compare.py starts it with the stack's name and a descriptor for replies, then sends a job a line.
Each gets a JSON line back, and so does the end of the imports.
"""

import importlib
import json
import os
import statistics
import sys
import time
import traceback
from pathlib import Path
from typing import Any

if sys.argv[1] == "unsloth":
    import unsloth  # It sets PyTorch's allocator up, so it comes first.

import torch
import torch_side
from limits import limit_seconds
from program import Row, read_rows
from workloads import (
    ATTENTION,
    LEARNING_RATE,
    LIMITS,
    LORA_ALPHA,
    LORA_RANK,
    Workload,
)

COMMON = ["transformers", "peft", "bitsandbytes"]
PACKAGES = {
    LIMITS: [],
    "peft": COMMON,
    "compile": COMMON,
    "liger": [*COMMON, "liger_kernel"],
    "unsloth": ["unsloth", *COMMON],
}
EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
TASK_TYPES = {
    "CausalLM": "CAUSAL_LM",
    "TokenClassification": "TOKEN_CLS",
    "Seq2SeqLM": "SEQ_2_SEQ_LM",
}


def load_with_unsloth(work: Workload, folder: str, recompute: bool) -> Any:
    checkpointing = {"use_gradient_checkpointing": "unsloth" if recompute else False}
    base, _ = unsloth.FastLanguageModel.from_pretrained(
        folder,
        max_seq_length=work.length,
        load_in_4bit=work.quantized,
        fix_tokenizer=False,
        **checkpointing,
    )
    return unsloth.FastLanguageModel.get_peft_model(
        base, r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules=list(work.targets), **checkpointing
    )


def load_with_peft(work: Workload, folder: str, stack: str) -> Any:
    import peft
    from transformers.modeling_layers import GradientCheckpointingLayer

    quantization = "nf4" if work.quantized else "none"
    base = torch_side.load_base(folder, quantization, work.device, work.kind)
    if stack == "liger":
        from liger_kernel.transformers import _apply_liger_kernel_to_instance

        _apply_liger_kernel_to_instance(base)
    config = peft.LoraConfig(
        task_type=TASK_TYPES[work.kind],
        r=LORA_RANK,
        lora_alpha=LORA_ALPHA,
        target_modules=list(ATTENTION if work.has_experts else work.targets),
        target_parameters=EXPERTS if work.has_experts else None,
    )
    # PEFT is fastest if it leaves the adapters in the base's type.
    model = peft.get_peft_model(base, config, autocast_adapter_dtype=False)
    if stack == "compile":
        torch.compiler.reset()  # or the last model's shapes would make this one's dynamic
        for module in base.modules():
            if isinstance(module, GradientCheckpointingLayer):  # transformers' name for a block
                module.compile()
    return model


def batch_of(work: Workload, examples: list[Row], step: int, trainer: Any) -> tuple[Row, int]:
    """The inputs of a step, and how many of their tokens are real."""
    rows = examples[step * work.batch : (step + 1) * work.batch]
    if work.on_pairs:
        batch = {key: ids.to(work.device) for key, ids in trainer.data_collator(rows).items()}
        return batch, 2 * work.batch * work.length
    if rows:
        return torch_side.padded(rows, work.device), sum(len(row["input_ids"]) for row in rows)
    # The special tokens lie at the ends of the vocabulary.
    ids = torch.randint(4, work.config["vocab_size"] - 1, (work.batch, work.length)).to(work.device)
    if work.target_length:
        targets = ids[:, : work.target_length].contiguous()
        return {"input_ids": ids, "labels": targets}, ids.numel() + targets.numel()
    labels = ids % len(work.config["id2label"]) if work.is_encoder else ids
    return {"input_ids": ids, "labels": labels}, ids.numel()


def time_steps(
    model: Any, work: Workload, examples: list[Row], trainer: Any, warm_up_steps: int
) -> Row:
    model.train()
    optimizer = torch.optim.AdamW(torch_side.trainable(model), LEARNING_RATE, fused=True)
    torch_side.release_memory()
    timed = []
    for step in range(warm_up_steps + work.steps):
        batch, tokens = batch_of(work, examples, step, trainer)
        torch_side.wait_for(work.device)
        start = time.perf_counter()
        loss = torch_side.train_step(model, optimizer, batch, work.device, trainer)
        torch_side.wait_for(work.device)
        if step >= warm_up_steps:
            timed.append((tokens, time.perf_counter() - start))
    if not loss.isfinite():
        raise ArithmeticError("the loss is not finite")
    return {
        "tokens_per_s": statistics.median(tokens / seconds for tokens, seconds in timed),
        "mean_tokens_per_s": sum(t for t, _ in timed) / sum(seconds for _, seconds in timed),
        "peak_memory_bytes": torch.cuda.max_memory_reserved() if work.device == "cuda" else None,
        "loss": loss.item(),
        "trained_values": sum(each.numel() for each in torch_side.trainable(model)),
    }


class Peer:
    """Keeps a model loaded from one job to the next, for as long as it serves."""

    def __init__(self, stack: str) -> None:
        self.stack = stack
        self.model: Any = None
        self.trainer: Any = None
        self.loaded: object = None

    def unload(self) -> None:
        self.model = self.trainer = self.loaded = None
        torch_side.release_memory()

    def prepare(self, work: Workload, folder: str, recompute: bool) -> None:
        # Unsloth chooses its recompute as it loads.
        wanted = (folder, work.quantized, work.on_pairs, recompute and self.stack == "unsloth")
        if wanted != self.loaded:
            self.unload()
            if self.stack == "unsloth":
                self.model = load_with_unsloth(work, folder, recompute)
            else:
                self.model = load_with_peft(work, folder, self.stack)
            self.loaded = wanted
            torch_side.check_quantized(self.model, "nf4" if work.quantized else "none")
        if self.stack == "unsloth":
            return
        if recompute:
            self.model.gradient_checkpointing_enable({"use_reentrant": False})
        elif self.model.is_gradient_checkpointing:
            self.model.gradient_checkpointing_disable()
            self.model.disable_input_require_grads()

    def measure(self, job: Row) -> Row:
        work = Workload(**job["workload"])
        packages = PACKAGES[self.stack]
        if work.has_delta_rule and work.device == "cuda":
            # transformers would go on without it, ten times slower.
            importlib.import_module("fla.ops.gated_delta_rule")
            packages = [*packages, "fla-core"]
        if work.on_pairs:
            packages = [*packages, "trl"]
        record = {
            "device": torch_side.describe(work.device),
            "versions": torch_side.versions(*packages),
        }
        if self.stack == LIMITS:
            return record | {"profile": limit_seconds(work)}
        self.prepare(work, job["folder"], job["variant"] == "on")
        examples = read_rows(Path(job["examples"])) if job["examples"] else []
        if work.on_pairs and not self.trainer:
            import trl_side

            self.trainer = trl_side.dpo_trainer_to_time(
                self.model, job["folder"], examples, work.device
            )
        return record | time_steps(self.model, work, examples, self.trainer, job["warm_up_steps"])


def main() -> None:
    replies = os.fdopen(int(sys.argv[2]), "w")
    os.set_inheritable(replies.fileno(), False)
    peer = Peer(sys.argv[1])
    for package in PACKAGES[peer.stack]:
        importlib.import_module(package)
    print("{}", file=replies, flush=True)
    for line in sys.stdin:
        job = json.loads(line)
        try:
            reply = peer.measure(job)
        except Exception as error:
            traceback.print_exc()
            reply = {"error": f"{type(error).__name__}: {error}"}
            # Peers that load side by side may crowd each other out, and still fit alone.
            job["keep_loaded"] &= isinstance(error, torch.OutOfMemoryError)
        # The device is shared with whoever runs next.
        if not job["keep_loaded"]:
            peer.unload()
        torch_side.release_memory()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
