#!/usr/bin/env python3
"""Writes a causal language model in each stored format that shardtune reads, for benchmarks.

    scripts/quantize_model.py HuggingFaceTB/SmolLM2-135M-Instruct models/
    scripts/quantize_model.py configs/shapes/tinyllama models/ --random --formats awq marlin

Weights are rounded to the nearest code, with none of GPTQ's or AWQ's calibration: the folders have
the real layouts, but less than those methods' quality. Needs torch, transformers, safetensors and,
for its own formats, bitsandbytes.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

Tensors = dict[str, torch.Tensor]
Settings = dict[str, Any]


@dataclass
class Rounded:
    """weight[k, n] is about scales[g, n] * (codes[k, n] - zeros[g, n]), with g = groups[k]."""

    codes: torch.Tensor
    zeros: torch.Tensor
    scales: torch.Tensor
    groups: torch.Tensor


def round_to_nearest(
    weight: torch.Tensor, bits: int, group: int, symmetric: bool = False, shuffled: bool = False
) -> Rounded:
    """`weight` is [outputs, inputs]. No zero point is 0, which GPTQ's first version cannot hold."""
    inputs = weight.shape[1]
    order = (torch.randperm(inputs) if shuffled else torch.arange(inputs)).to(weight.device)
    values = weight.float().T
    grouped = values[order].reshape(-1, group, values.shape[1])
    low, high = grouped.amin(1).clamp(max=0), grouped.amax(1).clamp(min=0)
    if symmetric:
        high = torch.maximum(high, -low)
        low = -high
    top = 2**bits - 1
    scales = ((high - low) / top).half().clamp(min=2**-24)
    zeros = (-low / scales).round().clamp(1, top)
    if symmetric:
        zeros.fill_(2 ** (bits - 1))
    groups = order.argsort() // group
    codes = ((values / scales[groups]).round() + zeros[groups]).clamp(0, top)
    return Rounded(codes.long(), zeros.long(), scales, groups.int())


def pack_words(values: torch.Tensor, bits: int) -> torch.Tensor:
    """Packs the last axis into an LSB-first stream of 32-bit words."""
    runs = values.reshape(-1, 32)
    words = runs.new_zeros(len(runs), bits)
    for index in range(32):
        word, shift = divmod(index * bits, 32)
        words[:, word] |= runs[:, index] << shift
        if shift + bits > 32:
            words[:, word + 1] |= runs[:, index] >> (32 - shift)
    return words.int().reshape(*values.shape[:-1], -1)


def pack_gptq(weight: torch.Tensor, group: int, bits: int, act_order: bool) -> Tensors:
    rounded = round_to_nearest(weight, bits, group, shuffled=act_order)
    return {
        "qweight": pack_words(rounded.codes.T, bits).T,
        "qzeros": pack_words(rounded.zeros - 1, bits),
        "scales": rounded.scales,
        "g_idx": rounded.groups,
    }


def pack_awq(weight: torch.Tensor, group: int) -> Tensors:
    def pack(values: torch.Tensor) -> torch.Tensor:
        evens_first = values.reshape(-1, 4, 2).transpose(1, 2)
        return pack_words(evens_first.reshape(values.shape), 4)

    rounded = round_to_nearest(weight, 4, group)
    return {"qweight": pack(rounded.codes), "qzeros": pack(rounded.zeros), "scales": rounded.scales}


