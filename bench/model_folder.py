"""Writes a Hugging Face folder of random bf16 weights."""

import json
import shutil
from pathlib import Path

from workloads import Workload


def write_weights(folder: Path, work: Workload) -> None:
    # Both are slow to load, and most calls find the weights written.
    import torch
    import torch_side
    import transformers

    config = transformers.AutoConfig.for_model(**work.config)
    torch.manual_seed(0)
    with torch.device(work.device):
        kind = getattr(transformers, f"AutoModelFor{work.kind}")
        kind.from_config(config, dtype=torch.bfloat16).save_pretrained(folder, max_shard_size="2GB")
    torch_side.release_memory()


def write_placeholder_tokenizer(folder: Path, vocabulary: int) -> None:
    """Unsloth loads no model without a tokenizer."""
    specials = ["<unk>", "<s>", "</s>"]
    pieces = specials + [chr(0x10000 + index) for index in range(len(specials), vocabulary)]
    model = {"type": "BPE", "vocab": {piece: i for i, piece in enumerate(pieces)}, "merges": []}
    tokenizer = {"version": "1.0", "added_tokens": [], "model": model}
    settings = dict(zip(["unk_token", "bos_token", "eos_token"], specials, strict=True))
    settings |= {"pad_token": "<unk>", "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_config(folder: Path, work: Workload) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(work.config | {"dtype": "bfloat16"}, indent=2))


def model_folder(scratch: Path, work: Workload) -> Path:
    """Weights that an earlier call left are used again."""
    folder = scratch / work.shape
    if not work.has_weights:
        write_config(folder, work)
    elif not (folder / "tokenizer_config.json").exists():  # which is written last
        write_weights(folder, work)
        write_placeholder_tokenizer(folder, work.config["vocab_size"])
    return folder


def tokenizer_folder(scratch: Path, work: Workload, tokenizer: Path) -> Path:
    """A model without weights that reads text with a real tokenizer."""
    folder = scratch / "tokenizer"
    write_config(folder, work)
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copyfile(tokenizer / name, folder / name)
    return folder
