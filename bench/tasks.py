#!/usr/bin/env python3
"""Fine-tunes a real model of each kind with shardtune and with PEFT, and compares held-out metrics.

Both start from one adapter and see the same tokens in the same order. PyTorch computes PEFT's loss;
`shardtune eval` computes the other metric of both adapters. The exit status is 1 if a loss does not
improve, or if the two end more than 2% apart. docs/models.md describes the data folder.
"""

import argparse
import csv
import math
import random
import sys
import tempfile
import traceback
import wave
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import peft
import torch
import torch_side
import transformers
from program import ROOT, Row, Shardtune, read_rows, write_rows
from results import Results

TOLERANCE = 0.02
WARM_UP_STEPS = 2
SAMPLE_RATE = 16000
# For each task, the end of transformers' class name and PEFT's task_type.
KINDS = {
    "causal_lm": ("CausalLM", "CAUSAL_LM"),
    "seq2seq": ("Seq2SeqLM", "SEQ_2_SEQ_LM"),
    "speech": ("SpeechSeq2Seq", None),
    "sequence_classification": ("SequenceClassification", "SEQ_CLS"),
    "token_classification": ("TokenClassification", "TOKEN_CLS"),
}


@dataclass(frozen=True)
class Trial:
    model: str
    task: str
    file: str
    columns: dict[str, str]  # from shardtune's names to the file's
    metric: str
    targets: list[str]
    rows: tuple[int, int]  # to train on, and held out
    epochs: int = 1
    batch: int = 4
    learning_rate: float = 1e-3
    options: Row = field(default_factory=dict)
    # PEFT's target_parameters. transformers cannot quantize those, so then neither side does.
    experts: list[str] | None = None
    # If set, `model` lends its tokenizer to random weights in this family's default shape.
    random_family: str | None = None


def text_trial(model: str, targets: list[str]) -> Trial:
    return Trial(
        model,
        "causal_lm",
        "reviews/train.csv",
        {"text": "text"},
        "perplexity",
        targets,
        (64, 16),
        options={"max_length": 96},
    )


def review_trial(model: str, targets: list[str]) -> Trial:
    return Trial(
        model,
        "sequence_classification",
        "reviews/train.csv",
        {"text": "text", "label": "label"},
        "accuracy",
        targets,
        (240, 60),
        batch=8,
        options={"max_length": 128},
    )


def protein_trial(task: str, file: str, columns: dict[str, str]) -> Trial:
    return Trial(
        "facebook/esm2_t6_8M_UR50D",
        task,
        file,
        {"sequence": "sequence"} | columns,
        "accuracy",
        ["query", "key", "value"],
        (200, 50),
        epochs=2,
        batch=8,
        learning_rate=2e-3,
        options={"max_length": 128},
    )


TRIALS = {
    "esm2-sequence": protein_trial(
        "sequence_classification", "proteins/localization.csv", {"label": "location"}
    ),
    "esm2-token": protein_trial(
        "token_classification", "proteins/secondary_structure.csv", {"labels": "labels"}
    ),
    "bert-base": review_trial("google-bert/bert-base-uncased", ["query", "value"]),
    "modernbert-base": review_trial("answerdotai/ModernBERT-base", ["Wqkv"]),
    "flan-t5-small": Trial(
        "google/flan-t5-small",
        "seq2seq",
        "summaries/dialogsum.jsonl",
        {"source": "dialogue", "target": "summary"},
        "rouge_l",
        ["q", "v"],
        (96, 24),
        learning_rate=2e-3,
        options={"max_new_tokens": 48},
    ),
    "whisper-tiny": Trial(
        "openai/whisper-tiny",
        "speech",
        "speech/metadata.csv",
        {"audio": "file_name", "text": "transcription"},
        "wer",
        ["q_proj", "v_proj"],
        (14, 7),
        epochs=2,
        batch=2,
        options={"language": "en", "max_new_tokens": 24},
    ),
    "gpt2": text_trial("openai-community/gpt2", ["c_attn"]),
    "gpt-neo-125m": text_trial("EleutherAI/gpt-neo-125m", ["q_proj", "v_proj"]),
    "granite-1b-a400m": replace(
        text_trial("ibm-granite/granite-3.1-1b-a400m-instruct", ["q_proj", "v_proj"]),
        experts=["experts.gate_up_proj", "experts.down_proj"],
        learning_rate=3e-4,
    ),
    "opt-125m-random": replace(
        text_trial("openai-community/gpt2", ["q_proj", "v_proj"]), random_family="opt"
    ),
}


