#!/usr/bin/env python3
"""Checks that PEFT loads the adapters that shardtune trains, and predicts what shardtune does.

For each family and task it trains a tiny model in NF4 with the built program, and loads it by
running the example in its model card. It then compares `eval` and `predict` with PEFT under two
seeds, so that a head left out of the adapter would show, and with transformers on the merged model.
The cases in PRETRAINED do the same with real models from the hub, and run only when named.

usage: check_adapters.py [CASE...]    SHARDTUNE names the program; the default is build/shardtune
"""

import contextlib
import functools
import gc
import json
import os
import subprocess
import sys
import tempfile
import warnings
import wave
from pathlib import Path
from typing import Any

import huggingface_hub
import model_parity as reference
import torch
import transformers
from model_parity import FIXTURES, MASKED, NEW_TOKENS, SEQUENCE, TOKEN, Case, Row, Tensors
from tiny_models import CORPUS, generator_for

PROGRAM = os.environ.get("SHARDTUNE", str(FIXTURES.parents[2] / "build/shardtune"))
TOLERANCE = 1e-4
CLASSES = ["neg", "neu", "pos"]
TRANSCRIPTS = ["The dog sleeps.", "Paris", "This film is good."]
SAMPLE_RATE = 16000

WITH_EVERY_HEAD = (
    "llama",
    "mistral",
    "ministral3",
    "qwen2",
    "qwen3",
    "smollm3",
    "phi3",
    "gemma2",
    "mixtral",
    "qwen3_moe",
    "gpt_oss",
    "gpt2",
    "gpt_neo",
)
DECODERS = (*WITH_EVERY_HEAD, "opt_post_norm", "gemma3_text", "gemma3", "qwen3_5")
WITHOUT_CLASSIFIERS = (
    *("granite", "granitemoe", "mistral3", "idefics3", "qwen3_5_moe_text"),
    *("gemma4", "gemma4_experts", "gemma4_unified"),
)
ENCODERS = ("esm", "bert", "roberta", "modernbert")
ADDED = {"added_tokens": "<a>,<b>,<c>"}
ON_EMBEDDING = {"lora_target_modules": "embed_tokens,v_proj"}
CASES = (
    {name: Case(name) for name in (*DECODERS, *WITHOUT_CLASSIFIERS, "open_llama", "opt")}
    | {f"{name}_sequence": Case(name, SEQUENCE) for name in (*DECODERS, *ENCODERS)}
    | {f"{name}_token": Case(name, TOKEN) for name in (*WITH_EVERY_HEAD, *ENCODERS)}
    | {name: Case(name, "seq2seq") for name in ("t5", "flan_t5")}
    | {f"{name}_masked": Case(name, MASKED) for name in ENCODERS}
    | {f"{name}_dora": Case(name, lora=reference.DORA) for name in ("llama", "gpt2", "gemma3")}
    | {f"{name}_added": Case(name, lora=ADDED) for name in ("llama", "gpt2")}
    | {f"{name}_added": Case(name, MASKED, ADDED) for name in ("bert", "esm")}
    | {f"{name}_embedding": Case(name, lora=ON_EMBEDDING) for name in ("llama", "qwen2", "gemma2")}
    | {
        "esm_regression": Case("esm", SEQUENCE, num_labels=1),
        "bert_multi_label": Case("bert", SEQUENCE, config=reference.MULTI_LABEL),
        "flan_t5_added": Case("flan_t5", "seq2seq", ADDED),
        "bert_untied": Case("bert", MASKED, {"lora_target_modules": "word_embeddings,query"}),
        "roberta_untied": Case("roberta", MASKED, {"lora_target_modules": "word_embeddings,key"}),
        "bert_added_sequence": Case("bert", SEQUENCE, ADDED),
        "llama_added_whole": Case(
            "llama", lora=ADDED | {"modules_to_save": "embed_tokens,lm_head"}
        ),
        "whisper": Case("whisper_30s", "speech"),
        "llama_whole": Case("llama", lora={"modules_to_save": "embed_tokens,lm_head,norm"}),
        "gemma3_whole": Case("gemma3", lora={"modules_to_save": "embed_tokens,lm_head,norm"}),
        "mistral3_whole": Case("mistral3", lora={"modules_to_save": "norm"}),
        "mixtral_router": Case("mixtral", lora={"lora_target_modules": "gate,w2"}),
        "qwen2_tied_whole": Case("qwen2", lora={"modules_to_save": "embed_tokens,lm_head"}),
        "qwen2_tied_lora": Case("qwen2", lora={"lora_target_modules": "v_proj,lm_head"}),
    }
)
PRETRAINED = {
    name: Case(name, task)
    for name, task in {
        "openai-community/gpt2": "causal_lm",
        "EleutherAI/gpt-neo-125m": "causal_lm",
        "HuggingFaceTB/SmolLM2-135M-Instruct": "causal_lm",
        "HuggingFaceTB/SmolVLM-256M-Instruct": "causal_lm",
        "ibm-granite/granite-3.1-1b-a400m-instruct": "causal_lm",
        "answerdotai/ModernBERT-base": SEQUENCE,
        "facebook/esm2_t6_8M_UR50D": SEQUENCE,
        "google-bert/bert-base-uncased": SEQUENCE,
        "FacebookAI/roberta-base": SEQUENCE,
        "FacebookAI/xlm-roberta-base": SEQUENCE,
        "google/flan-t5-small": "seq2seq",
        "openai/whisper-tiny": "speech",
    }.items()
}


