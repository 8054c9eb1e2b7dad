"""Writes a Hugging Face folder of random bf16 weights, as fast as the disk takes them."""

import itertools
import json
import math
import shutil
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from workloads import Workload

Shapes = dict[str, tuple[int, ...]]

SHARDS = 8
# Tensors are stretches of one pool of random numbers. A prime length keeps rows from repeating.
POOL_LENGTH = 16_777_213
INDEX_FILE = "model.safetensors.index.json"


def decoder_shapes(config: dict[str, Any]) -> Shapes:
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    block: Shapes = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    modules: Shapes = {
        "model.embed_tokens": (config["vocab_size"], hidden),
        "model.norm": (hidden,),
    }
    for layer in range(config["num_hidden_layers"]):
        modules |= {f"model.layers.{layer}.{name}": shape for name, shape in block.items()}
    if not config["tie_word_embeddings"]:
        modules["lm_head"] = (config["vocab_size"], hidden)
    return {f"{name}.weight": shape for name, shape in modules.items()}


def encoder_shapes(config: dict[str, Any]) -> Shapes:
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    block: Shapes = {
        "attention.LayerNorm": (hidden,),
        "attention.self.query": (hidden, hidden),
        "attention.self.key": (hidden, hidden),
        "attention.self.value": (hidden, hidden),
        "attention.output.dense": (hidden, hidden),
        "LayerNorm": (hidden,),
        "intermediate.dense": (inner, hidden),
        "output.dense": (hidden, inner),
    }
    modules: Shapes = {
        "esm.encoder.emb_layer_norm_after": (hidden,),
        "classifier": (len(config["id2label"]), hidden),
    }
    for layer in range(config["num_hidden_layers"]):
        modules |= {f"esm.encoder.layer.{layer}.{name}": shape for name, shape in block.items()}
    shapes: Shapes = {"esm.embeddings.word_embeddings.weight": (config["vocab_size"], hidden)}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def t5_shapes(config: dict[str, Any]) -> Shapes:
    hidden, inner, heads = config["d_model"], config["d_ff"], config["num_heads"]
    width = heads * config["d_kv"]
    attention = dict.fromkeys("qkv", (width, hidden)) | {"o": (hidden, width)}
    parts = {
        "SelfAttention": attention,
        "EncDecAttention": attention,
        "DenseReluDense": {"wi_0": (inner, hidden), "wi_1": (inner, hidden), "wo": (hidden, inner)},
    }
    modules: Shapes = dict.fromkeys(["shared", "lm_head"], (config["vocab_size"], hidden))
    for stack, layers in [("encoder", "num_layers"), ("decoder", "num_decoder_layers")]:
        modules[f"{stack}.final_layer_norm"] = (hidden,)
        bias = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        modules[bias] = (config["relative_attention_num_buckets"], heads)
        names = [name for name in parts if stack == "decoder" or name != "EncDecAttention"]
        for block, (place, part) in itertools.product(range(config[layers]), enumerate(names)):
            path = f"{stack}.block.{block}.layer.{place}"
            modules[f"{path}.layer_norm"] = (hidden,)
            modules |= {f"{path}.{part}.{name}": shape for name, shape in parts[part].items()}
    return {f"{name}.weight": shape for name, shape in modules.items()}


SHAPES = {"CausalLM": decoder_shapes, "TokenClassification": encoder_shapes, "Seq2SeqLM": t5_shapes}


def to_bf16(values: Any) -> bytes:
    return (values.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()


def contents(name: str, shape: tuple[int, ...], pool: memoryview) -> Iterator[memoryview]:
    if len(shape) == 1:
        yield memoryview(to_bf16(np.full(shape, 0.0 if name.endswith("bias") else 1.0)))
        return
    start = 2 * (zlib.crc32(name.encode()) % POOL_LENGTH)
    left = 2 * math.prod(shape)
    while left > 0:
        piece = pool[start : start + left]
        yield piece
        start, left = 0, left - len(piece)


def write_shard(path: Path, shapes: Shapes, pool: memoryview) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name, shape in shapes.items():
            file.writelines(contents(name, shape, pool))


def write_weights(folder: Path, shapes: Shapes) -> None:
    pool = memoryview(to_bf16(0.02 * np.random.default_rng(0).standard_normal(POOL_LENGTH, "f4")))
    shards: dict[str, Shapes] = {}
    for index, (name, shape) in enumerate(shapes.items()):
        number = index * SHARDS // len(shapes) + 1
        shards.setdefault(f"model-{number:05}-of-{SHARDS:05}.safetensors", {})[name] = shape
    with ThreadPoolExecutor(SHARDS) as threads:
        list(threads.map(lambda file: write_shard(folder / file, shards[file], pool), shards))
    files = {name: file for file, names in shards.items() for name in names}
    size = sum(2 * math.prod(shape) for shape in shapes.values())
    # Written last, so its presence means that the rest is whole.
    (folder / INDEX_FILE).write_text(
        json.dumps({"metadata": {"total_size": size}, "weight_map": files})
    )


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
    write_config(folder, work)
    if work.has_weights and not (folder / INDEX_FILE).exists():
        write_placeholder_tokenizer(folder, work.config["vocab_size"])
        write_weights(folder, SHAPES[work.kind](work.config))
    return folder


def tokenizer_folder(scratch: Path, work: Workload, tokenizer: Path) -> Path:
    """A model without weights that reads text with a real tokenizer."""
    folder = scratch / "tokenizer"
    write_config(folder, work)
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copyfile(tokenizer / name, folder / name)
    return folder
