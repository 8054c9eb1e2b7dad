"""The plots of docs/performance.md. Each function returns its Markdown, or nothing without data."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter
from program import Row
from workloads import OURS, PEERS

BLUE = "#0072b2"
MARKS = {"peft": "s", "liger": "^", "compile": "v", "unsloth": "D"}
COLOURS = {"peft": "#d55e00", "liger": "#e69f00", "compile": "#cc79a7", "unsloth": "#009e73"}


def save(figure: Any, path: Path, description: str) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    path.parent.mkdir(exist_ok=True)
    # The same results must give the same file.
    with matplotlib.rc_context({"svg.hashsalt": OURS, "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
    return f"![{description}]({path.parent.name}/{path.name})"


def speed_against_memory(records: dict[str, Row], images: Path) -> str:
    series: dict[str, list[tuple[float, float]]] = {}
    for name, record in records.items():
        workload, stack, variant = name.split("/")
        if workload == "mistral-7b" and record.get("peak_memory_bytes"):
            point = (record["peak_memory_bytes"] / 2**30, record["tokens_per_s"])
            series.setdefault("fp8" if variant == "fp8" else stack, []).append(point)
    if not series:
        return ""

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    styles: dict[str, Row] = {
        OURS: {"label": OURS, "marker": "o", "color": BLUE},
        "fp8": {"label": f"{OURS}, FP8", "marker": "*", "markersize": 12, "color": BLUE, "ls": ""},
    }
    for stack, title in PEERS.items():
        styles[stack] = {"label": title, "marker": MARKS[stack], "color": COLOURS[stack], "ls": ""}
    for key, style in styles.items():
        if key in series:
            axes.plot(*zip(*sorted(series[key]), strict=True), **style)
    device = next(iter(records.values()))["device"]
    axes.set(title=f"mistral-7b, {device}", xlabel="peak memory, GiB", ylabel="tokens/s")
    axes.set_xscale("log")
    axes.set_xticks([6, 8, 12, 16, 24, 32, 48, 64])
    axes.xaxis.set_minor_locator(NullLocator())
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False, loc="lower right", ncols=2)
    return save(figure, images / "speed-against-memory.svg", "Tokens per second against memory")


def loss_curves(records: list[Row], images: Path) -> str:
    if not records:
        return ""
    columns = min(3, len(records))
    rows = -(-len(records) // columns)
    figure = Figure(figsize=(max(6, 3 * columns), 0.5 + 2.5 * rows), layout="constrained")
    for index, record in enumerate(records):
        variant = record["name"].split("/")[1]
        axes = figure.add_subplot(rows, columns, index + 1)
        steps = range(1, record["steps"] + 1)
        other = f"{OURS}, bf16" if variant == "fp8" else "PEFT"
        axes.plot(
            steps, record["reference"]["curve"], color=COLOURS["peft"], lw=3, alpha=0.5, label=other
        )
        axes.plot(steps, record["ours"]["curve"], color=BLUE, lw=1, label=OURS)
        axes.set(title=variant, xlabel="step", ylabel="training loss")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.legend(frameon=False)
    return save(figure, images / "loss-curves.svg", "Training loss by step")
