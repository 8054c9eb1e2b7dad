"""What is measured: model shapes, batches, and the runs of each trainer on them."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from program import ROOT

LORA_RANK = 16
LORA_ALPHA = 32
LEARNING_RATE = 2e-4
WARM_UP_STEPS = 3  # as in `shardtune bench`

OURS = "shardtune"
LIMITS = "limits"  # not a trainer: the products and attention alone
PEERS = {
    "peft": "PEFT",
    "liger": "PEFT + Liger",
    "compile": "PEFT + torch.compile",
    "unsloth": "Unsloth",
}

ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")
ALL_LINEARS = (*ATTENTION, "gate_proj", "up_proj", "down_proj")
DELTA_LINEARS = ("in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj")


@dataclass(frozen=True)
class Workload:
    shape: str  # names the model folder
    config: dict[str, Any]
    batch: int
    length: int
    targets: tuple[str, ...] = ALL_LINEARS
    steps: int = 8
    device: str = "cuda"
    quantized: bool = True
    on_instructions: bool = False  # real examples, of at most `length` tokens
    has_weights: bool = True  # if not, only shardtune can run it
    target_length: int = 0  # of an encoder-decoder
    prompt_length: int = 0  # the same in every row, or on pairs in a pair's two sides
    on_pairs: bool = False  # DPO, where `batch` counts pairs

    @property
    def has_experts(self) -> bool:
        return "num_experts" in self.config

    @property
    def has_delta_rule(self) -> bool:
        return "linear_num_key_heads" in self.config

    @property
    def kind(self) -> str:
        """Ends the name of transformers' class: AutoModelFor..."""
        kinds = {"esm": "TokenClassification", "t5": "Seq2SeqLM"}
        return kinds.get(self.config["model_type"], "CausalLM")

    @property
    def is_encoder(self) -> bool:
        return self.kind == "TokenClassification"

    def shrunk(self) -> "Workload":
        """The same kind of work in a moment, for trying the scripts."""
        sizes = {
            "hidden_size": 64,
            "intermediate_size": 128,
            "num_hidden_layers": 4,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "moe_intermediate_size": 64,
            "d_model": 64,
            "d_ff": 128,
            "num_layers": 2,
            "num_decoder_layers": 2,
            "num_heads": 2,
        }
        config = {key: sizes.get(key, value) for key, value in self.config.items()}
        length = self.length if self.on_instructions else 32
        small = replace(self, shape=f"tiny-{self.shape}", config=config, length=length, steps=2)
        return replace(small, prompt_length=self.prompt_length * length // self.length)


def decoder(family: str, **sizes: Any) -> dict[str, Any]:
    return {
        "model_type": family,
        "architectures": [f"{family.title()}ForCausalLM"],
        "vocab_size": 32000,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
    } | sizes


def published(shape: str) -> dict[str, Any]:
    config: dict[str, Any] = json.loads(
        (ROOT / "configs/shapes" / shape / "config.json").read_text()
    )
    return config


MISTRAL = decoder(
    "mistral",
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=32768,
    sliding_window=4096,
)
TINYLLAMA = decoder(
    "llama",
    hidden_size=2048,
    intermediate_size=5632,
    num_hidden_layers=22,
    num_attention_heads=32,
    num_key_value_heads=4,
    max_position_embeddings=2048,
)
SMOLLM2 = decoder(
    "llama",
    vocab_size=49152,
    hidden_size=576,
    intermediate_size=1536,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
    max_position_embeddings=8192,
    tie_word_embeddings=True,
)
ESM2 = {
    "model_type": "esm",
    "architectures": ["EsmForTokenClassification"],
    "vocab_size": 33,
    "hidden_size": 1280,
    "intermediate_size": 5120,
    "num_hidden_layers": 33,
    "num_attention_heads": 20,
    "max_position_embeddings": 1026,
    "position_embedding_type": "rotary",
    "layer_norm_eps": 1e-5,
    "emb_layer_norm_before": False,
    "token_dropout": True,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
    "pad_token_id": 1,
    "mask_token_id": 32,
    "id2label": {"0": "C", "1": "E", "2": "H"},
}
FLAN_T5 = {
    "model_type": "t5",
    "architectures": ["T5ForConditionalGeneration"],
    "vocab_size": 32128,
    "d_model": 1024,
    "d_ff": 2816,
    "d_kv": 64,
    "num_heads": 16,
    "num_layers": 24,
    "num_decoder_layers": 24,
    "relative_attention_num_buckets": 32,
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
    "dropout_rate": 0.0,
    "pad_token_id": 0,
    "decoder_start_token_id": 0,
    "eos_token_id": 1,
}
T5_LINEARS = ("q", "k", "v", "o", "wi_0", "wi_1", "wo")
LONG_MISTRAL = MISTRAL | {"max_position_embeddings": 2**19}
QWEN3_MOE = published("qwen3-30b-a3b")
GPT_OSS = published("gpt-oss-20b")
QWEN3_235B = published("qwen3-235b-a22b")
LLAMA_70B = published("llama-2-70b")
LONG_LLAMA = published("llama-3.1-8b") | {"num_hidden_layers": 4, "max_position_embeddings": 2**21}
GEMMA3 = published("gemma-3-4b")["text_config"] | {
    "model_type": "gemma3_text",
    "vocab_size": 262208,
}
QWEN3_5 = {
    "model_type": "qwen3_5_text",
    "vocab_size": 248320,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 16,
    "linear_num_key_heads": 16,
}

WORKLOADS = {
    "mistral-7b": Workload("mistral-7b", MISTRAL, 4, 2048),
    "tinyllama": Workload("tinyllama", TINYLLAMA, 4, 512, ATTENTION),
    "esm2-650m": Workload("esm2-650m", ESM2, 8, 1024, ("query", "key", "value", "dense")),
    "flan-t5-large": Workload("flan-t5-large", FLAN_T5, 16, 512, T5_LINEARS, target_length=128),
    "qwen3-moe-12": Workload("qwen3-moe-12", QWEN3_MOE | {"num_hidden_layers": 12}, 4, 2048),
    "gemma-3-4b": Workload("gemma-3-4b", GEMMA3, 4, 2048),
    "qwen3.5-9b-16": Workload("qwen3.5-9b-16", QWEN3_5, 4, 2048, ALL_LINEARS + DELTA_LINEARS),
    "qwen3-30b-a3b": Workload("qwen3-30b-a3b", QWEN3_MOE, 1, 2048, ATTENTION, has_weights=False),
    "gpt-oss-20b": Workload("gpt-oss-20b", GPT_OSS, 1, 2048, ATTENTION, has_weights=False),
    "compute_80": Workload("mistral-7b", MISTRAL, 4, 2048),
    "instructions": Workload(
        "tinyllama", TINYLLAMA, 16, 512, ATTENTION, steps=40, on_instructions=True
    ),
    "dpo": Workload("mistral-7b", MISTRAL, 4, 1536, prompt_length=1024, on_pairs=True),
    "shared-prompt": Workload("settings", MISTRAL, 16, 1280, prompt_length=1024, has_weights=False),
    "short-rows": Workload(
        "settings", MISTRAL, 16, 512, steps=40, on_instructions=True, has_weights=False
    ),
    "long-131k": Workload("long", LONG_MISTRAL, 1, 131_072, steps=1, has_weights=False),
    "long-400k": Workload("long", LONG_MISTRAL, 1, 400_000, steps=1, has_weights=False),
    "sharded": Workload("sharded", MISTRAL, 4, 2048, has_weights=False),
    "sharded-70b": Workload("llama-2-70b", LLAMA_70B, 2, 2048, steps=3, has_weights=False),
    "sharded-235b": Workload(
        "qwen3-235b-a22b", QWEN3_235B, 1, 4096, ATTENTION, steps=1, has_weights=False
    ),
    "split-262k": Workload("long-llama", LONG_LLAMA, 1, 262_144, steps=1, has_weights=False),
    "split-1m": Workload("long-llama", LONG_LLAMA, 1, 1_000_000, steps=1, has_weights=False),
    "settings": Workload("settings", MISTRAL, 4, 2048, has_weights=False),
    "cpu": Workload("smollm2-135m", SMOLLM2, 4, 128, device="cpu", quantized=False),
}


@dataclass(frozen=True)
class Run:
    workload: str
    stack: str
    variant: str  # for a peer, whether recompute is "off" or "on"; "bf16" is off, and unquantized
    options: dict[str, Any] = field(default_factory=dict)  # shardtune's

    @property
    def name(self) -> str:
        return f"{self.workload}/{self.stack}/{self.variant}"


def peer_runs(workload: str, **variants: str) -> list[Run]:
    return [Run(workload, stack, one) for stack, some in variants.items() for one in some.split()]


def our_runs(workload: str) -> list[Run]:
    return [
        Run(workload, OURS, "off", {"gradient_checkpointing": False, "profile": True}),
        Run(workload, OURS, "on", {"gradient_checkpointing": True}),
    ]


# Here a peer's GPU idles between launches, so its speed is that of the host's processor.
PEERS_WAIT_ON_HOST = ("tinyllama", "instructions", "esm2-650m", "flan-t5-large")

LEANEST_PEER = "mistral-7b/unsloth/on"
LEAST_MEMORY = "6.5GiB"  # about what that peer needs

# These show our own attention. The first is for a program that was built with CUDAARCHS=80-virtual.
OWN_ATTENTION = ("compute_80", "flan-t5-large")

RECENT_MODELS = ("qwen3-moe-12", "gemma-3-4b", "qwen3.5-9b-16")
WHOLE_MIXTURES = ("qwen3-30b-a3b", "gpt-oss-20b")
ON_EXPERTS = {"lora_target_modules": ALL_LINEARS, "optim": "adamw_8bit"}

SIMULATED = {"sharding": "full", "world_size": 8, "simulated_link_gbps": 25}
ON_NVLINK = SIMULATED | {"simulated_link_gbps": 200}
# The limits are what `plan` allows an H100, an L40S and an RTX 4090.
LARGE_SHARDED = [
    Run("sharded-70b", OURS, "8x80GB", ON_NVLINK | {"memory_limit": "78GiB", "fp8": True}),
    Run("sharded-235b", OURS, "4x48GB", ON_NVLINK | {"memory_limit": "43.3GiB", "world_size": 4}),
    Run("sharded-235b", OURS, "8x24GB", ON_NVLINK | {"memory_limit": "22.5GiB"}),
]
RECOMPUTED = {"gradient_checkpointing": True}
SPLIT = ON_NVLINK | RECOMPUTED | {"sequence_split": 8, "memory_limit": "78GiB"}
SPLIT_RUNS = [
    Run("split-262k", OURS, "alone", RECOMPUTED),
    Run("split-262k", OURS, "of-8", SPLIT),
    Run("split-1m", OURS, "of-8", SPLIT),
]

# Our own runs of a workload, each of which is compared with the first.
SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "settings": {
        "plain": {},
        "rank-64": {"lora_r": 64},
        "dropout": {"lora_dropout": 0.05},
        "dora": {"use_dora": True},
    },
    "short-rows": {
        "16x1": {"per_device_train_batch_size": 16},
        "1x16": {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 16},
    },
    "shared-prompt": {"apart": {"share_prefixes": False}, "shared": {"share_prefixes": True}},
}