def write_random_model(family: str, tokenizer: str, folder: Path) -> str:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    return str(folder)


def read_clip(path: Path) -> tuple[torch.Tensor, int]:
    with wave.open(str(path)) as clip:
        data = bytearray(clip.readframes(clip.getnframes()))
        return torch.frombuffer(data, dtype=torch.int16).float(), clip.getframerate()


def resampled(source: Path, to: Path) -> str:
    """Both sides read this copy, so that their resamplers play no part."""
    samples, rate = read_clip(source)
    spectrum = torch.fft.rfft(samples, norm="forward")
    samples = torch.fft.irfft(spectrum, len(samples) * SAMPLE_RATE // rate, norm="forward")
    with wave.open(str(to), "wb") as clip:
        clip.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        clip.writeframes(samples.clamp(-32768, 32767).to(torch.int16).numpy().tobytes())
    return str(to)


def rows_of(trial: Trial, data: Path, scratch: Path) -> list[Row]:
    path = data / trial.file
    with path.open(newline="") as file:
        table = list(csv.DictReader(file)) if path.suffix == ".csv" else read_rows(path)
    rows = [{ours: row[theirs] for ours, theirs in trial.columns.items()} for row in table]
    if trial.task == "speech":
        rows = [
            row | {"audio": resampled(path.parent / row["audio"], scratch / row["audio"])}
            for row in rows
            if row["audio"].endswith(".wav")
        ]
    random.Random(0).shuffle(rows)
    return rows[: sum(trial.rows)]


def collate(rows: list[Row], config: Any, device: str) -> Row:
    def padded(lists: list[list[int]], pad: int) -> torch.Tensor:
        longest = max(map(len, lists))
        return torch.tensor([each + [pad] * (longest - len(each)) for each in lists], device=device)

    labels = [row["labels" if "labels" in row else "label"] for row in rows]
    if isinstance(labels[0], list):
        batch = {"labels": padded(labels, torch_side.NO_LABEL)}
    else:
        batch = {"labels": torch.tensor(labels, device=device)}
    if "audio" in rows[0]:
        clips = [(read_clip(Path(row["audio"]))[0] / 32768).numpy() for row in rows]
        extract = transformers.WhisperFeatureExtractor(config.num_mel_bins)
        features = extract(clips, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        return batch | {"input_features": features.to(device, torch_side.compute_dtype(device))}
    return batch | {
        "input_ids": padded([row["input_ids"] for row in rows], config.pad_token_id or 0),
        "attention_mask": padded([[1] * len(row["input_ids"]) for row in rows], 0),
    }


class Experiment:
    def __init__(self, args: argparse.Namespace, trial: Trial, scratch: Path) -> None:
        self.trial, self.scratch, self.device = trial, scratch, args.device
        self.shardtune = Shardtune(args.program, args.time_limit)
        self.folder = str(args.models / Path(trial.model).name) if args.models else trial.model
        if trial.random_family:
            self.folder = write_random_model(trial.random_family, self.folder, scratch / "model")
        rows = rows_of(trial, args.data, scratch)
        self.train = write_rows(scratch / "train.jsonl", rows[: trial.rows[0]])
        self.held_out = write_rows(scratch / "held-out.jsonl", rows[trial.rows[0] :])
        self.classes = tuple(
            sorted({name for row in rows for name in row.get("labels", [row.get("label")]) if name})
        )
        self.options = trial.options | {
            "model_name_or_path": self.folder,
            "task": trial.task,
            "device": args.device,
            "quantization": "none" if trial.experts else "nf4",
        }
        if self.classes:
            self.options["class_names"] = self.classes

    def load_peft(self) -> Any:
        kind, task_type = KINDS[self.trial.task]
        dtype = torch_side.compute_dtype(self.device)
        quantization = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
            llm_int8_skip_modules=["classifier"] if self.classes else None,
        )
        settings: Row = {"num_labels": len(self.classes)} if self.classes else {}
        torch.manual_seed(0)
        base = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
            self.folder,
            dtype=dtype,
            device_map={"": self.device},
            quantization_config=None if self.trial.experts else quantization,
            **settings,
        )
        config = peft.LoraConfig(
            task_type=task_type,
            r=16,
            lora_alpha=32,
            target_modules=self.trial.targets,
            target_parameters=self.trial.experts,
        )
        model = peft.get_peft_model(base, config)
        for parameter in torch_side.trainable(model):
            parameter.data = parameter.data.float()
        # For good: shardtune's base has no dropout either.
        return model.eval()

    def batches(self, model: Any, file: Path) -> list[Row]:
        rows = self.shardtune.run("preview", self.options | {"train_file": file, "json": True})
        size = self.trial.batch
        starts = range(0, len(rows), size)
        return [collate(rows[at : at + size], model.config, self.device) for at in starts]

    def loss_in_peft(self, model: Any) -> float:
        total, labels = 0.0, 0
        with torch.no_grad(), torch_side.mixed_precision(self.device):
            for batch in self.batches(model, self.held_out):
                counted = batch["labels"][..., int(self.trial.task == "causal_lm") :]
                count = int((counted != torch_side.NO_LABEL).sum())
                total += model(**batch).loss.item() * count
                labels += count
        return total / labels

    def train_peft(self) -> Row:
        model = self.load_peft()
        model.save_pretrained(self.scratch / "start")
        before = self.loss_in_peft(model)
        batches = self.batches(model, self.train) * self.trial.epochs
        parameters = torch_side.trainable(model)
        optimizer = torch.optim.AdamW(parameters, self.trial.learning_rate, weight_decay=0)
        schedule = transformers.get_scheduler("linear", optimizer, WARM_UP_STEPS, len(batches))
        for batch in batches:
            torch_side.train_step(model, optimizer, batch, self.device)
            schedule.step()
        model.save_pretrained(self.scratch / "peft")
        options = {"adapter_name_or_path": self.scratch / "peft", "validation_file": self.held_out}
        (scored,) = self.shardtune.run("eval", self.options | options)
        return {
            "loss": [before, self.loss_in_peft(model)],
            "metric": scored[f"eval_{self.trial.metric}"],
        }

    def train_ours(self) -> Row:
        options = {
            "adapter_name_or_path": self.scratch / "start",
            "train_file": self.train,
            "validation_file": self.held_out,
            "shuffle": False,
            "per_device_train_batch_size": self.trial.batch,
            "num_train_epochs": self.trial.epochs,
            "learning_rate": self.trial.learning_rate,
            "warmup_steps": WARM_UP_STEPS,
            "eval_on_start": True,
            "output_dir": self.scratch / "ours",
        }
        self.shardtune.run("train", self.options | options)
        rows = [row for row in read_rows(self.scratch / "ours/metrics.jsonl") if "eval_loss" in row]
        ends = (rows[0], rows[-1])
        return {
            "loss": [row["eval_loss"] for row in ends],
            "metric": [row[f"eval_{self.trial.metric}"] for row in ends],
        }


