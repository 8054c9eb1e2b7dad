"""The table and the plot of docs/quantization.md, from the records of bench/formats.py."""

from pathlib import Path

from program import Row

ON_LOAD = {"none": "bf16", "nf4": "NF4", "fp4": "FP4", "int8": "int8"}
STORED = {
    "bnb-nf4": "bitsandbytes NF4",
    "bnb-fp4": "bitsandbytes FP4",
    "bnb-int8": "bitsandbytes int8",
    "gptq-8": "GPTQ 8-bit",
    "gptq-4": "GPTQ 4-bit",
    "gptq-4-act-order": "GPTQ 4-bit, act-order",
    "gptq-3": "GPTQ 3-bit",
    "gptq-2": "GPTQ 2-bit",
    "marlin": "Marlin",
    "awq": "AWQ",
}
TITLES = ON_LOAD | STORED
SMOOTHED_STEPS = 8

Records = dict[str, Row]


def share_of_nf4(records: Records, name: str) -> float | None:
    """Only of two speeds that one command measured."""
    own, nf4 = (records.get(f"formats/{one}/speed") for one in (name, "nf4"))
    if not own or not nf4 or own["stamp"] != nf4["stamp"]:
        return None
    return float(own["tokens_per_s"] / nf4["tokens_per_s"])


def table(records: Records) -> str:
    rows = [
        ["format", "validation loss before", "after", "`tinyllama` tokens/s", "÷ NF4", "peak GiB"],
        ["---"] * 6,
    ]
    for name, title in TITLES.items():
        curve, speed = (records.get(f"formats/{name}/{part}") for part in ("curve", "speed"))
        share = share_of_nf4(records, name)
        if curve or speed:
            rows.append(
                [title]
                + [f"{curve[key]:.3f}" if curve else "" for key in ("before", "after")]
                + [f"{speed['tokens_per_s']:,.0f}" if speed else ""]
                + [f"{share:.2f}" if share else ""]
                + [f"{speed['peak_memory_bytes'] / 2**30:.2f}" if speed else ""]
            )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if rows[2:] else "Not measured yet."


def smoothed(losses: list[float]) -> list[float]:
    windows = (losses[max(0, end - SMOOTHED_STEPS) : end] for end in range(1, len(losses) + 1))
    return [sum(window) / len(window) for window in windows]


def plot(records: Records, images: Path) -> str:
    """The 4-bit and 8-bit formats. The narrower ones would flatten them."""
    # matplotlib is slow to load, and a GPU host need not have it.
    import plots
    from matplotlib.figure import Figure

    shown = {
        name: records[f"formats/{name}/curve"]
        for name in TITLES
        if f"formats/{name}/curve" in records and name not in ("gptq-2", "gptq-3")
    }
    if not shown:
        return ""
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, record in shown.items():
        # A stored bitsandbytes folder is drawn over its twin that was quantized on load.
        style: Row = {"color": "black", "lw": 3} if name == "none" else {"lw": 1.3}
        style["ls"] = ":" if name.startswith("bnb") else "--" if name in STORED else "-"
        losses = smoothed(record["curve"])
        axes.plot(range(1, len(losses) + 1), losses, label=TITLES[name], **style)
    one = next(iter(shown.values()))
    axes.set(
        title=f"{one['model']}, {one['batch']} examples a step, rate {one['learning_rate']:g}",
        xlabel="step",
        ylabel=f"training loss, mean of {SMOOTHED_STEPS} steps",
    )
    figure.legend(frameon=False, loc="outside right center")
    return plots.save(figure, images / "formats.svg", "Training loss by step in each format")