RUNS = [
    *our_runs("mistral-7b"),
    *peer_runs("mistral-7b", peft="off on", liger="off on", unsloth="off on", compile="off"),
    *(
        Run("mistral-7b", OURS, limit, {"memory_limit": limit})
        for limit in ["30GiB", "12.5GiB", LEAST_MEMORY]
    ),
    Run("mistral-7b", OURS, "fp8", {"fp8": True, "profile": True}),
    Run("mistral-7b", LIMITS, "bf16"),
    Run("dpo", OURS, "off", {"gradient_checkpointing": False}),
    *peer_runs("dpo", peft="off", liger="off", compile="off"),
    *our_runs("tinyllama"),
    *peer_runs("tinyllama", peft="off on", unsloth="off on", compile="off"),
    Run("instructions", OURS, "off", {"gradient_checkpointing": False}),
    *peer_runs("instructions", peft="off"),
    *our_runs("esm2-650m"),
    *peer_runs("esm2-650m", peft="off on", compile="off"),
    Run("flan-t5-large", OURS, "off", {"gradient_checkpointing": False, "profile": True}),
    *peer_runs("flan-t5-large", peft="off", compile="off"),
    Run("compute_80", OURS, "off", {"attention": "own", "profile": True}),
    *peer_runs("compute_80", compile="off"),
    *(
        Run(name, OURS, "off", {"gradient_checkpointing": False, "profile": True})
        for name in RECENT_MODELS
    ),
    *peer_runs("qwen3-moe-12", peft="bf16", unsloth="bf16 off"),
    *peer_runs("gemma-3-4b", compile="off"),
    *peer_runs("qwen3.5-9b-16", peft="off"),
    Run("qwen3-30b-a3b", OURS, "20GiB", {"memory_limit": "20GiB"}),
    Run("qwen3-30b-a3b", OURS, "24GiB", {"memory_limit": "24GiB"} | ON_EXPERTS),
    Run("gpt-oss-20b", OURS, "14GiB", {"memory_limit": "14GiB"}),
    *(
        Run(workload, OURS, variant, options)
        for workload, variants in SETTINGS.items()
        for variant, options in variants.items()
    ),
    Run("sharded", OURS, "alone", {"gradient_checkpointing": False}),
    Run("sharded", OURS, "simulated", {"gradient_checkpointing": False} | SIMULATED),
    *LARGE_SHARDED,
    *SPLIT_RUNS,
    Run("long-131k", OURS, "78GiB", {"memory_limit": "78GiB"}),
    Run("long-400k", OURS, "78GiB", {"memory_limit": "78GiB"}),
    Run("cpu", OURS, "off", {"gradient_checkpointing": False, "profile": True}),
    Run("cpu", OURS, "nf4", {"gradient_checkpointing": False, "quantization": "nf4"}),
    *peer_runs("cpu", peft="off"),
]


@dataclass(frozen=True)
class MemoryCase:
    shape: str  # a folder of configs/shapes
    kind: str  # ends the name of transformers' class: AutoModelFor...
    quantization: str
    batch: int = 4
    length: int = 512
    target_length: int = 128
    targets: tuple[str, ...] = ("q_proj", "v_proj")


MEMORY_CASES = {
    f"{case.shape}-{case.quantization}": case
    for case in [
        MemoryCase("whisper-large", "SpeechSeq2Seq", "int8", batch=8),
        MemoryCase("whisper-large", "SpeechSeq2Seq", "nf4", batch=8),
        MemoryCase("opt-6.7b", "CausalLM", "int8"),
        MemoryCase("opt-1.3b", "CausalLM", "int8"),
        MemoryCase("opt-1.3b", "CausalLM", "none"),
        MemoryCase("flan-t5-large", "Seq2SeqLM", "none", targets=("q", "v")),
    ]
}
