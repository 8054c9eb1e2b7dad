"""Writes tests/fixtures/weights/formats: a tiny Llama, packed by each quantization library.

    PYTHONPATH=scripts python scripts/reference/stored_formats.py AutoGPTQ AutoAWQ

It needs bitsandbytes and gptqmodel installed. The arguments are checkouts of two archived
libraries, AutoGPTQ (9f7d370) and AutoAWQ (88e4c76), whose packing modules it loads on their own.

Each folder also has expected.safetensors: one matrix as its library unpacks it, and PEFT's loss
and gradients on the unpacked model, for start/ and train.jsonl.
"""

import copy
import importlib
import json
import runpy
import shutil
import sys
import tempfile
import types
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

# Leaves bitsandbytes with its PyTorch kernels, which run anywhere and round as its CUDA ones do.
sys.modules["bitsandbytes.backends.cpu.ops"] = types.ModuleType("ops")

# ruff: noqa: E402
import bitsandbytes
import peft
import torch
import transformers
from quantize_model import FORMATS, Rounded, Settings, Tensors, linear_weights, round_to_nearest
from safetensors.torch import save_file

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures/weights"
OUT = FIXTURES / "formats"
SHOWN = "model.layers.0.mlp.down_proj"
ROWS = [[1, 9, 4, 30, 17, 2], [1, 5], [1, *range(3, 31, 2), 2]]

# A module's name and weight to its stored tensors and their unpacked [outputs, inputs] values.
Packer = Callable[[str, torch.Tensor], tuple[Tensors, torch.Tensor]]


def tiny_llama() -> torch.nn.Module:
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        initializer_range=0.15,
        architectures=["LlamaForCausalLM"],
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():  # Not the rotary frequencies, which no file holds.
        parameter.data = parameter.data.half().float()
    return model


def linear_of(rounded: Rounded) -> torch.nn.Linear:
    """The libraries' packers take a layer whose weights already lie on the grid."""
    steps = rounded.codes - rounded.zeros[rounded.groups]
    linear = torch.nn.Linear(*steps.shape, bias=False)
    linear.weight.data = (steps * rounded.scales[rounded.groups].float()).T.contiguous()
    return linear


def buffers(layer: torch.nn.Module) -> Tensors:
    state = layer.state_dict()
    return {k: v.half() if v.is_floating_point() else v.clone() for k, v in state.items()}


def check_against_our_packer(name: str, weight: torch.Tensor, group: int, theirs: Tensors) -> None:
    for suffix, tensor in FORMATS[name][0](weight, group).items():
        assert torch.equal(tensor, theirs[suffix]), f"quantize_model.py: {name} {suffix}"


def auto_gptq(kind: type, settings: Settings, _: str, weight: torch.Tensor) -> Any:
    outputs, inputs = weight.shape
    bits, group = settings["bits"], settings["group_size"]
    rounded = round_to_nearest(
        weight, bits, group if group > 0 else inputs, settings["sym"], settings["desc_act"]
    )
    layer = kind(bits, group, inputs, outputs, bias=False)
    layer.pack(
        linear_of(rounded), rounded.scales.float().T, rounded.zeros.float().T, rounded.groups
    )
    if not settings["desc_act"] and not settings["sym"]:
        check_against_our_packer(f"gptq-{bits}", weight, group, buffers(layer))
    return buffers(layer), layer(torch.eye(inputs)).T


def gptq_model(settings: Settings, name: str, weight: torch.Tensor) -> Any:
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization.config import dynamic_get
    from gptqmodel.utils import model as versions

    overrides = dynamic_get(settings["dynamic"], name)
    if overrides is False:
        return {"weight": weight.half()}, weight
    own = settings | (overrides or {})
    bits, word = own["bits"], getattr(torch, own["pack_dtype"])
    rounded = round_to_nearest(weight, bits, own["group_size"], shuffled=own["desc_act"])
    rounded.zeros[:, ::7] = 0  # Where the two readers of version 1 disagree.
    rounded.scales[:, ::7] /= 16  # Or these rows, now all positive, would drown the rest in fp16.
    layer = TorchLinear(
        bits, own["group_size"], False, own["desc_act"], *rounded.codes.shape, pack_dtype=word
    )
    scales, zeros = rounded.scales.float().T, rounded.zeros.float().T
    layer.pack_original(linear_of(rounded), scales, zeros, rounded.groups)
    stored = buffers(layer)
    if own["checkpoint_format"] == "gptq":
        config = types.SimpleNamespace(bits=bits, pack_dtype=word)
        versions.convert_gptq_v2_to_v1_format_module(layer, config)
        stored = buffers(layer)
        with torch.inference_mode():
            versions.convert_gptq_v1_to_v2_format_module(layer, bits, word)
    layer.scales = layer.scales.float()
    return stored, super(TorchLinear, layer).dequantize_weight().T


