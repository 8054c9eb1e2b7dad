"""Adds folders packed by compressed-tensors to those of stored_formats.py, for its start/ adapter.

PYTHONPATH=scripts python scripts/reference/compressed_formats.py [FOLDER ...]
"""

import shutil
import sys
from functools import partial
from typing import Any

import stored_formats
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationConfig
from compressed_tensors.quantization.utils import calculate_qparams
from compressed_tensors.utils.match import is_match, match_targets
from quantize_model import Settings

CHANNELS = {"num_bits": 8, "strategy": "channel"}
FLOATS = {"num_bits": 8, "type": "float"}
BLOCKS = FLOATS | {"strategy": "block", "block_structure": [32, 32]}
GROUPS = {"num_bits": 4, "strategy": "group", "group_size": 32}


def scheme(target: str, layout: str, weights: Settings, **more: Any) -> Settings:
    return {"targets": [target], "format": layout, "weights": weights, **more}


FOLDERS = {
    "compressed_w4": [scheme("Linear", "pack-quantized", GROUPS)],
    "compressed_mixed": [
        scheme("Linear", "int-quantized", CHANNELS, input_activations={"num_bits": 8}),
        scheme("re:.*down_proj", "pack-quantized", GROUPS | {"num_bits": 3, "symmetric": False}),
        scheme("re:.*o_proj", "pack-quantized", {"strategy": "tensor", "symmetric": False}),
        scheme("re:.*v_proj", "pack-quantized", CHANNELS | {"symmetric": False}),
        scheme("model.layers.1.self_attn.v_proj", "int-quantized", GROUPS | {"symmetric": False}),
    ],
    "compressed_fp8": [
        scheme("Linear", "float-quantized", CHANNELS | FLOATS),
        scheme("re:.*down_proj", "float-quantized", BLOCKS),
        scheme("re:.*o_proj", "float-quantized", FLOATS | {"strategy": "tensor"}),
    ],
}


def blocks_of(weight: torch.Tensor, rows: int, cols: int) -> torch.Tensor:
    return weight.unfold(0, rows, rows).unfold(1, cols, cols).flatten(2)


def pack(config: Any, name: str, weight: torch.Tensor) -> Any:
    linear = torch.nn.Linear(1, 1)
    if is_match(name, linear, config.ignore):
        return {"weight": weight.half()}, weight
    schemes = {group.targets[0]: group for group in config.config_groups.values()}
    own = schemes[match_targets(name, linear, schemes)[0]]
    if own.weights.strategy == "tensor":
        groups = weight.view(1, -1)
    elif own.weights.strategy == "block":
        groups = blocks_of(weight, *own.weights.block_structure)
    else:
        groups = weight.view(len(weight), -1, own.weights.group_size or weight.shape[1])
    scale, zero = calculate_qparams(groups.amin(-1), groups.amax(-1), own.weights)
    compressor = BaseCompressor.get_value_from_registry(own.format)
    stored = compressor.compress(
        {"weight": weight, "weight_scale": scale.half().float(), "weight_zero_point": zero}, own
    )
    unpacked = compressor.decompress(stored, own)["weight"]
    return stored | {"weight_scale": scale.half()}, unpacked


def main() -> None:
    torch.manual_seed(0)
    model = stored_formats.tiny_llama()
    for name in sys.argv[1:] or FOLDERS:
        groups = FOLDERS[name]
        config = QuantizationConfig(
            config_groups={f"group_{index}": group for index, group in enumerate(groups)},
            format=groups[0]["format"] if len(groups) == 1 else "mixed-precision",
            quantization_status="compressed",
            ignore=["lm_head", r"re:.*1\.self_attn\.k_proj"],
        )
        shutil.rmtree(stored_formats.OUT / name, ignore_errors=True)
        settings = config.model_dump(mode="json")
        stored_formats.write_packed(model, name, settings, partial(pack, config))


if __name__ == "__main__":
    main()
