#!/usr/bin/env python3
"""Writes tests/fixtures/preferences: two steps of TRL's preference trainers on the tiny Llama.

The steps are plain SGD on all the rows, so how far each tensor moves is a sum of its gradients.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "bench"))
import trl_side  # noqa: E402

MODEL = ROOT / "tests/fixtures/models/llama"
FOLDER = ROOT / "tests/fixtures/preferences"
Row = dict[str, Any]

PAIRS = [
    ("The capital of France is", " Paris.", " the sun, and the dog sleeps."),
    ("This film is", " good.", " bad."),
    ("What is the fox? Answer the question, then stop.", " The quick brown one", " lazy"),
    ("The user asks", " and the assistant answers.</s>", " and the dog jumps over the film."),
    ("The o", "ther one is neither good nor bad, and the fox sleeps in the sun.", "ver"),
]
VERDICTS = [True, False, False, True, True]


def turn(role: str, text: str) -> list[Row]:
    return [{"role": role, "content": text.strip().removesuffix("</s>")}]


TEXT = [{"prompt": p, "chosen": c, "rejected": r} for p, c, r in PAIRS]
CHAT = [
    {"prompt": turn("user", p), "chosen": turn("assistant", c), "rejected": turn("assistant", r)}
    for p, c, r in PAIRS
]


def implicit(rows: list[Row]) -> list[Row]:
    return [{side: row["prompt"] + row[side] for side in ("chosen", "rejected")} for row in rows]


def unpaired(rows: list[Row]) -> list[Row]:
    return [
        {"prompt": row["prompt"], "completion": row["chosen"], "label": verdict}
        for row, verdict in zip(rows, VERDICTS, strict=True)
    ]


# Adapters with a random B, so that each differs from the base.
ADAPTERS: dict[str, tuple[str, Row]] = {
    "start": ("dpo", {"r": 2}),
    "other": ("dpo", {"r": 3, "target_modules": ["q_proj", "down_proj"]}),
    "head": ("dpo", {"r": 2, "target_modules": ["v_proj"], "modules_to_save": ["lm_head"]}),
    "scorer": ("reward", {"r": 2}),
}


@dataclass(frozen=True)
class Case:
    objective: str
    rows: list[Row]
    options: Row = field(default_factory=dict)
    start: str = "start"
    reference: str | None = None  # "none", or an adapter; by default the start


CASES = {
    "dpo": Case("dpo", TEXT, reference="none"),
    "dpo_from_start": Case("dpo", CHAT, {"beta": 0.3}),
    "dpo_other_reference": Case("dpo", implicit(TEXT), reference="other"),
    "dpo_hinge": Case("dpo", implicit(CHAT), {"loss_type": "hinge", "beta": 0.5}, reference="none"),
    "dpo_ipo": Case("dpo", TEXT, {"loss_type": "ipo", "beta": 2}, reference="none"),
    "dpo_robust": Case(
        "dpo", TEXT, {"loss_type": "robust", "label_smoothing": 0.2}, reference="none"
    ),
    "dpo_sft_cut": Case("dpo", TEXT, {"sft_weight": 0.5, "max_length": 36}, reference="none"),
    "dpo_trained_head": Case("dpo", TEXT, start="head"),
    "orpo": Case("orpo", TEXT[:3], {"beta": 0.4}),
    "simpo": Case("simpo", TEXT[:3], {"beta": 2.5, "simpo_gamma": 1.375, "label_smoothing": 0.1}),
    "kto": Case("kto", unpaired(TEXT), {"undesirable_weight": 1.5}, reference="other"),
    "kto_cut": Case("kto", unpaired(TEXT), {"max_length": 36}, "other", reference="start"),
    "kto_from_start": Case("kto", unpaired(CHAT), {"desirable_weight": 0.7}),
    "reward": Case("reward", TEXT, start="scorer"),
    "reward_margins": Case(
        "reward",
        [row | {"margin": index / 4} for index, row in enumerate(implicit(CHAT))],
        {"center_rewards_coefficient": 0.1},
        "scorer",
    ),
}
STEPS = {"max_steps": 2, "learning_rate": 0.02, "optim": "sgd", "max_grad_norm": 0}
STEPS |= {"lr_scheduler_type": "constant", "logging_steps": 1}


def load_base(objective: str) -> Any:
    return trl_side.load_base(MODEL, objective, torch.float32)


def write_adapter(name: str) -> None:
    objective, settings = ADAPTERS[name]
    model = trl_side.new_adapter(load_base(objective), objective, lora_alpha=4, **settings)
    for key, parameter in model.named_parameters():
        if "lora_B" in key:
            torch.nn.init.normal_(parameter, std=0.05)
    model.peft_config["default"].base_model_name_or_path = "models/llama"
    model.save_pretrained(FOLDER / name, save_embedding_layers=False)
    (FOLDER / name / "README.md").unlink()


def reference_of(case: Case) -> Row:
    if case.reference is None:
        return {}
    base = load_base(case.objective)
    if case.reference == "none":
        return {"ref_model": base}
    adapted = peft.PeftModel.from_pretrained(base, FOLDER / case.reference)
    return {"ref_model": adapted.merge_and_unload()}


def write_case(name: str, case: Case, scratch: str) -> None:
    base = load_base(case.objective)
    model = peft.PeftModel.from_pretrained(base, FOLDER / case.start, is_trainable=True)
    options = case.options | STEPS | {"per_device_train_batch_size": len(case.rows)}
    trainer = trl_side.make_trainer(
        case.objective,
        model,
        transformers.AutoTokenizer.from_pretrained(MODEL),
        {"train": case.rows},
        options | {"output_dir": scratch, "use_cpu": True, "bf16": False},
        **reference_of(case),
    )
    trainer.train()

    ours = options | {"objective": case.objective, "adapter_name_or_path": case.start}
    if case.reference is not None:
        ours["ref_adapter"] = case.reference
    folder = FOLDER / "cases" / name
    folder.mkdir(parents=True)
    rows = trl_side.rows_in_order(trainer, case.rows)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    record = {"options": ours, "steps": trainer.state.log_history[:-1]}
    (folder / "case.json").write_text(json.dumps(record) + "\n")
    end = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    tensors = {key.removeprefix("base_model.model."): value for key, value in end.items()}
    safetensors.torch.save_file(tensors, folder / "end.safetensors")


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    torch.manual_seed(0)
    for name in ADAPTERS:
        write_adapter(name)
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in CASES.items():
            write_case(name, case, scratch)


if __name__ == "__main__":
    main()