def marlin(kind: Any, _: str, weight: torch.Tensor) -> Any:
    """Marlin has no unpacker but its kernel, so the expected values are those given to pack()."""
    outputs, inputs = weight.shape
    rounded = round_to_nearest(weight, 4, 64, symmetric=True)
    # Its constructor wants a GPU and larger tiles; pack() needs neither.
    layer = types.SimpleNamespace(infeatures=inputs, outfeatures=outputs, group_size=64)
    layer.B = torch.zeros(inputs // 16, 2 * outputs, dtype=torch.int32)
    layer.s = torch.zeros_like(rounded.scales)
    kind.pack(layer, linear_of(rounded).half(), rounded.scales.T)
    stored = {"B": layer.B, "s": layer.s}
    check_against_our_packer("marlin", weight, 64, stored)
    return stored, linear_of(rounded).weight.data


def awq(gemm: Any, _: str, weight: torch.Tensor) -> Any:
    rounded = round_to_nearest(weight, 4, 32)
    layer = gemm.WQLinear_GEMM.from_linear(
        linear_of(rounded), 4, 32, scales=rounded.scales.float(), zeros=rounded.zeros.float()
    )
    check_against_our_packer("awq", weight, 32, buffers(layer))
    unpacked = gemm.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, 32)
    return buffers(layer), unpacked.T


def write_expected(model: torch.nn.Module, unpacked: Tensors, folder: Path) -> None:
    model = copy.deepcopy(model)
    for name, weight in unpacked.items():
        model.get_submodule(name).weight.data = weight.float().contiguous().clone()
    model = peft.PeftModel.from_pretrained(model, OUT / "start", is_trainable=True)
    rows = [torch.tensor([row]) for row in ROWS]
    labels = sum(len(row) - 1 for row in ROWS)
    loss: torch.Tensor = sum(
        model(row, labels=row).loss * (row.numel() - 1) / labels for row in rows
    )
    loss.backward()
    expected = {"loss": loss.detach(), "unpacked": unpacked[SHOWN].float().contiguous()}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            key = name.removeprefix("base_model.model.").replace(".default", "")
            expected[key] = parameter.grad
    save_file(expected, folder / "expected.safetensors")


def write_packed(model: torch.nn.Module, name: str, settings: Settings, pack: Packer) -> None:
    tensors = {key: tensor.half() for key, tensor in model.state_dict().items()}
    unpacked = {}
    for module, weight in linear_weights(model).items():
        del tensors[f"{module}.weight"]
        stored, unpacked[module] = pack(module, weight)
        tensors |= {f"{module}.{suffix}": t.contiguous() for suffix, t in stored.items()}
    (OUT / name).mkdir()
    save_file(tensors, OUT / name / "model.safetensors", {"format": "pt"})
    config = json.loads(model.config.to_json_string()) | {"quantization_config": settings}
    (OUT / name / "config.json").write_text(json.dumps(config))
    write_expected(model, unpacked, OUT / name)


def write_bitsandbytes(model: torch.nn.Module, name: str, **settings: Any) -> None:
    with tempfile.TemporaryDirectory() as plain:
        model.save_pretrained(plain)
        config = transformers.BitsAndBytesConfig(**settings)
        quantized = type(model).from_pretrained(plain, quantization_config=config)
        quantized.save_pretrained(OUT / name)
    (OUT / name / "generation_config.json").unlink()
    unpacked = {}
    for module in linear_weights(model):
        weight = quantized.get_submodule(module).weight
        unpacked[module] = (
            bitsandbytes.functional.int8_vectorwise_dequant(weight.data, weight.SCB)
            if config.load_in_8bit
            else bitsandbytes.functional.dequantize_4bit(weight.data, weight.quant_state)
        )
    write_expected(model, unpacked, OUT / name)


