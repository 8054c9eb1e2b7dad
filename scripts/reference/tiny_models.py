"""Tiny random models of every family, written as Hugging Face folders.

Weights are far larger than a real initialization's, so that a wrong mask, scale or position moves
the loss. Widths are multiples of 8, which a GPU needs.
"""

import copy
import json
import string
import zlib
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

Config = dict[str, Any]

CORPUS = """
The quick brown fox jumps over the lazy dog, and the dog sleeps in the sun.
What is the capital of France? The capital of France is Paris.
This film is good. That film is bad. The other one is neither good nor bad.
Answer the question, then stop. The user asks and the assistant answers.
"""
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message['role'] + ': ' + message['content'] + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ 'assistant: ' }}{% endif %}"
)
TEXT_VOCABULARY = 301
TEXT_SPECIALS = ["<pad>", "<s>", "</s>"]
SPEECH_SPECIALS = [
    f"<|{name}|>"
    for name in ("endoftext", "startoftranscript", "en", "de", "translate", "transcribe")
] + ["<|notimestamps|>"]
RESIDUES = [
    "<cls>",
    "<pad>",
    "<eos>",
    "<unk>",
    *"LAGVSERTIDPKQNFYMHWCXBUZO.-",
    "<null_1>",
    "<mask>",
]
WORD_PIECES = [
    *(
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        ".",
        ",",
        "?",
        "the",
        "film",
        "is",
        "good",
        "bad",
    ),
    *string.ascii_lowercase,
    *(f"##{letter}" for letter in string.ascii_lowercase),
]

IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = IDS | {
    "vocab_size": 67,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 1024,
}
OPT = {
    "model_type": "opt",
    "vocab_size": 67,
    "hidden_size": 32,
    "ffn_dim": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
}
ESM = {
    "model_type": "esm",
    "vocab_size": len(RESIDUES),
    "pad_token_id": RESIDUES.index("<pad>"),
    "mask_token_id": RESIDUES.index("<mask>"),
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 66,
    "layer_norm_eps": 1e-5,
    "token_dropout": True,
    "position_embedding_type": "rotary",
}
BERT = {
    "vocab_size": 67,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 66,
}
GEMMA3 = DECODER | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 3,
    "sliding_window_pattern": 3,
    "sliding_window": 4,
    "head_dim": 24,
    "query_pre_attn_scalar": 20,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
GEMMA4 = DECODER | {
    "model_type": "gemma4_text",
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 4,
    "head_dim": 16,
    "global_head_dim": 32,
    "final_logit_softcapping": 3.0,
}
GEMMA4_LAYER_INPUTS = GEMMA4 | {
    "hidden_size_per_layer_input": 16,
    "vocab_size_per_layer_input": 67,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
}
GEMMA4_WIDE_KEYS = GEMMA4 | {
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "num_key_value_heads": 2,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
}
EXPERTS = DECODER | {"intermediate_size": 16, "num_local_experts": 8, "num_experts_per_tok": 4}
QWEN_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 4, "moe_intermediate_size": 16}
QWEN3_5 = DECODER | {
    "model_type": "qwen3_5_text",
    "full_attention_interval": 2,
    "head_dim": 32,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
    "rms_norm_eps": 1e-3,  # With less, the few tokens whose output is nearly 0 have all the error.
    "rope_parameters": {"rope_theta": 100.0, "mrope_section": [2, 1, 1], "mrope_interleaved": True},
}
GRANITE = {
    "tie_word_embeddings": True,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.15,
    "logits_scaling": 2.5,
}
# A short context puts most queries past the first.
MINISTRAL3 = DECODER | {
    "model_type": "ministral3",
    "head_dim": 16,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 10000.0,
        "factor": 128.0,
        "original_max_position_embeddings": 8,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "llama_4_scaling_beta": 0.3,
    },
}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 8,
    "patch_size": 2,
}
T5 = {
    "model_type": "t5",
    "vocab_size": 67,
    "d_model": 32,
    "d_kv": 16,
    "d_ff": 48,
    "num_heads": 2,
    "num_layers": 2,
    "decoder_start_token_id": 0,
}
WHISPER = {
    "model_type": "whisper",
    "vocab_size": 67,
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 64,
    "num_mel_bins": 16,
    "max_source_positions": 10,
    "max_target_positions": 64,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "decoder_start_token_id": 1,
    "begin_suppress_tokens": None,
}