def compare(args: argparse.Namespace, name: str) -> bool:
    trial = TRIALS[name]
    with tempfile.TemporaryDirectory() as scratch:
        experiment = Experiment(args, trial, Path(scratch))
        reference, ours = experiment.train_peft(), experiment.train_ours()
    if args.results:
        setting = {"name": f"tasks/{name}", "device": torch_side.describe(args.device)}
        versions = torch_side.versions("transformers", "peft", "bitsandbytes")
        Results(args.results).add(setting | {"versions": versions, "ours": ours, "peft": reference})
    change = "{:.4f} → {:.4f}".format
    losses = f"{change(*ours['loss'])} | {change(*reference['loss'])}"
    metrics = f"{trial.metric} | {change(*ours['metric'])} | {reference['metric']:.4f}"
    print(f"| {name} | {losses} | {metrics} |", flush=True)
    before, after = ours["loss"]
    return after < before and math.isclose(after, reference["loss"][1], rel_tol=TOLERANCE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path)
    add("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    add("--models", type=Path, help="holds a folder for each model, such as gpt2; default: the hub")
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--program", default=str(ROOT / "build/shardtune"))
    add("--time-limit", type=float, default=3600, help="seconds for each shardtune command")
    add("--results", type=Path, help="also add the figures to this file")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    print("| trial | loss | PEFT's loss | metric | ours | PEFT's |\n|---|---|---|---|---|---|")
    passed = True
    for name in args.trials:
        try:
            passed &= compare(args, name)
        except Exception:
            print(f"{name} FAILED: {traceback.format_exc()}", flush=True)
            passed = False
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
