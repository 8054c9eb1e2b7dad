#!/usr/bin/env python3
"""Writes tests/fixtures/models: tiny models, and what transformers, PEFT and bitsandbytes compute.

  <model>/        a Hugging Face folder
  cases/<case>/   a PEFT adapter; case.json, with rows and losses; expected.safetensors, with every
                  gradient; and config.json where the case changes its model's
  adamw/          ten optimizer steps on `llama`

Name cases on the command line to write those alone.
"""

import json
import os
import shutil
import sys
import tempfile
import types
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# bitsandbytes' native CPU kernels need AVX-512 and round scales their own way. Without them it
# falls back to PyTorch ones, which follow its CUDA kernels.
sys.modules["bitsandbytes.backends.cpu.ops"] = types.ModuleType("ops")
os.environ["TORCHDYNAMO_DISABLE"] = "1"

# ruff: noqa: E402
import bitsandbytes.functional
import peft
import torch
import transformers
from safetensors.torch import save_file
from tiny_models import MODELS, Config, generator_for, write_json, write_model

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures/models"
IGNORED = -100
NEW_TOKENS = 8
SEQUENCE, TOKEN, MASKED = "sequence_classification", "token_classification", "masked_lm"
MULTI_LABEL = {
    "problem_type": "multi_label_classification",
    "architectures": ["BertForSequenceClassification"],
    "num_labels": 3,
}
# For each task, transformers' class and PEFT's task_type.
TASKS = {
    "causal_lm": ("AutoModelForCausalLM", "CAUSAL_LM"),
    "seq2seq": ("AutoModelForSeq2SeqLM", "SEQ_2_SEQ_LM"),
    "speech": ("AutoModelForSpeechSeq2Seq", None),
    SEQUENCE: ("AutoModelForSequenceClassification", "SEQ_CLS"),
    TOKEN: ("AutoModelForTokenClassification", "TOKEN_CLS"),
    MASKED: ("AutoModelForMaskedLM", None),
}

Row = dict[str, Any]
Tensors = dict[str, torch.Tensor]


@dataclass
class Case:
    model: str
    task: str = "causal_lm"
    lora: Config = field(default_factory=dict)
    config: Config = field(default_factory=dict)
    lengths: tuple[int, ...] = (12, 3, 29, 5, 17, 2, 9, 21)
    num_labels: int = 3
    double_quant: bool = True
    router_aux_loss_coef: float = 0

    def __post_init__(self) -> None:
        # bf16's error is a steady figure only over many labels, and many of ReLU's flips.
        # So it is over many of a router's.
        if self.task == SEQUENCE:
            self.lengths *= 6
        elif self.model in ("t5", "opt", "opt_post_norm"):
            self.lengths *= 3
        elif any("experts" in key for key in MODELS.get(self.model, ())):
            self.lengths *= 6


def targets(*names: str, **more: Any) -> Config:
    return {"target_modules": list(names), **more}


def rope_case(**config: Any) -> Case:
    return Case("llama", lora=targets("q_proj", "k_proj", r=2), config=config, lengths=(512, 7))


LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 256,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
FEW = targets("q_proj", "v_proj", "down_proj")
IN_TEXT_MODEL = {"target_modules": r"model\.(language|text)_model\..*\.(q|v|down)_proj"}
ON_EXPERTS = {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
LONG_ROPE = {
    "type": "longrope",
    "short_factor": [1.0, 1.1, 1.3, 1.6, 2.0, 2.5],
    "long_factor": [1.2, 2.0, 4.0, 8.0, 16.0, 32.0],
}
DORA = {"use_dora": True}
SOME_IDS = list(range(60, 4, -3))
SHORT_WINDOW = {"sliding_window": 4, "max_window_layers": 1, "layer_types": None}

CASES = {
    "llama": Case("llama"),
    "llama_rope_llama3": rope_case(rope_parameters=LLAMA3 | {"rope_theta": 500000.0}),
    "llama_rope_llama3_v4": rope_case(
        rope_parameters=None, rope_scaling=LLAMA3, rope_theta=500000.0
    ),
    "llama_rope_linear_v4": rope_case(
        rope_parameters=None, rope_scaling={"type": "linear", "factor": 4.0}
    ),
    "llama_rope_yarn": rope_case(rope_parameters=YARN | {"rope_theta": 10000.0}),
    "llama_patterns": Case(
        "llama",
        lora=targets(
            "k_proj",
            "v_proj",
            "up_proj",
            use_rslora=True,
            layers_to_transform=[1],
            rank_pattern={"k_proj": 17},
            alpha_pattern={"up_proj": 3},
        ),
        double_quant=False,
    ),
    "llama_sequence": Case("llama", SEQUENCE, FEW),
    "llama_token": Case("llama", TOKEN, FEW),
    "open_llama": Case("open_llama", lora={"r": 2}),
    "mistral": Case("mistral"),
    "mistral_no_window": Case("mistral", lora=FEW, config={"sliding_window": None}),
    "mistral_regression": Case("mistral", SEQUENCE, FEW, num_labels=1),
    "mistral_whole_modules": Case(
        "mistral", lora=targets("v_proj", modules_to_save=["embed_tokens", "lm_head", "norm"])
    ),
    "qwen2": Case("qwen2", config=SHORT_WINDOW | {"use_sliding_window": False}),
    "qwen2_window": Case("qwen2", lora=FEW, config=SHORT_WINDOW | {"use_sliding_window": True}),
    "qwen2_whole_tied_head": Case("qwen2", lora=targets("v_proj", modules_to_save=["lm_head"])),
    "qwen2_lora_on_tied_head": Case("qwen2", lora=targets("v_proj", "lm_head")),
    "qwen2_sequence": Case("qwen2", SEQUENCE, FEW),
    "qwen3": Case("qwen3"),
    "qwen3_token": Case("qwen3", TOKEN, FEW),
    "granite": Case("granite"),
    "smollm3": Case("smollm3"),
    "smollm3_window": Case(
        "smollm3",
        lora=FEW,
        config={"use_sliding_window": True, "sliding_window": 4}
        | dict.fromkeys(
            ["layer_types", "no_rope_layers", "rope_parameters", "tie_word_embeddings"]
        ),
    ),
    "smollm3_sequence": Case("smollm3", SEQUENCE, FEW),
    "gemma3_text": Case("gemma3_text"),
    "gemma3_text_v4": Case(
        "gemma3_text",
        lora=FEW,
        config={"rope_theta": 500.0, "rope_local_base_freq": 50.0, "sliding_window_pattern": 2}
        | {"rope_scaling": {"rope_type": "linear", "factor": 4.0}, "attn_logit_softcapping": 0.5}
        | dict.fromkeys(["layer_types", "rope_parameters", "tie_word_embeddings"]),
    ),
    "gemma3_text_whole_norms": Case(
        "gemma3_text", lora=targets("v_proj", modules_to_save=["q_norm", "input_layernorm", "norm"])
    ),
    "gemma3": Case("gemma3", lora=IN_TEXT_MODEL),
    "gemma3_sequence": Case("gemma3", SEQUENCE, IN_TEXT_MODEL),
    "ministral3": Case("ministral3"),
    "mistral3": Case("mistral3", lora=IN_TEXT_MODEL),
    "idefics3": Case("idefics3", lora=IN_TEXT_MODEL),
    "phi3": Case("phi3"),
    "phi3_token": Case("phi3", TOKEN, targets("qkv_proj")),
    # No row passes 24 tokens while it is continued.
    "phi3_long_rope": Case(
        "phi3",
        config={"rope_parameters": None, "rope_scaling": LONG_ROPE, "partial_rotary_factor": 0.75}
        | {"original_max_position_embeddings": 24},
        lengths=(12, 3, 29, 5, 25, 2, 16, 33),
    ),
    "gemma2": Case("gemma2"),
    "gemma2_token": Case("gemma2", TOKEN, FEW),
    "gemma4": Case("gemma4"),
    "gemma4_experts": Case(
        "gemma4_experts",
        lora=targets("q_proj", "k_proj", "down_proj", "router.proj", **ON_EXPERTS),
        config={"per_layer_config": None, "global_head_dim": 32, "num_global_key_value_heads": 1},
    ),
    "gemma4_unified": Case("gemma4_unified"),
    "mixtral": Case("mixtral"),
    "mixtral_balanced": Case("mixtral", lora=targets("v_proj", "gate"), router_aux_loss_coef=0.5),
    "mixtral_sequence": Case("mixtral", SEQUENCE, targets("v_proj", "w2")),
    "qwen3_moe": Case("qwen3_moe", lora=targets("q_proj", "o_proj", **ON_EXPERTS)),
    "qwen3_moe_normalized": Case(
        "qwen3_moe",
        lora=targets(target_parameters=["layers.0.mlp.experts.gate_up_proj"], r=17),
        config={"norm_topk_prob": True, "num_experts": 8, "num_local_experts": None},
    ),
    "granitemoe": Case("granitemoe", lora=targets("q_proj", "v_proj", **ON_EXPERTS)),
    "gpt_oss": Case("gpt_oss", lora=ON_EXPERTS),
    "qwen3_5": Case(
        "qwen3_5",
        lora={"target_modules": r"model\.language_model\..*proj.*"},
        lengths=(12, 3, 150, 5, 64, 2, 65, 21),
    ),
    "qwen3_5_moe": Case(
        "qwen3_5_moe_text",
        lora=targets("in_proj_qkv", "v_proj", "shared_expert_gate", **ON_EXPERTS),
    ),
    "gpt2": Case("gpt2"),
    "gpt2_layer_scale": Case(
        "gpt2",
        lora=targets("c_attn", modules_to_save=["ln_1"]),
        config={"scale_attn_by_inverse_layer_idx": True},
    ),
    "gpt2_sequence": Case("gpt2", SEQUENCE, targets("c_attn")),
    "gpt2_token": Case("gpt2", TOKEN, targets("c_attn")),
    "gpt_neo": Case("gpt_neo"),
    "gpt_neo_sequence": Case("gpt_neo", SEQUENCE, targets("q_proj", "v_proj")),
    "gpt_neo_token": Case("gpt_neo", TOKEN, targets("q_proj", "v_proj")),
    "opt": Case("opt"),
    "opt_post_norm": Case("opt_post_norm"),
    "opt_sequence": Case("opt_post_norm", SEQUENCE, targets("q_proj", "v_proj")),
    "bert_sequence": Case("bert", SEQUENCE),
    "bert_token": Case(
        "bert",
        TOKEN,
        targets("query", "value", modules_to_save=["token_type_embeddings", "position_embeddings"]),
    ),
    "roberta_sequence": Case("roberta", SEQUENCE),
    "xlm_roberta_token": Case(
        "roberta", TOKEN, targets("key", "dense"), config={"model_type": "xlm-roberta"}
    ),
    "modernbert_sequence": Case("modernbert", SEQUENCE),
    "modernbert_v4": Case(
        "modernbert",
        SEQUENCE,
        targets("Wqkv"),
        config={"global_rope_theta": 500.0, "local_rope_theta": 50.0, "classifier_pooling": "cls"}
        | {"global_attn_every_n_layers": 3, "layer_types": None, "rope_parameters": None},
    ),
    "modernbert_token": Case("modernbert", TOKEN, targets("Wo", modules_to_save=["mlp_norm"])),
    "esm_sequence": Case("esm", SEQUENCE),
    "esm_regression": Case("esm", SEQUENCE, targets("query", "value"), num_labels=1),
    "esm_token": Case("esm", TOKEN, targets("query", "key", "value", "dense")),
    "esm_absolute": Case("esm_absolute", TOKEN, targets("query", "value")),
    "bert_masked": Case("bert", MASKED),
    "roberta_masked": Case("roberta", MASKED, targets("query", "dense")),
    "modernbert_masked": Case("modernbert", MASKED, targets("Wqkv", "dense")),
    "esm_masked": Case("esm", MASKED, targets("query", "value", trainable_token_indices=[9, 5])),
    "bert_multi_label": Case("bert", SEQUENCE, targets("query", "value"), MULTI_LABEL),
    "llama_dora": Case("llama", lora=DORA),
    "qwen2_dora": Case("qwen2", lora=targets("q_proj", "v_proj", "up_proj", r=17, **DORA)),
    "gpt2_dora": Case("gpt2", lora=targets("c_attn", "c_proj", **DORA)),
    "gemma3_text_embedding": Case("gemma3_text", lora=targets("embed_tokens", "v_proj", r=3)),
    "esm_embedding": Case("esm", TOKEN, targets("word_embeddings", "value")),
    "qwen2_token_rows": Case("qwen2", lora=targets("v_proj", trainable_token_indices=SOME_IDS)),
    "llama_token_rows": Case(
        "llama",
        lora=targets(
            "v_proj", trainable_token_indices={"embed_tokens": SOME_IDS, "lm_head": SOME_IDS[3:]}
        ),
    ),
    "t5": Case("t5", "seq2seq"),
    "flan_t5": Case("flan_t5", "seq2seq", lengths=(12, 3, 150, 5)),
    "whisper": Case("whisper", "speech", lengths=(12, 3, 29, 5)),
}


def quantize_scales_as_cuda_does() -> None:
    """The PyTorch kernel divides a last, partial block by its scale, where the CUDA kernel
    multiplies by the reciprocal, and a tie then falls the other way. Zeros make the block whole."""
    functional: Any = bitsandbytes.functional
    quantize = functional.quantize_blockwise

    def padded(values: torch.Tensor, blocksize: int) -> tuple[torch.Tensor, Any]:
        whole = torch.nn.functional.pad(values, (0, -len(values) % blocksize))
        codes, state = quantize(whole, blocksize=blocksize)
        return codes[: len(values)].clone(), state

    functional.quantize_blockwise = padded


def set_up_libraries() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    quantize_scales_as_cuda_does()
    # Or a layer would repack its weights for the native kernels that are turned off above.
    layers: Any = bitsandbytes.nn.modules
    layers.has_avx512bf16 = lambda: False


def class_for(folder: Path, task: str) -> Any:
    is_multimodal = "text_config" in json.loads((folder / "config.json").read_text())
    if is_multimodal and task == "causal_lm":
        return transformers.AutoModelForImageTextToText
    return getattr(transformers, TASKS[task][0])


@torch.no_grad()
def round_experts(experts: Any, double_quant: bool) -> None:
    """transformers leaves fused experts unquantized. This rounds them as linears of their own."""
    functional: Any = bitsandbytes.functional
    if getattr(experts, "is_transposed", False):
        matrices = [*experts.gate_up_proj.mT, *experts.down_proj.mT]
    else:
        halves = [half for both in experts.gate_up_proj for half in both.chunk(2)]
        matrices = [*halves, *experts.down_proj]
    for matrix in matrices:
        packed = functional.quantize_4bit(
            matrix.float().contiguous(), quant_type="nf4", compress_statistics=double_quant
        )
        matrix.copy_(functional.dequantize_4bit(*packed))


def round_all_experts(model: Any, double_quant: bool) -> None:
    for module in model.modules():
        if type(module).__name__.endswith("Experts"):
            round_experts(module, double_quant)


def load_base(
    folder: Path, task: str, num_labels: int, dtype: torch.dtype, double_quant: bool | None
) -> Any:
    """The model in NF4, or unquantized if `double_quant` is None."""
    settings: Config = {"dtype": dtype, "attn_implementation": "eager"}
    if "expert" in (folder / "config.json").read_text():
        settings["experts_implementation"] = "eager"
    if task in (SEQUENCE, TOKEN):
        settings["num_labels"] = num_labels
    if double_quant is not None:
        settings["device_map"] = "cpu"
        settings["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=double_quant,
            bnb_4bit_compute_dtype=dtype,
            # By default a classifier may be quantized, and then PEFT cannot train it.
            llm_int8_skip_modules=["classifier", "score"] if task in (SEQUENCE, TOKEN) else None,
        )
    model = class_for(folder, task).from_pretrained(folder, **settings)
    if double_quant is not None:
        round_all_experts(model, double_quant)
    return model


def load_adapted(
    case: Case, folder: Path, adapter: Path, nf4: bool, dtype: torch.dtype = torch.float32
) -> Any:
    base = load_base(folder, case.task, case.num_labels, dtype, case.double_quant if nf4 else None)
    if case.router_aux_loss_coef:
        base.config.output_router_logits = True
        base.router_aux_loss_coef = case.router_aux_loss_coef
    model = peft.PeftModel.from_pretrained(base, adapter, is_trainable=True)
    # Evaluation mode turns the frozen model's own dropout off.
    return model.eval()


def save_adapter(model: Any, folder: Path) -> None:
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    config = json.loads((folder / "adapter_config.json").read_text())
    for key in ("target_modules", "target_parameters"):
        if isinstance(config[key], list):
            config[key].sort()
    write_json(folder / "adapter_config.json", config | {"base_model_name_or_path": None})


def write_random_adapter(case: Case, folder: Path, to: Path, generator: torch.Generator) -> None:
    settings = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear"} | case.lora
    config = peft.LoraConfig(task_type=TASKS[case.task][1], **settings)
    base = load_base(folder, case.task, case.num_labels, torch.float32, None)
    model = peft.get_peft_model(base, config)
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        noise = torch.randn(parameter.shape, generator=generator)
        if "lora_B" in name or "lora_embedding" in name:
            parameter.data.copy_(0.05 * noise)
        elif "lora_A" in name or "classifier" in name or "score" in name:
            parameter.data.copy_(noise * parameter.shape[-1] ** -0.5)
        else:
            parameter.data.add_(0.05 * noise)
    save_adapter(model, to)


def make_rows(case: Case, config: Config, generator: torch.Generator) -> list[Row]:
    config = config.get("text_config", config)

    def integers(low: int, high: int, count: int) -> list[int]:
        return [int(value) for value in torch.randint(low, high, (count,), generator=generator)]

    def tokens(count: int) -> list[int]:
        return integers(4, config.get("mask_token_id") or config["vocab_size"], count)

    rows: list[Row] = []
    for index, length in enumerate(case.lengths):
        ids = tokens(length)
        if config["model_type"] == "esm" and length == 12:
            ids[3] = ids[7] = config["mask_token_id"]
        if case.model == "roberta" and length == 12:
            ids[5] = config["pad_token_id"]
        if case.task == "causal_lm":
            prompt = length // 3 if index % 2 else 0
            rows.append({"input_ids": ids, "labels": [IGNORED] * prompt + ids[prompt:]})
        elif case.task == "seq2seq":
            rows.append({"input_ids": ids, "labels": tokens(min(case.lengths[index - 1], 40))})
        elif case.task == "speech":
            rows.append({"labels": ids})
        elif case.task == MASKED:
            labels = [token if at % 2 else IGNORED for at, token in enumerate(tokens(length))]
            rows.append({"input_ids": ids, "labels": labels})
        elif "problem_type" in case.config:
            flags = [float(flag) for flag in integers(0, 2, case.num_labels)]
            rows.append({"input_ids": ids, "labels": flags})
        elif case.task == TOKEN:
            labels = [IGNORED, *integers(0, case.num_labels, length - 1)]
            rows.append({"input_ids": ids, "labels": labels})
        elif case.num_labels == 1:
            rows.append({"input_ids": ids, "label": integers(-8, 8, 1)[0] / 4 + 0.125})
        else:
            rows.append({"input_ids": ids, "label": integers(0, case.num_labels, 1)[0]})
    return rows


def inputs_of(rows: list[Row], features: torch.Tensor | None) -> list[Tensors]:
    """Each row as a batch of its own, so that no padding plays a part."""
    batches = [
        {"labels" if key == "label" else key: torch.tensor([value]) for key, value in row.items()}
        for row in rows
    ]
    if features is not None:
        for batch, clip in zip(batches, features, strict=True):
            batch["input_features"] = clip.T[None].float()
    return batches


def forward_and_backward(model: Any, task: str, batches: list[Tensors]) -> tuple[float, Tensors]:
    """The mean loss over all labels; and each label's loss, and a classifier's logits."""
    total, losses, all_logits = torch.zeros(()), [], []
    for batch in batches:
        output = model(**batch)
        logits, labels = output.logits.float(), batch["labels"]
        if task == "causal_lm":
            logits, labels = logits[:, :-1], labels[:, 1:]
        if labels.shape != logits.shape:
            logits, labels = logits[labels != IGNORED], labels[labels != IGNORED]
        if labels.shape == logits.shape:
            losses.append(output.loss[None])
        elif labels.is_floating_point():
            losses.append((logits[:, 0] - labels) ** 2)
        else:
            losses.append(torch.nn.functional.cross_entropy(logits, labels, reduction="none"))
        all_logits.append(logits)
        total = total + output.loss * len(labels)
    outputs = {"losses": torch.cat(losses).detach()}
    if task in (SEQUENCE, TOKEN):
        outputs["logits"] = torch.cat(all_logits).detach()
    loss = total / len(outputs["losses"])
    if loss.requires_grad:
        torch.autograd.backward(loss)
    return loss.item(), outputs


def gradients_of(model: Any) -> Tensors:
    def stored_name(name: str) -> str:
        name = name.removeprefix("base_model.model.")
        name = name.replace(".modules_to_save.default", "").replace(".default", "")
        return name.replace("magnitude_vector.weight", "magnitude_vector")

    return {
        stored_name(name): parameter.grad.float().contiguous()
        for name, parameter in model.named_parameters()
        if parameter.grad is not None
    }


@torch.no_grad()
def greedy_answer(
    model: Any, task: str, batch: Tensors, start: list[int] | None = None
) -> list[int]:
    """Continues the row, or answers it, with no cache and no stopping."""
    inputs = {key: value for key, value in batch.items() if key != "labels"}
    key = "input_ids" if task == "causal_lm" else "decoder_input_ids"
    if task != "causal_lm":
        inputs[key] = torch.tensor([start or [model.config.decoder_start_token_id]])
    settings = model.generation_config
    for step in range(NEW_TOKENS):
        logits = model(**inputs, use_cache=False).logits[:, -1:]
        logits[..., settings.suppress_tokens or []] = -torch.inf
        if step == 0:
            logits[..., settings.begin_suppress_tokens or []] = -torch.inf
        inputs[key] = torch.cat([inputs[key], logits.argmax(-1)], dim=1)
    return [int(token) for token in inputs[key][0, -NEW_TOKENS:]]


def bf16_errors(model: Any, task: str, batches: list[Tensors], exact: Tensors) -> Config:
    """How far bf16 training, run as Trainer runs it, is from fp32."""
    with torch.autocast("cpu", torch.bfloat16):
        _, outputs = forward_and_backward(model, task, batches)
    gradients = gradients_of(model)
    error = torch.cat([(value - exact[name]).flatten() for name, value in gradients.items()])
    whole = torch.cat([exact[name].flatten() for name in gradients])
    return {
        "losses": (outputs["losses"] - exact["losses"]).square().mean().sqrt().item(),
        "gradients": (error.norm() / whole.norm()).item(),
    }


def write_case(name: str, case: Case, folder: Path) -> None:
    """`folder` is a scratch copy of the case's model."""
    to = FIXTURES / "cases" / name
    shutil.rmtree(to, ignore_errors=True)
    to.mkdir(parents=True)
    generator = generator_for(name)
    config = json.loads((folder / "config.json").read_text()) | case.config
    if case.config:
        config = {k: v for k, v in config.items() if v is not None or k == "sliding_window"}
        write_json(folder / "config.json", config)
        write_json(to / "config.json", config)
    write_random_adapter(case, folder, to, generator)

    rows = make_rows(case, config, generator)
    tensors: Tensors = {}
    if case.task == "speech":
        shape = (len(rows), 2 * config["max_source_positions"], config["num_mel_bins"])
        tensors["features"] = torch.randn(shape, generator=generator).bfloat16()
    batches = inputs_of(rows, tensors.get("features"))

    record: Config = {key: getattr(case, key) for key in ("model", "task", "num_labels")}
    record |= {"double_quant": case.double_quant, "rows": rows}
    if case.router_aux_loss_coef:
        record["router_aux_loss_coef"] = case.router_aux_loss_coef
    for base, nf4 in (("plain", False), ("nf4", True)):
        model = load_adapted(case, folder, to, nf4)
        loss, exact = forward_and_backward(model, case.task, batches)
        exact |= gradients_of(model)
        tensors |= {f"{base}.{key}": value for key, value in exact.items()}
        rounded = load_adapted(case, folder, to, nf4, torch.bfloat16)
        record[base] = {"loss": loss, "bf16": bf16_errors(rounded, case.task, batches, exact)}
        if not nf4 and case.task not in (SEQUENCE, TOKEN, MASKED):
            answers = [greedy_answer(model, case.task, batch) for batch in batches]
            record["greedy"] = [token for answer in answers for token in answer]
    (to / "case.json").write_text(json.dumps(record, separators=(",", ":")) + "\n")
    save_file(tensors, to / "expected.safetensors")
    print(name, record["plain"], record["nf4"], flush=True)


def write_adamw_run() -> None:
    to, folder, case = FIXTURES / "adamw", FIXTURES / "llama", Case("llama")
    options: Config = {
        "quantization": "nf4",
        "shuffle": False,
        "per_device_train_batch_size": 4,
        "max_steps": 10,
        "learning_rate": 5e-3,
        "lr_scheduler_type": "linear",
        "warmup_steps": 3,
        "weight_decay": 0.1,
        "max_grad_norm": 1.5,
        "adam_epsilon": 1e-4,
        "logging_steps": 1,
    }
    generator = generator_for("adamw")
    write_random_adapter(case, folder, to / "start", generator)
    case.lengths = tuple(int(n) for n in torch.randint(3, 30, (20,), generator=generator))
    rows = make_rows(case, MODELS["llama"], generator)
    (to / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (to / "options.yaml").write_text("".join(f"{k}: {json.dumps(v)}\n" for k, v in options.items()))

    model = load_adapted(case, folder, to / "start", nf4=True)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(
        parameters,
        lr=options["learning_rate"],
        eps=options["adam_epsilon"],
        weight_decay=options["weight_decay"],
    )
    schedule = transformers.get_scheduler(
        options["lr_scheduler_type"], optimizer, options["warmup_steps"], options["max_steps"]
    )
    steps = []
    for step in range(options["max_steps"]):
        size = options["per_device_train_batch_size"]
        batches = inputs_of(rows[step * size % len(rows) :][:size], None)
        loss, _ = forward_and_backward(model, case.task, batches)
        norm = torch.nn.utils.clip_grad_norm_(parameters, options["max_grad_norm"]).item()
        rate = schedule.get_last_lr()[0]
        steps.append({"step": step + 1, "loss": loss, "grad_norm": norm, "learning_rate": rate})
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    (to / "metrics.jsonl").write_text("".join(json.dumps(step) + "\n" for step in steps))
    save_adapter(model, to / "end")


def main() -> None:
    set_up_libraries()
    if not sys.argv[1:]:
        for name in MODELS:
            write_model(name, FIXTURES / name)
        write_adamw_run()
    for name in sys.argv[1:] or CASES:
        if not (FIXTURES / CASES[name].model).exists():
            write_model(CASES[name].model, FIXTURES / CASES[name].model)
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copytree(FIXTURES / CASES[name].model, scratch, dirs_exist_ok=True)
            write_case(name, CASES[name], Path(scratch))


if __name__ == "__main__":
    main()
