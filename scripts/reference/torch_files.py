"""Writes tests/fixtures/weights/torch: one state dict in each form that torch.save can give it,
beside its safetensors twin; and peft_targets.json, PEFT's answers to which modules it adapts."""

import dataclasses
import fractions
import io
import json
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import peft
import torch
from peft.tuners.tuners_utils import check_target_module_exists
from peft.utils.other import get_pattern_key
from safetensors.torch import save_file

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures/weights"
MODULES = [
    "lm_head",
    "model.layers.0.self_attn.q_proj",
    "model.layers.1.self_attn.q_proj",
    "model.layers.1.self_attn.xq_proj",
    "model.layers.1.mlp.up_proj",
    "model.layers.10.mlp.up_proj",
    "encoder.block.0.layer.1.DenseReluDense.wi",
    "encoder.block.1.layer.0.DenseReluDense.wi",
]
SELECTIONS: list[dict[str, Any]] = [
    {"target_modules": ["q_proj", "lm_head", "proj"]},
    {"target_modules": r".*\.(q|up)_proj"},
    {"target_modules": "q_proj"},
    {"target_modules": ["q_proj", "up_proj"], "exclude_modules": ["1.self_attn.q_proj"]},
    {"target_modules": ["q_proj", "up_proj"], "exclude_modules": r".*\.1\..*"},
    {"target_modules": ["q_proj", "up_proj", "wi", "lm_head"], "layers_to_transform": 1},
    {"target_modules": ["wi", "q_proj"], "layers_to_transform": [1], "layers_pattern": "layer"},
    {"target_modules": ["q_proj", "up_proj"], "modules_to_save": ["mlp"]},
    {
        "target_modules": ["q_proj", "up_proj", "xq_proj"],
        "rank_pattern": {"1.self_attn.q_proj": 2, "q_proj": 4},
        "alpha_pattern": {r"^model\.layers\.10.*": 3},
    },
]


def state_dict() -> dict[str, torch.Tensor]:
    state = torch.nn.Linear(3, 2).state_dict()  # An OrderedDict with _metadata.
    shared = torch.randn(4, 6)
    state |= {
        "shared": shared,
        "tied": shared,
        "transposed": shared.T,
        "window": shared[1:3, 1::2],
        "expanded": torch.arange(5).expand(2, 5),
        "parameter": torch.nn.Parameter(torch.randn(3)),
        "scalar": torch.tensor(1.5),
        "empty": torch.zeros(0, 3),
    }
    for name in "bfloat16 float16 float64 int32 int16 int8 uint8 bool".split():  # noqa: SIM905
        state[name] = (torch.rand(2, 3) * 100).to(getattr(torch, name))
    return state


def write_torch_files(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    state = state_dict()
    copies = {name: tensor.detach().contiguous().clone() for name, tensor in state.items()}
    save_file(copies, folder / "expected.safetensors")
    torch.save(state, folder / "zip.bin")
    torch.save(state, folder / "protocol4.bin", pickle_protocol=4)
    torch.save(state, folder / "legacy.bin", _use_new_zipfile_serialization=False)
    torch.save(
        {"weight": state["weight"], "ratio": fractions.Fraction(1, 3)}, folder / "object.bin"
    )
    values = torch.arange(1, 7).half()
    factors = {"A": values.reshape(2, 3), "B": values.reshape(3, 2)}
    adapter = {f"base_model.model.m.q.lora_{name}.weight": t for name, t in factors.items()}
    torch.save(adapter, folder / "adapter_model.bin")
    # With the limit at zero, every size and offset takes the form that it has beyond 4 GiB.
    with (
        mock.patch("zipfile.ZIP64_LIMIT", 0),
        zipfile.ZipFile(io.BytesIO((folder / "zip.bin").read_bytes())) as narrow,
        zipfile.ZipFile(folder / "zip64.bin", "w") as wide,
    ):
        for name in narrow.namelist():
            wide.writestr(zipfile.ZipInfo(name), narrow.read(name))


def peft_answers(selection: dict[str, Any]) -> dict[str, Any]:
    config = peft.LoraConfig(**selection)
    adapted = [module for module in MODULES if check_target_module_exists(config, module)]
    ranks, alphas = config.rank_pattern, config.alpha_pattern
    return {
        "config": json.dumps(dataclasses.asdict(config), default=sorted),
        "adapted": adapted,
        "ranks": [ranks.get(get_pattern_key(ranks, m), config.r) for m in adapted],
        "alphas": [alphas.get(get_pattern_key(alphas, m), config.lora_alpha) for m in adapted],
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    write_torch_files(FIXTURES / "torch")
    answers = {"modules": MODULES, "cases": [peft_answers(each) for each in SELECTIONS]}
    (FIXTURES / "peft_targets.json").write_text(json.dumps(answers, indent=1) + "\n")
