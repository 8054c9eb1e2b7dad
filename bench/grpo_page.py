"""The tables and the plot of bench/grpo.py's records."""

from pathlib import Path

import plots
from grpo_workloads import DECODE, Sampling
from matplotlib.figure import Figure
from page import GIB, Records, on_one_device, setting_of, table
from program import Row
from results import Results
from workloads import MISTRAL, OURS

TRAINERS = {OURS: OURS, "trl": "TRL"}
STEPS = {
    f"grpo/{OURS}/nf4": f"{OURS}, NF4 base",
    "grpo/trl/generate": "TRL without vLLM, bf16 base, `generate`",
    "grpo/trl/continuous": "TRL without vLLM, bf16 base, continuous batching",
}
PUBLISHED_BYTES_PER_S = {"NVIDIA H200": 4.8e12, "NVIDIA H100 80GB HBM3": 3.35e12}
VALUE_BYTES = 2


def example_runs(records: Records) -> dict[str, Row]:
    names = {title: f"grpo-example/{stack}" for stack, title in TRAINERS.items()}
    return {title: records[name] for title, name in names.items() if name in records}


def example_table(records: Records) -> str:
    rows = [
        [title]
        + [f"{record[when]['reward']:.2f}" for when in ("before", "after")]
        + [f"{record[when]['correct']:.0%}" for when in ("before", "after")]
        for title, record in example_runs(records).items()
    ]
    header = ["trainer", "held-out reward before", "after", "correct before", "after"]
    return table(header, rows)


def example_plot(records: Records, images: Path) -> str:
    if not records:
        return ""
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    for title, record in example_runs(records).items():
        colour = plots.BLUE if title == OURS else plots.COLOURS["peft"]
        steps = len(record["curve"])
        axes.plot(range(1, steps + 1), record["curve"], color=colour, label=title)
        held_out = [record[when]["reward"] for when in ("before", "after")]
        axes.plot([0, steps], held_out, "o", color=colour, mfc="none", label=f"{title}, held out")
    axes.set(xlabel="step", ylabel="mean reward")
    axes.legend(frameon=False, loc="lower right", ncols=2)
    return plots.save(figure, images / "grpo-reward.svg", "The example's reward by step")


def peak_of(record: Row) -> str:
    return f"{record['peak_memory_bytes'] / GIB:.1f}" if record["peak_memory_bytes"] else ""


def step_table(records: Records) -> str:
    ours = records.get(f"grpo/{OURS}/nf4")
    rows = [
        [title, f"{record['step_s']:.2f}"]
        + [f"{record['step_s'] / ours['step_s']:.1f}" if ours else "", peak_of(record)]
        for name, title in STEPS.items()
        if (record := records.get(name))
    ]
    return table(["trainer", "seconds a step", "÷ ours", "peak GiB"], rows)


def bytes_in_a_step(record: Row, sampling: Sampling) -> float:
    """All weights but the embedding, the adapter in 16 bits, and the keys and values halfway."""
    held = record["plan"]["bytes_per_rank"]
    hidden = MISTRAL["hidden_size"]
    weights = held["base_weights"] - MISTRAL["vocab_size"] * hidden * VALUE_BYTES
    key_width = hidden // MISTRAL["num_attention_heads"] * MISTRAL["num_key_value_heads"]
    tokens = sampling.batch * (sampling.prompt_length + sampling.new_tokens / 2)
    cache = tokens * MISTRAL["num_hidden_layers"] * 2 * key_width * VALUE_BYTES
    return weights + held["adapters"] / 2 + cache


def decode_table(records: Records) -> str:
    rows = []
    for variant, sampling in DECODE.items():
        if record := records.get(f"decode/{OURS}/{variant}"):
            peak = PUBLISHED_BYTES_PER_S.get(record["device"])
            moved = bytes_in_a_step(record, sampling) / record["step_s"]
            rows.append(
                [str(sampling.batch), sampling.memory_limit]
                + [f"{record[key]:,.0f}" for key in ("decoded_tokens_per_s", "prompt_tokens_per_s")]
                + [f"{moved / peak:.0%}" if peak else "", peak_of(record)]
            )
    header = ["batch", "`memory_limit`", "tokens/s", "prompt tokens/s"]
    return table([*header, "share of the published bandwidth", "peak GiB"], rows)


def sections(results: Results, images: Path) -> dict[str, list[str]]:
    example, steps, decoding = (
        on_one_device(results, [group]) for group in ("grpo-example", "grpo", "decode")
    )
    return {
        "grpo-example": [
            example_plot(example, images),
            example_table(example),
            setting_of(example.values()),
        ],
        "grpo-speed": [step_table(steps), setting_of(steps.values())],
        "decode": [decode_table(decoding), setting_of(decoding.values())],
    }
