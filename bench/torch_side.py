"""What the speed and accuracy comparisons share on PyTorch's side."""

import gc
from contextlib import AbstractContextManager
from importlib import metadata
from typing import Any

import torch
from program import Row

NO_LABEL = -100


def describe(device: str) -> str:
    """Named as shardtune names it."""
    if device == "cuda":
        return str(torch.cuda.get_device_name())
    threads = torch.get_num_threads()
    return f"CPU, {threads} thread{'' if threads == 1 else 's'}"


def versions(*packages: str) -> dict[str, str]:
    return {"torch": str(torch.__version__)} | {name: metadata.version(name) for name in packages}


def compute_dtype(device: str) -> Any:
    return torch.bfloat16 if device == "cuda" else torch.float32


def mixed_precision(device: str) -> AbstractContextManager[Any]:
    return torch.autocast(device, torch.bfloat16, enabled=device == "cuda")


def wait_for(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def release_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def load_settings(quantization: str, device: str, is_encoder: bool = False) -> Row:
    import transformers  # slow to load, and the limits do without it

    settings: Row = {"dtype": compute_dtype(device), "device_map": {"": device}}
    if quantization != "none":
        settings["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_8bit=quantization == "int8",
            load_in_4bit=quantization != "int8",
            bnb_4bit_quant_type="fp4" if quantization == "fp4" else "nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=compute_dtype(device),
            llm_int8_skip_modules=["classifier"] if is_encoder else None,
        )
    return settings


def check_quantized(model: Any, quantization: str) -> None:
    """Unsloth, for one, carries on in 16 bits if bitsandbytes does not work."""
    layers = {type(module).__name__ for module in model.modules()}
    if quantization != "none" and not layers & {"Linear4bit", "Linear8bitLt"}:
        raise RuntimeError("the model was not quantized")


def load_base(folder: str, quantization: str, device: str, kind: str = "CausalLM") -> Any:
    import transformers

    settings = load_settings(quantization, device, kind == "TokenClassification")
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(folder, **settings)
    model.config.use_cache = False
    return model


def padded(rows: list[Row], device: str) -> dict[str, Any]:
    """Pads on the right, where causal attention needs no mask and keeps its fastest kernel."""
    longest = max(len(row["input_ids"]) for row in rows)
    return {
        key: torch.tensor([row[key] + [pad] * (longest - len(row[key])) for row in rows]).to(device)
        for key, pad in [("input_ids", 0), ("labels", NO_LABEL)]
    }


def trainable(model: Any) -> list[Any]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def train_step(
    model: Any, optimizer: Any, batch: dict[str, Any], device: str, trainer: Any = None
) -> Any:
    """Forward, backward, clipping and the update. Returns the loss, still on the device."""
    with mixed_precision(device):
        loss = trainer.compute_loss(model, batch) if trainer else model(**batch).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()
