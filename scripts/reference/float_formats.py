"""Adds folders in block FP8 and MXFP4. Their codes are ours, and transformers says what they mean.

    PYTHONPATH=scripts python scripts/reference/float_formats.py

block_fp8 joins the folders of stored_formats.py. The mixtures of experts go to weights/experts,
each with expected.json: transformers' loss on train.jsonl, with the weights dequantized.
"""

import json
import shutil
from collections.abc import Callable
from typing import Any

import stored_formats
import torch
import transformers
from quantize_model import Settings, Tensors
from safetensors.torch import load_file, save_file

MODELS = stored_formats.FIXTURES.parent / "models"
BLOCK = (8, 16)
FP8: Settings = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": BLOCK}


def to_fp8(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    rows, cols = BLOCK
    scale = weight.float().unfold(-2, rows, rows).unfold(-2, cols, cols).abs().amax((-1, -2)) / 448
    spread = scale.repeat_interleave(rows, -2).repeat_interleave(cols, -1)
    codes = (weight / spread).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale_inv": scale}, codes.float() * spread


def fp8_tensors(name: str, tensor: torch.Tensor) -> Tensors:
    if not name.endswith(("w1.weight", "w2.weight", "w3.weight", "_proj.weight")):
        return {name: tensor}
    module = name.removesuffix("weight")
    return {module + suffix: value for suffix, value in to_fp8(tensor)[0].items()}


def mxfp4_tensors(name: str, tensor: torch.Tensor) -> Tensors:
    """Any bytes are valid codes."""
    if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        return {name: tensor}
    experts, inputs, outputs = tensor.shape
    blocks = (experts, outputs, inputs // 32)
    return {
        f"{name}_blocks": torch.randint(0, 256, (*blocks, 16), dtype=torch.uint8),
        f"{name}_scales": torch.randint(122, 125, blocks, dtype=torch.uint8),
    }


def write_mixture(
    model: str, name: str, settings: Settings, pack: Callable[[str, Any], Tensors], reader: Any
) -> None:
    folder = stored_formats.FIXTURES / "experts" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    tensors: Tensors = {}
    for key, tensor in load_file(MODELS / model / "model.safetensors").items():
        tensors |= pack(key, tensor)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((MODELS / model / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))

    loaded = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, quantization_config=reader, experts_implementation="eager"
    ).float()
    rows = [torch.tensor([row]) for row in stored_formats.ROWS]
    total = sum(loaded(row, labels=row).loss.item() * (row.numel() - 1) for row in rows)
    loss = total / sum(row.numel() - 1 for row in rows)
    (folder / "expected.json").write_text(json.dumps({"loss": loss}) + "\n")


def main() -> None:
    torch.manual_seed(0)
    shutil.rmtree(stored_formats.OUT / "block_fp8", ignore_errors=True)
    llama = stored_formats.tiny_llama()
    stored_formats.write_packed(llama, "block_fp8", FP8, lambda _, weight: to_fp8(weight))
    fp8 = transformers.FineGrainedFP8Config(dequantize=True, weight_block_size=BLOCK)
    write_mixture("mixtral", "fp8", FP8, fp8_tensors, fp8)
    mxfp4 = transformers.Mxfp4Config(dequantize=True)
    write_mixture("gpt_oss", "mxfp4", {"quant_method": "mxfp4"}, mxfp4_tensors, mxfp4)


if __name__ == "__main__":
    main()
