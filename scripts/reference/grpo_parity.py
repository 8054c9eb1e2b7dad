#!/usr/bin/env python3
"""Writes tests/fixtures/grpo/cases: a few steps of TRL's GRPOTrainer on the tiny Llama.

Usage: grpo_parity.py PROGRAM

TRL is handed the completions that PROGRAM draws, and nothing else of its run. The steps are plain
SGD, so how far each tensor moves is a sum of its gradients.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import datasets
import peft
import safetensors.torch
import torch
import transformers
import trl

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "tests/fixtures/grpo"
sys.path += [str(ROOT / "bench"), str(FOLDER)]
import reward  # noqa: E402
from program import Row, Shardtune, read_rows, write_rows  # noqa: E402

MODEL = ROOT / "tests/fixtures/models/llama"
START = ROOT / "tests/fixtures/preferences/start"
# So many that a random model ends about half of its completions. TRL takes the pad token for one.
END_IDS = [0, 2, *range(200, 230)]

PROMPTS = ["The capital of France is", "This film is", "What is the fox? Answer.", "The o"]
KINDS = ["plain", "flat", "plain", "void"]
TEXT = [{"prompt": prompt, "kind": kind} for prompt, kind in zip(PROMPTS, KINDS, strict=True)]
CHAT = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in TEXT]

USUAL = {"max_steps": 2, "learning_rate": 0.05, "optim": "sgd", "max_grad_norm": 0}
USUAL |= {"lr_scheduler_type": "constant", "logging_steps": 1, "max_completion_length": 7}
USUAL |= {"num_generations": 4, "per_device_train_batch_size": 4 * len(TEXT)}
TWICE = {"num_iterations": 2, "max_steps": 4, "epsilon": 0.02, "epsilon_high": 0.03}
# It differs from the start, so the first step has a KL too.
BARE = {"ref_adapter": "none"}
CASES: dict[str, tuple[list[Row], Row]] = {
    "dapo": (TEXT, {}),
    "grpo_with_kl": (CHAT, BARE | {"loss_type": "grpo", "beta": 0.3, "reward_weights": [0.5, -2]}),
    "dr_grpo_unscaled": (TEXT, {"loss_type": "dr_grpo", "scale_rewards": "none"}),
    "masked_and_cool": (
        TEXT,
        {"mask_truncated_completions": True, "temperature": 0.7, "scale_rewards": "batch"},
    ),
    "clipped": (TEXT, TWICE),
    "clipped_with_kl_and_warm": (CHAT, TWICE | {"beta": 0.5, "temperature": 1.3}),
    "clipped_by_sequence": (
        TEXT,
        TWICE
        | BARE
        | {"importance_sampling_level": "sequence", "loss_type": "grpo", "beta": 0.1}
        | {"mask_truncated_completions": True},
    ),
}


def our_options(options: Row) -> Row:
    """Paths are those of the test's folder."""
    return options | {"objective": "grpo", "adapter_name_or_path": "start"}


def draw(program: Shardtune, rows: list[Row], options: Row, scratch: Path) -> list[list[int]]:
    model = shutil.copytree(MODEL, scratch / "model")
    shutil.copy(FOLDER / "generation_config.json", model)
    paths = {"model_name_or_path": model, "adapter_name_or_path": START}
    paths |= {"train_file": write_rows(scratch / "rows.jsonl", rows), "output_dir": scratch / "run"}
    more: Row = {"reward_command": [sys.executable, str(FOLDER / "reward.py")], "device": "cpu"}
    more |= {"quantization": "none", "shuffle": False}
    config = scratch / "run.yaml"
    config.write_text(json.dumps(our_options(options) | more | paths, default=str))
    program.output("train", str(config))
    return [row["completion_ids"] for row in read_rows(scratch / "run/completions.jsonl")]


class Replaying(trl.GRPOTrainer):  # type: ignore[misc]
    completions: list[list[int]]

    def _generate_single_turn(self, prompt_ids: list[Any], *_: Any) -> tuple[Any, None, None]:
        first = self.state.global_step * len(prompt_ids)
        return self.completions[first : first + len(prompt_ids)], None, None


def write_case(program: Shardtune, name: str, scratch: Path) -> None:
    rows, own = CASES[name]
    options = USUAL | own
    base = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    base.generation_config.eos_token_id = END_IDS
    model = peft.PeftModel.from_pretrained(base, START, is_trainable=True)
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False}
    theirs = {key: value for key, value in options.items() if key not in BARE}
    trainer = Replaying(
        model=model,
        reward_funcs=[reward.letters, reward.first_id],
        args=trl.GRPOConfig(str(scratch), shuffle_dataset=False, **quiet, **plain, **theirs),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=transformers.AutoTokenizer.from_pretrained(MODEL),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.completions = draw(program, rows, options, scratch)
    for key, parameter in model.named_parameters():
        if "lora_B.ref." in key and options.get("ref_adapter") == "none":
            torch.nn.init.zeros_(parameter)
    trainer.train()

    folder = FOLDER / "cases" / name
    folder.mkdir(parents=True)
    write_rows(folder / "rows.jsonl", rows)
    record = {"options": our_options(options), "steps": trainer.state.log_history[:-1]}
    (folder / "case.json").write_text(json.dumps(record | {"drawn": trainer.completions}) + "\n")
    end = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    tensors = {key.removeprefix("base_model.model."): value for key, value in end.items()}
    safetensors.torch.save_file(tensors, folder / "end.safetensors")


def main() -> None:
    program = Shardtune(sys.argv[1], time_limit=120)
    shutil.rmtree(FOLDER / "cases", ignore_errors=True)
    (FOLDER / "generation_config.json").write_text(json.dumps({"eos_token_id": END_IDS}) + "\n")
    for name in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            write_case(program, name, Path(scratch))


if __name__ == "__main__":
    main()