def folder_of(case: Case) -> Path:
    if case.model not in PRETRAINED:
        return FIXTURES / case.model
    wanted = ["*.json", "*.txt", "model.safetensors"]
    return Path(huggingface_hub.snapshot_download(case.model, allow_patterns=wanted))


def shardtune(command: str, **options: object) -> list[Any]:
    """The JSON lines that a command prints."""
    flags = [f"--{key}={value}" for key, value in (options | {"device": "cpu"}).items()]
    done = subprocess.run([PROGRAM, command, *flags], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


@functools.cache
def tokenizer_of(folder: Path) -> Any:
    if not (folder / "tokenizer_config.json").exists():
        return None
    return transformers.AutoTokenizer.from_pretrained(folder)


def text_rows(case: Case, tokenizer: Any) -> tuple[list[Row], list[Tensors]]:
    rows: list[Row] = []
    tokenized: list[Row] = []
    for index, text in enumerate(CORPUS.strip().splitlines()):
        if case.task == SEQUENCE:
            protein = "".join(letter for letter in text.upper() if letter in "ACDEFGHIKLMNPQRSTVWY")
            sequence = protein if "esm" in case.model else text
            rows.append({"sequence": sequence, "label": CLASSES[index % 3]})
            tokenized.append({"input_ids": tokenizer.encode(sequence), "label": index % 3})
        elif case.task == "seq2seq":
            rows.append({"source": text, "target": text[:20]})
            ids, labels = tokenizer.encode(text), tokenizer.encode(text[:20])
            tokenized.append({"input_ids": ids, "labels": labels})
        else:
            ids = tokenizer.encode(text)
            rows.append({"input_ids": ids, "labels": ids})
            tokenized.append(rows[-1])
    return rows, reference.inputs_of(tokenized, None)


def speech_rows(model: Path, scratch: Path) -> tuple[list[Row], list[Tensors]]:
    tokenizer, extractor = tokenizer_of(model), transformers.WhisperFeatureExtractor()
    rows, batches = [], []
    for index, text in enumerate(TRANSCRIPTS):
        noise = torch.randn(SAMPLE_RATE * (index + 1), generator=generator_for(text))
        samples = (3000 * noise).to(torch.int16).numpy()
        with wave.open(str(scratch / f"{index}.wav"), "wb") as clip:
            clip.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            clip.writeframes(samples.tobytes())
        rows.append({"file_name": f"{index}.wav", "transcription": text, "language": "de"})
        spelled = f"<|de|><|transcribe|><|notimestamps|>{text}<|endoftext|>"
        features = extractor(samples / 32768, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        labels = tokenizer.encode(spelled, add_special_tokens=False, return_tensors="pt")
        batches.append({"input_features": features.input_features, "labels": labels})
    return rows, batches


def rows_of(name: str, case: Case, scratch: Path) -> tuple[list[Row], list[Tensors]]:
    """The same rows for shardtune and for PEFT."""
    model = folder_of(case)
    if case.task == "speech":
        return speech_rows(model, scratch)
    if name in PRETRAINED:
        return text_rows(case, tokenizer_of(model))
    config = json.loads((model / "config.json").read_text())
    rows = reference.make_rows(case, config, generator_for(name))
    if "added_tokens" in case.lora:
        for index, row in enumerate(rows):
            row["input_ids"][-1] = len(tokenizer_of(model)) + index % 3
            if case.task != SEQUENCE:
                row["labels"][-1] = row["input_ids"][-1]
    return rows, reference.inputs_of(rows, None)


def expected_answer(model: Any, case: Case, batch: Tensors, tokenizer: Any) -> object:
    start = None
    if case.task == "speech":
        start = [model.config.decoder_start_token_id, *batch["labels"][0, :3].tolist()]
    ids = reference.greedy_answer(model, case.task, batch, start)
    end = model.config.get_text_config().eos_token_id
    if end in ids:
        ids = ids[: ids.index(end)]
    return tokenizer.decode(ids, skip_special_tokens=case.task == "speech") if tokenizer else ids


@torch.no_grad()
def distance(model: Any, case: Case, batch: Tensors, line: Row, tokenizer: Any) -> float:
    if case.task not in (SEQUENCE, TOKEN, MASKED):
        return float(line["prediction"] != expected_answer(model, case, batch, tokenizer))
    logits = model(input_ids=batch["input_ids"]).logits[0]
    if case.task == MASKED:
        ids = logits.argmax(-1)[batch["labels"][0] != reference.IGNORED].tolist()
        return float(line["prediction"] != [tokenizer.decode(i) if tokenizer else i for i in ids])
    if case.num_labels == 1:
        return float((logits - line["prediction"]).abs())
    rows = line["probabilities"] if case.task == TOKEN else [line["probabilities"]]
    ours = torch.tensor([[row[name] for name in CLASSES] for row in rows])
    theirs = logits.sigmoid() if "problem_type" in case.config else logits.softmax(-1)
    return float((ours - theirs).abs().max())


def load_as_the_card_says(adapter: Path, case: Case) -> Any:
    example = (adapter / "README.md").read_text().split("```python\n")[1].split("```")[0]
    # Some of the tiny models lack these files.
    for name, file in (("tokenizer", "tokenizer"), ("processor", "preprocessor")):
        if not (folder_of(case) / f"{file}_config.json").exists():
            example = example.split(f"\n{name} = ")[0]
    names: dict[str, Any] = {}
    with contextlib.chdir(adapter):
        exec(example, names)
    model = names["model"].eval()
    reference.round_all_experts(model, double_quant=True)  # which the card says transformers omits
    if case.task in (SEQUENCE, TOKEN) and case.num_labels > 1:
        assert list(model.config.id2label.values()) == CLASSES
    return model


def merged_loss(adapter: Path, case: Case, batches: list[Tensors]) -> float:
    folder = adapter.parent / "merged"
    shardtune("merge", adapter_name_or_path=adapter, to=folder, dtype="fp32")
    loader = reference.class_for(folder, case.task)
    model, report = loader.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"], report
    return reference.forward_and_backward(model, case.task, batches)[0]


@torch.no_grad()
def check(name: str, case: Case, scratch: Path) -> bool:
    rows, batches = rows_of(name, case, scratch)
    data, inputs = scratch / "rows.jsonl", scratch / "inputs.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    inputs.write_text(
        "".join(json.dumps({k: row[k] for k in row if "label" not in k}) + "\n" for row in rows)
    )
    options = dict(case.lora)
    if case.task in (SEQUENCE, TOKEN) and case.num_labels > 1:
        options["class_names"] = ",".join(CLASSES)
    shardtune(
        "train",
        model_name_or_path=folder_of(case),
        task=case.task,
        train_file=data,
        output_dir=scratch / "run",
        max_steps=2 if name in PRETRAINED else 4,
        learning_rate=2e-4 if name in PRETRAINED else 3e-3,
        **options,
    )
    adapter = scratch / "run/adapter"
    (metrics,) = shardtune("eval", adapter_name_or_path=adapter, validation_file=data)
    if case.task == MASKED:
        filled = scratch / "filled.jsonl"
        shardtune(
            "eval", adapter_name_or_path=adapter, validation_file=data, predictions_file=filled
        )
        lines = [json.loads(line) for line in filled.read_text().splitlines()]
    else:
        lines = shardtune(
            "predict", adapter_name_or_path=adapter, input_file=inputs, max_new_tokens=NEW_TOKENS
        )
    tokenizer = tokenizer_of(adapter if "added_tokens" in case.lora else folder_of(case))

    loss_gap = prediction_gap = 0.0
    for seed in (1, 2):
        torch.manual_seed(seed)
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "error", message=".*(missing adapter keys|Unexpected keyword).*"
            )
            model = load_as_the_card_says(adapter, case)
        loss, _ = reference.forward_and_backward(model, case.task, batches)
        loss_gap = max(loss_gap, abs(loss - metrics["eval_loss"]))
        for batch, line in zip(batches, lines, strict=True):
            prediction_gap = max(prediction_gap, distance(model, case, batch, line, tokenizer))
        # Three copies of a real model would not fit.
        del model
        gc.collect()
    merged_gap = abs(merged_loss(adapter, case, batches) - metrics["eval_loss"])
    print(
        f"{name:24} loss differs by {loss_gap:.1e}, predictions by {prediction_gap:.1e}, "
        f"the merged loss by {merged_gap:.1e}"
    )
    return max(loss_gap, prediction_gap, merged_gap) < TOLERANCE


def main() -> None:
    reference.set_up_libraries()
    failed = []
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            if not check(name, (CASES | PRETRAINED)[name], Path(scratch)):
                failed.append(name)
    if failed:
        sys.exit(f"PEFT disagrees on {', '.join(failed)}")


if __name__ == "__main__":
    main()
