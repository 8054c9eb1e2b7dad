#!/usr/bin/env python3
"""Writes tests/fixtures/sampling.json: transformers' next-token chances under each filter."""

import json
from pathlib import Path

import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]
MODEL = "qwen2"
# Long enough that its samples share a page.
PROMPT = [5 + 7 * i % 60 for i in range(20)]
SETTINGS: list[dict[str, float]] = [
    {"temperature": 0.7},
    {"temperature": 1.0, "top_k": 5},
    {"temperature": 1.5, "top_p": 0.6},
    {"temperature": 1.0, "min_p": 0.2},
    {"temperature": 1.0, "repetition_penalty": 3.0},
    {"temperature": 0.8, "top_k": 20, "top_p": 0.8, "min_p": 0.1, "repetition_penalty": 1.5},
]


def rounded(values: torch.Tensor) -> list[float]:
    return [round(value, 7) for value in values.tolist()]


def main() -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        ROOT / "tests/fixtures/models" / MODEL, dtype=torch.float32
    )
    ids = torch.tensor([PROMPT])
    cases = []
    for settings in SETTINGS:
        drawn = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=True,
            max_new_tokens=1,
            output_scores=True,
            return_dict_in_generate=True,
            **{"top_k": 0, **settings},
        )
        flags = " ".join(f"--{key} {value}" for key, value in settings.items())
        cases.append({"flags": flags, "probabilities": rounded(drawn.scores[0][0].softmax(-1))})
    record = {
        "model": MODEL,
        "prompt_ids": PROMPT,
        "logprobs": rounded(model(ids).logits[0, -1].log_softmax(-1)),
        "cases": cases,
    }
    (ROOT / "tests/fixtures/sampling.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