def pack_marlin(weight: torch.Tensor, group: int) -> Tensors:
    outputs, inputs = weight.shape
    if outputs % 64 != 0:
        raise ValueError(f"Marlin needs outputs in multiples of 64, not {outputs}")
    rounded = round_to_nearest(weight, 4, group, symmetric=True)
    # An input is (tile, half, lane, odd) and an output is (tile, word, half, lane).
    codes = rounded.codes.reshape(inputs // 16, 2, 4, 2, outputs // 64, 4, 2, 8)
    codes = codes.permute(0, 4, 7, 2, 5, 3, 6, 1).reshape(inputs // 16, -1)
    scales = rounded.scales.reshape((-1, 8, 8) if group < inputs else (-1, 4, 4, 2))
    return {"B": pack_words(codes, 4), "s": scales.transpose(1, 2).reshape(-1, outputs)}


def pack_4bit(weight: torch.Tensor, group: int, kind: str) -> Tensors:
    from bitsandbytes.functional import quantize_4bit

    codes, state = quantize_4bit(weight, blocksize=64, compress_statistics=True, quant_type=kind)
    return {"weight": codes} | {f"weight.{k}": v for k, v in state.as_dict(packed=True).items()}


def pack_8bit(weight: torch.Tensor, group: int) -> Tensors:
    from bitsandbytes.functional import int8_vectorwise_quant

    codes, scales, _ = int8_vectorwise_quant(weight.half())
    return {"weight": codes, "SCB": scales, "weight_format": torch.tensor(0, dtype=torch.uint8)}


Format = tuple[Callable[[torch.Tensor, int], Tensors], Settings]


def four_bit(kind: str) -> Format:
    return partial(pack_4bit, kind=kind), {
        "quant_method": "bitsandbytes",
        "load_in_4bit": True,
        "bnb_4bit_quant_type": kind,
        "bnb_4bit_use_double_quant": True,
    }


def gptq(bits: int, act_order: bool = False) -> Format:
    settings = {"quant_method": "gptq", "bits": bits, "sym": False, "desc_act": act_order}
    return partial(pack_gptq, bits=bits, act_order=act_order), settings


FORMATS: dict[str, Format] = {
    "bnb-nf4": four_bit("nf4"),
    "bnb-fp4": four_bit("fp4"),
    "bnb-int8": (pack_8bit, {"quant_method": "bitsandbytes", "load_in_8bit": True}),
    "gptq-2": gptq(2),
    "gptq-3": gptq(3),
    "gptq-4": gptq(4),
    "gptq-4-act-order": gptq(4, act_order=True),
    "gptq-8": gptq(8),
    "marlin": (pack_marlin, {"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}),
    "awq": (pack_awq, {"quant_method": "awq", "bits": 4, "version": "gemm", "zero_point": True}),
}


def linear_weights(model: torch.nn.Module) -> Tensors:
    """Every linear but the head, as [outputs, inputs]."""
    weights = {}
    for name, module in model.named_modules():
        if isinstance(module, transformers.pytorch_utils.Conv1D):
            weights[name] = module.weight.detach().T.contiguous()
        elif isinstance(module, torch.nn.Linear) and module is not model.get_output_embeddings():
            weights[name] = module.weight.detach()
    return weights


def write_folder(model: torch.nn.Module, stored_format: Format, folder: Path) -> None:
    pack, settings = stored_format
    linears = linear_weights(model)
    group = next(g for g in (128, 64, 32) if all(w.shape[1] % g == 0 for w in linears.values()))
    tensors = {name: tensor.detach() for name, tensor in model.named_parameters()}
    for name, weight in linears.items():
        del tensors[f"{name}.weight"]
        tensors |= {f"{name}.{suffix}": tensor for suffix, tensor in pack(weight, group).items()}
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: tensor.contiguous().cpu() for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    if "bits" in settings:
        settings = settings | {"group_size": group}
    config = json.loads(model.config.to_json_string()) | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a folder or a hub name")
    parser.add_argument("out", type=Path, help="gets a folder for each format")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--random", action="store_true", help="read config.json alone")
    args = parser.parse_args()

    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    models = transformers.AutoModelForCausalLM
    if args.random:
        config = transformers.AutoConfig.from_pretrained(args.model)
        with device:
            model = models.from_config(config, dtype=torch.bfloat16)
    else:
        model = models.from_pretrained(args.model, dtype="auto").to(device)
    for name in args.formats:
        write_folder(model, FORMATS[name], args.out / name)
        if not args.random:
            transformers.AutoTokenizer.from_pretrained(args.model).save_pretrained(args.out / name)
        print(args.out / name)


if __name__ == "__main__":
    main()