MODELS: dict[str, Config] = {
    "llama": DECODER
    | {
        "model_type": "llama",
        "vocab_size": TEXT_VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    },
    "open_llama": DECODER
    | {
        "model_type": "llama",
        "head_dim": 100,
        "num_key_value_heads": 2,
        "attention_bias": True,
        "mlp_bias": True,
    },
    "mistral": DECODER | {"model_type": "mistral", "hidden_size": 48, "sliding_window": 4},
    "qwen2": DECODER | {"model_type": "qwen2", "tie_word_embeddings": True},
    "qwen3": DECODER
    | {"model_type": "qwen3", "head_dim": 24, "num_attention_heads": 4, "num_key_value_heads": 2},
    "granite": DECODER | GRANITE | {"model_type": "granite"},
    "granitemoe": EXPERTS | GRANITE | {"model_type": "granitemoe"},
    "mixtral": EXPERTS | {"model_type": "mixtral"},
    "qwen3_moe": DECODER
    | QWEN_EXPERTS
    | {"model_type": "qwen3_moe", "num_hidden_layers": 3, "mlp_only_layers": [1]},
    "gpt_oss": EXPERTS
    | {
        "model_type": "gpt_oss",
        "intermediate_size": 32,
        "head_dim": 16,
        "sliding_window": 4,
        "swiglu_limit": 1.5,
        "max_position_embeddings": 131072,
    },
    "qwen3_5": {
        "model_type": "qwen3_5",
        "text_config": QWEN3_5,
        "vision_config": {"depth": 1, "num_heads": 1, "num_position_embeddings": 4, "patch_size": 2}
        | {"hidden_size": 8, "intermediate_size": 8, "out_hidden_size": 32},
    },
    "qwen3_5_moe_text": QWEN3_5
    | QWEN_EXPERTS
    | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 32},
    "gemma2": DECODER
    | {
        "model_type": "gemma2",
        "head_dim": 24,
        "query_pre_attn_scalar": 20,
        "sliding_window": 4,
        "attn_logit_softcapping": 1.5,
        "final_logit_softcapping": 3.0,
    },
    "gemma4": {"model_type": "gemma4", "text_config": GEMMA4_LAYER_INPUTS},
    "gemma4_experts": GEMMA4_WIDE_KEYS
    | {"hidden_size_per_layer_input": 0, "enable_moe_block": True}
    | {"num_experts": 8, "top_k_experts": 4, "moe_intermediate_size": 16},
    "gemma4_unified": {
        "model_type": "gemma4_unified",
        "text_config": GEMMA4_WIDE_KEYS | {"model_type": "gemma4_unified_text"},
    },
    "smollm3": DECODER | {"model_type": "smollm3", "no_rope_layer_interval": 2},
    "gemma3_text": GEMMA3,
    "gemma3": {
        "model_type": "gemma3",
        "text_config": GEMMA3 | {"final_logit_softcapping": 0.5},  # which the whole model ignores
        "vision_config": VISION | {"vision_use_head": False},
        "mm_tokens_per_image": 4,
    },
    "ministral3": MINISTRAL3,
    "mistral3": {
        "model_type": "mistral3",
        "text_config": MINISTRAL3,
        "vision_config": VISION | {"head_dim": 8},
        "tie_word_embeddings": False,
    },
    "idefics3": {
        "model_type": "idefics3",
        "text_config": DECODER | {"model_type": "llama"},
        "vision_config": VISION,
    },
    "phi3": DECODER | {"model_type": "phi3", "sliding_window": 6},
    "gpt2": {
        "model_type": "gpt2",
        "vocab_size": TEXT_VOCABULARY,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 2,
        "n_positions": 128,
    },
    "gpt_neo": IDS
    | {
        "model_type": "gpt_neo",
        "vocab_size": 67,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_layers": 2,
        "num_heads": 2,
        "attention_types": [[["global", "local"], 1]],
        "window_size": 4,
        "max_position_embeddings": 64,
    },
    "opt": OPT,
    "opt_post_norm": OPT | {"do_layer_norm_before": False, "word_embed_proj_dim": 16},
    "bert": BERT | {"model_type": "bert"},
    "roberta": BERT | {"model_type": "roberta", "type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "modernbert": BERT
    | IDS
    | {
        "model_type": "modernbert",
        "cls_token_id": 1,
        "sep_token_id": 2,
        "num_hidden_layers": 3,
        "global_attn_every_n_layers": 2,
        "local_attention": 6,
        "classifier_pooling": "mean",
    },
    "esm": ESM,
    "esm_absolute": ESM | {"position_embedding_type": "absolute", "emb_layer_norm_before": True},
    # Few buckets and a short reach put short rows in the logarithmic and the last buckets.
    "t5": T5 | {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12},
    "flan_t5": T5
    | {
        "vocab_size": TEXT_VOCABULARY,
        "eos_token_id": 2,
        "num_heads": 3,
        "num_decoder_layers": 1,
        "feed_forward_proj": "gated-gelu",
        "tie_word_embeddings": False,
    },
    "whisper": WHISPER,
    # With a real model's 3,000 frames, for tests that start from audio files.
    "whisper_30s": WHISPER
    | {
        "vocab_size": TEXT_VOCABULARY,
        "d_model": 16,
        "encoder_attention_heads": 1,
        "decoder_attention_heads": 1,
        "encoder_layers": 1,
        "num_mel_bins": 80,
        "max_source_positions": 1500,
    },
}