def write_rounding() -> None:
    """What bitsandbytes makes of matrices that quantizing on load must match."""
    functional = bitsandbytes.functional
    ragged = torch.randn(37, 75) * torch.logspace(-3, 1, 37)[:, None]
    ragged.view(-1)[128:192] = 0
    tensors = {
        "ragged": ragged,
        "nested": (torch.randn(130, 128) * 0.02).bfloat16(),  # Over 256 blocks.
        "signed_map": functional.create_dynamic_map(signed=True),
        "unsigned_map": functional.create_dynamic_map(signed=False),
    }
    for name in ("ragged", "nested"):
        codes, state = functional.quantize_4bit(
            tensors[name], quant_type="nf4", compress_statistics=name == "nested"
        )
        tensors |= {f"{name}.nf4": codes, f"{name}.absmax": state.absmax}
    tensors |= {"nested.offset": state.offset, "nested.nested_absmax": state.state2.absmax}
    codes, state = functional.quantize_4bit(ragged, quant_type="fp4")
    tensors["ragged.fp4_values"] = functional.dequantize_4bit(codes, state)
    tensors["ragged.int8"], tensors["ragged.SCB"], _ = functional.int8_vectorwise_quant(
        ragged.half()
    )
    save_file(tensors, FIXTURES / "bitsandbytes.safetensors")


def use_exact_fp4_table() -> None:
    """The PyTorch kernels' copy is cut to four digits, unlike the saved one and CUDA's."""
    bitsandbytes.backends.utils.CODE["fp4"][:] = bitsandbytes.functional.get_4bit_type("fp4", "cpu")


def load_awq(checkout: Path) -> Any:
    """Without the packages' own __init__ files, which import every model."""
    for package in ("awq", "awq.modules", "awq.modules.linear"):
        sys.modules[package] = types.ModuleType(package)
        sys.modules[package].__path__ = [str(checkout / package.replace(".", "/"))]
    return importlib.import_module("awq.modules.linear.gemm")


def write_start(model: torch.nn.Module) -> None:
    config = peft.LoraConfig(r=2, target_modules="all-linear", task_type="CAUSAL_LM")
    adapted = peft.get_peft_model(copy.deepcopy(model), config)
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(0, 0.05)
    adapted.save_pretrained(OUT / "start")
    (OUT / "start/README.md").unlink()
    lines = [json.dumps({"input_ids": row, "labels": row}) + "\n" for row in ROWS]
    (OUT / "train.jsonl").write_text("".join(lines))


def main(auto_gptq_checkout: Path, auto_awq_checkout: Path) -> None:
    layers = auto_gptq_checkout / "auto_gptq/nn_modules/qlinear"
    gptq_layer = runpy.run_path(str(layers / "qlinear_cuda.py"))["QuantLinear"]
    marlin_layer = runpy.run_path(str(layers / "qlinear_marlin.py"))["QuantLinear"]
    use_exact_fp4_table()
    shutil.rmtree(OUT, ignore_errors=True)
    torch.manual_seed(0)
    model = tiny_llama()
    write_start(model)
    write_rounding()

    nested = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
    write_bitsandbytes(model, "bnb_nf4", load_in_4bit=True, **nested)
    write_bitsandbytes(model, "bnb_fp4", load_in_4bit=True, bnb_4bit_quant_storage="float32")
    write_bitsandbytes(model, "bnb_int8", load_in_8bit=True)
    for name, bits, group, symmetric, act_order in [
        ("gptq_2", 2, 16, False, False),
        ("gptq_3", 3, 32, False, False),
        ("gptq_4_act_order", 4, 32, False, True),
        ("gptq_8", 8, -1, True, False),
    ]:
        settings: Settings = {"quant_method": "gptq", "bits": bits, "group_size": group}
        settings |= {"sym": symmetric, "desc_act": act_order}
        write_packed(model, name, settings, partial(auto_gptq, gptq_layer, settings))
    for name, version, word, dynamic in [
        ("gptqmodel_v1", "gptq", "int32", {r"+:.*\.o_proj": {"bits": 3}, ".*_proj": {}}),
        ("gptqmodel_v2", "gptq_v2", "int16", {r"-:.*1.*k_proj": {}, ".*v_proj": {"bits": 8}}),
    ]:
        settings = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False}
        settings |= {"desc_act": True, "checkpoint_format": version, "pack_dtype": word}
        settings |= {"dynamic": dynamic, "meta": {"quantizer": ["gptqmodel:7.3.4"]}}
        write_packed(model, name, settings, partial(gptq_model, settings))
    settings = FORMATS["marlin"][1] | {"group_size": 64}
    write_packed(model, "marlin", settings, partial(marlin, marlin_layer))
    settings = FORMATS["awq"][1] | {"group_size": 32}
    write_packed(model, "awq", settings, partial(awq, load_awq(auto_awq_checkout)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
