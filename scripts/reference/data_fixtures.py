"""Writes tests/fixtures/data: what transformers makes of some rows and sounds, and Parquet files.

Run it from the top of the checkout, with transformers and pyarrow installed.
"""

import datetime
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from transformers import AutoTokenizer, WhisperFeatureExtractor

MODELS = Path("tests/fixtures/models")
OUT = Path("tests/fixtures/data")
SAMPLE_RATE = 16000
# For each length in samples, the frames to keep: both ends of the sound, and silence after it.
FRAMES = {8000: [0, 1, 25, 49, 50, 51, 52, 2999], 480000: [0, 1500, 2998, 2999]}


def sound(samples: int) -> np.ndarray:
    """A rising tone over a little noise. The test computes the same."""
    n = np.arange(samples, dtype=np.int64)
    seconds = n / SAMPLE_RATE
    noise = (n * n * 7919 + n * 104729) % 2003 / 2003 - 0.5
    tone = np.sin(2 * np.pi * (200 + 120 * seconds) * seconds)
    return (0.5 * tone + 0.01 * noise).astype(np.float32)


def write_features() -> None:
    """Little-endian floats, by mel bins, then length, then frame."""
    kept = []
    for bins in (80, 128):
        extractor = WhisperFeatureExtractor(feature_size=bins)
        for samples, frames in FRAMES.items():
            features = extractor(sound(samples), sampling_rate=SAMPLE_RATE)["input_features"][0]
            kept.append(features.T[frames].ravel())
    np.concatenate(kept).astype("<f4").tofile(OUT / "log_mel.f32")


def write_rows() -> None:
    """Rows for the tiny Llama, and beside them the examples that they should become."""
    tokenizer = AutoTokenizer.from_pretrained(MODELS / "llama")
    end = [tokenizer.eos_token_id]
    text, prompt, answer = "Été in 東京,  the end", "Name the river:", " the Rhône"
    messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": "No"}]
    rows = [{"text": text}, {"prompt": prompt, "completion": answer}, {"messages": messages}]
    asked = tokenizer.apply_chat_template(messages[:1], add_generation_prompt=True)["input_ids"]
    ids_and_masked = [
        (tokenizer(text)["input_ids"] + end, 0),
        (tokenizer(prompt + answer)["input_ids"] + end, len(tokenizer(prompt)["input_ids"])),
        (tokenizer.apply_chat_template(messages)["input_ids"], len(asked)),
    ]
    examples = [{"input_ids": ids, "labels": [-100] * n + ids[n:]} for ids, n in ids_and_masked]
    (OUT / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (OUT / "examples.jsonl").write_text("".join(json.dumps(row) + "\n" for row in examples))


def write_parquet() -> None:
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": 'Say "é"\n'}]
    table = pa.table(
        {
            "id": pa.array([1, 2, 3], pa.int16()),
            "text": pa.array(["one", None, None], pa.large_string()),
            "messages": [None, turns, None],
            "input_ids": [None, None, [5, 6, 7]],
            "label": pa.array(["a", "b", "a"]).dictionary_encode(),
            "score": [0.5, float("nan"), None],
            "image": [b"\xff\xd8\x00", b"plain", None],
            "day": [datetime.date(2024, 2, 29)] * 3,
        }
    )
    pq.write_table(table, OUT / "rows.parquet", row_group_size=2, compression="zstd")


def write_tool_calls() -> None:
    """Two calls with different arguments, which Arrow pads, and the same as maps and as JSON."""
    calls = [("rain", {"town": "Bergen"}), ("wind", {"height": "low"})]
    rows = [
        {
            "messages": [
                {"role": "user", "content": "Well?"},
                {"role": "assistant", "tool_calls": [{"name": name, "arguments": arguments}]},
            ],
            "chat_template_kwargs": arguments,
        }
        for name, arguments in calls
    ]
    (OUT / "calls.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    pq.write_table(pa.Table.from_pylist(rows), OUT / "calls.parquet")
    typed = {
        "messages": pa.array([json.dumps(row["messages"]) for row in rows], pa.json_()),
        "chat_template_kwargs": pa.array(
            [row["chat_template_kwargs"] for row in rows], pa.map_(pa.string(), pa.string())
        ),
    }
    pq.write_table(pa.table(typed), OUT / "typed_calls.parquet")


if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    write_features()
    write_rows()
    write_parquet()
    write_tool_calls()