PRETRAINING_CLASS = {
    "bert": "AutoModelForPreTraining",
    "roberta": "AutoModelForMaskedLM",
    "modernbert": "AutoModelForMaskedLM",
    "esm": "AutoModelForMaskedLM",
    "t5": "AutoModelForSeq2SeqLM",
    "whisper": "AutoModelForSpeechSeq2Seq",
} | dict.fromkeys(
    ("gemma3", "gemma4", "gemma4_unified", "mistral3", "idefics3", "qwen3_5"),
    "AutoModelForImageTextToText",
)
# Their gain is 1 + the stored weight.
NORMS_AROUND_ZERO = ("Gemma2RMSNorm", "Gemma3RMSNorm", "Qwen3_5RMSNorm", "Qwen3_5MoeRMSNorm")


def generator_for(name: str) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(name.encode()))


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


def randomize(model: Any, generator: torch.Generator) -> None:
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            noise = torch.randn(parameter.shape, generator=generator)
            if name in ("bias", "gate_up_proj_bias", "down_proj_bias"):
                values = 0.2 * noise
            elif name == "A_log":  # so that a state lasts from a few tokens to a whole row
                values = noise - 2.5
            elif parameter.dim() == 1:
                values = (0 if type(module).__name__ in NORMS_AROUND_ZERO else 1) + 0.2 * noise
            elif path.endswith(".experts"):
                transposed = getattr(module, "is_transposed", False)
                values = noise * parameter.shape[1 if transposed else 2] ** -0.5
            elif isinstance(module, torch.nn.Embedding):
                values = 0.5 * noise
            else:
                values = noise * parameter[0].numel() ** -0.5
            # These three do not scale their scores, and would attend to a single key.
            if model.config.model_type in ("t5", "gpt_neo") and path.endswith((".q", ".q_proj")):
                values *= 0.4
            if "gemma4" in model.config.model_type and path.endswith(".q_norm"):
                values *= 0.3
            # Rounding may change a token's last choice, which then should weigh little.
            if path.endswith((".gate", ".router", ".router.proj")) and name == "weight":
                values *= 3
            # One expert gets every token, and one gets none.
            if path.endswith("layers.1.mlp.router") and name == "bias":
                values[2], values[5] = 14, -30
            parameter.data.copy_(values)
        if hasattr(module, "layer_scalar"):
            module.layer_scalar.uniform_(0.7, 1.2, generator=generator)


def write_byte_level_tokenizer(folder: Path, specials: list[str], template: str) -> None:
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=TEXT_VOCABULARY,
        special_tokens=specials,
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS.splitlines(), trainer)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single=template, special_tokens=[(token, index) for index, token in enumerate(specials)]
    )
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def write_tokenizer(name: str, folder: Path) -> None:
    settings = {"tokenizer_class": "PreTrainedTokenizerFast"}
    templates = {"llama": "<s> $A", "gpt2": "$A", "flan_t5": "$A </s>"}
    if name in templates:
        write_byte_level_tokenizer(folder, TEXT_SPECIALS, templates[name])
        settings |= {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
        if name == "llama":
            settings["chat_template"] = CHAT_TEMPLATE
    elif name == "whisper_30s":
        template = "<|startoftranscript|> <|notimestamps|> $A <|endoftext|>"
        write_byte_level_tokenizer(folder, SPEECH_SPECIALS, template)
        settings |= dict.fromkeys(("pad_token", "bos_token", "eos_token"), "<|endoftext|>")
    elif name == "bert":
        (folder / "vocab.txt").write_text("\n".join(WORD_PIECES))
        settings = {"tokenizer_class": "BertTokenizer"}
    elif name.startswith("esm"):
        (folder / "vocab.txt").write_text("\n".join(RESIDUES))
        settings = {"tokenizer_class": "EsmTokenizer"}
    else:
        return
    write_json(folder / "tokenizer_config.json", settings)


def write_model(name: str, folder: Path) -> None:
    settings = MODELS[name]
    config = transformers.AutoConfig.for_model(**copy.deepcopy(settings))
    auto_class = PRETRAINING_CLASS.get(config.model_type, "AutoModelForCausalLM")
    model = getattr(transformers, auto_class).from_config(config)
    if name == "flan_t5":
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    randomize(model, generator_for(name))
    model.to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    if name == "flan_t5":  # Spelled as in the published folders.
        saved = json.loads((folder / "config.json").read_text())
        del saved["scale_decoder_outputs"]
        write_json(folder / "config.json", saved | {"tie_word_embeddings": False})
    write_tokenizer(name, folder)
