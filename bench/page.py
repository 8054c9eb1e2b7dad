#!/usr/bin/env python3
"""Rewrites the tables and plots under docs/ from bench/results.json. Needs no GPU.

Files named as arguments, such as those brought back from a GPU host, are first added to it.
"""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path

import format_tables
from program import ROOT, Row, spelled
from results import DEFAULT_PATH, Results
from workloads import (
    ATTENTION,
    LARGE_SHARDED,
    LEANEST_PEER,
    LEAST_MEMORY,
    LIMITS,
    MEMORY_CASES,
    ON_NVLINK,
    OURS,
    OWN_ATTENTION,
    PEERS,
    PEERS_WAIT_ON_HOST,
    RECENT_MODELS,
    SETTINGS,
    SIMULATED,
    SPLIT_RUNS,
    WHOLE_MIXTURES,
    WORKLOADS,
)

DOCS = ROOT / "docs"
GIB = 2**30
NOTHING = "Not measured yet."
APART = "† Not all of these figures were measured by one command, but all on one model of device."

Records = dict[str, Row]


def speed(record: Row) -> float:
    """Steps on real examples differ in size, so there the mean counts and not the median."""
    real = WORKLOADS[record["name"].split("/")[0]].on_instructions
    return float(record["mean_tokens_per_s" if real else "tokens_per_s"])


def summary(record: Row) -> str:
    if "tokens_per_s" not in record:
        return ", ".join(f"{k} {1000 * s:.1f} ms" for k, s in record["profile"].items())
    peak = record["peak_memory_bytes"]
    memory = f" ({peak / GIB:.1f})" if peak and not record["name"].startswith("cpu/") else ""
    return f"{speed(record):,.0f}{memory}"


def table(header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return NOTHING
    text = "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
    return text + (f"\n\n{APART}" if "†" in text else "")


def ratio(ours: Row, peers: list[Row]) -> str:
    if not peers:
        return ""
    best = max(peers, key=speed)
    apart = "" if all(peer["stamp"] == ours["stamp"] for peer in peers) else "†"
    waits = best["name"].split("/")[0] in PEERS_WAIT_ON_HOST
    remark = ", over a peer that waits on its host" if waits else ""
    return f"**{speed(ours) / speed(best):.2f}×**{apart}{remark}"


def peers_of(records: Records, workload: str, variants: Iterable[str]) -> list[Row]:
    names = (f"{workload}/{stack}/{variant}" for stack in PEERS for variant in variants)
    return [records[name] for name in names if name in records]


def setting_of(records: Iterable[Row]) -> str:
    """A line for each day and machine on which any of these was measured."""
    settings: dict[str, dict[str, set[str]]] = {}
    for record in records:
        host = f" ({record['processor']})" if "processor" in record else ""
        title = f"{record['stamp'][:10]}, {record['device']}{host}"
        for name, version in record["versions"].items():
            settings.setdefault(title, {}).setdefault(name, set()).add(version)
    return "\n".join(
        f"- {title}: "
        + ", ".join(f"{name} {' and '.join(sorted(packages[name]))}" for name in sorted(packages))
        for title, packages in sorted(settings.items())
    )


def speed_table(records: Records, workloads: Iterable[str]) -> str:
    rows = []
    for workload in workloads:
        for variant in ["off", "on"]:
            found = [records.get(f"{workload}/{stack}/{variant}") for stack in [OURS, *PEERS]]
            if not any(found):
                continue
            cells = [summary(record) if record else "" for record in found]
            gain = ratio(found[0], peers_of(records, workload, [variant])) if found[0] else ""
            rows.append([f"`{workload}`", variant, *cells, gain])
    return table(["workload", "recompute", OURS, *PEERS.values(), "÷ fastest peer"], rows)


def memory_table(records: Records) -> str:
    peers = peers_of(records, "mistral-7b", ["off", "on"])
    ours = [record for name, record in records.items() if name.startswith(f"mistral-7b/{OURS}/")]
    rows = []
    for record in sorted(ours, key=lambda one: one["peak_memory_bytes"]):
        variant = record["name"].split("/")[2]
        if variant in ("off", "on"):  # The first table has them.
            continue
        label = "`fp8: true`" if variant == "fp8" else f"`memory_limit: {variant}`"
        is_least = variant == LEAST_MEMORY and LEANEST_PEER in records
        beside = [peer for peer in peers if peer["stamp"] == record["stamp"]]
        rows.append(
            [
                label,
                summary(record),
                planned(record),
                f"{record['first_step_s']:.1f}",
                ratio(record, beside or peers),
                ratio(record, [records[LEANEST_PEER]] if is_least else []),
            ]
        )
    header = ["setting", "tokens/s (peak GiB)", "planned GiB", "launch to step 1, s"]
    return table([*header, "÷ fastest peer", "÷ Unsloth with recompute"], rows)


def planned(record: Row) -> str:
    return f"{record['planned_memory_bytes'] / GIB:.1f}"


def models_table(records: Records) -> str:
    def described(peer: Row) -> str:
        _, stack, variant = peer["name"].split("/")
        return f"{PEERS[stack]}{' in bf16' if variant == 'bf16' else ''}: {summary(peer)}"

    rows = []
    for workload in RECENT_MODELS:
        if ours := records.get(f"{workload}/{OURS}/off"):
            peers = sorted(peers_of(records, workload, ["off", "bf16"]), key=speed, reverse=True)
            others = "; ".join(map(described, peers))
            rows.append([f"`{workload}`", summary(ours), planned(ours), others, ratio(ours, peers)])
    return table(["workload", OURS, "planned GiB", "peers", "÷ fastest peer"], rows)


def mixtures_table(records: Records) -> str:
    rows = [
        [f"`{name.split('/')[0]}`", one["memory_limit"], summary(one), planned(one)]
        for name, one in sorted(records.items())
        if name.split("/")[0] in WHOLE_MIXTURES
    ]
    return table(["model", "`memory_limit`", "tokens/s (peak GiB)", "planned GiB"], rows)


def settings_table(records: Records, workload: str) -> str:
    rows = []
    first = records.get(f"{workload}/{OURS}/{next(iter(SETTINGS[workload]))}")
    for variant, options in SETTINGS[workload].items():
        if record := records.get(f"{workload}/{OURS}/{variant}"):
            label = ", ".join(f"`{key}: {spelled(value)}`" for key, value in options.items())
            gain = ratio(record, [first]) if first and record is not first else ""
            rows.append([label or "none", summary(record), gain])
    return table(["setting", "tokens/s (peak GiB)", "÷ the first"], rows)


def long_table(records: Records) -> str:
    rows = [
        [f"{WORKLOADS[name.split('/')[0]].length:,}", summary(one), f"{one['step_s']:.1f}"]
        for name, one in sorted(records.items())
        if name.startswith("long-")
    ]
    return table(["tokens in one sequence", "tokens/s (peak GiB)", "step, s"], rows)


def kernel_table(records: Records) -> str:
    columns = {}
    for workload in ["mistral-7b", "tinyllama", "esm2-650m"]:
        titles = {f"{OURS}/off": f"`{workload}`", f"{LIMITS}/bf16": "limit", f"{OURS}/fp8": "FP8"}
        for run, title in titles.items():
            if seconds := records.get(f"{workload}/{run}", {}).get("profile"):
                columns[workload, title] = seconds
    times = list(columns.values())
    classes = sorted({name for one in times for name in one})
    classes.sort(key=lambda name: -max(one.get(name, 0) for one in times))
    rows = [
        [name, *(f"{1000 * one[name]:.1f}" if name in one else "" for one in times)]
        for name in classes
    ]
    if rows:
        rows.append(["**all**", *(f"**{1000 * sum(one.values()):.1f}**" for one in times)])
    return table(["ms a step", *(title for _, title in columns)], rows)


def cpu_table(records: Records) -> str:
    titles = {
        "peft/off": "PEFT, fp32",
        f"{OURS}/off": f"{OURS}, fp32",
        f"{OURS}/nf4": f"{OURS}, NF4",
    }
    peers = peers_of(records, "cpu", ["off"])
    rows = [
        [title, summary(record), "" if record in peers else ratio(record, peers)]
        for run, title in titles.items()
        if (record := records.get(f"cpu/{run}"))
    ]
    return table(["trainer", "tokens/s", "÷ PEFT"], rows)


def peak_table(records: Records) -> str:
    def gigabytes(record: Row | None, key: str) -> str:
        return f"{record[key] / 1e9:.2f}" if record else ""

    rows = []
    for name, case in MEMORY_CASES.items():
        ours, peer = (records.get(f"peak/{stack}/{name}") for stack in (OURS, "peft"))
        if ours or peer:
            rows.append(
                [case.shape, "bf16" if case.quantization == "none" else case.quantization]
                + [gigabytes(ours, key) for key in ("peak_memory_bytes", "planned_memory_bytes")]
                + [gigabytes(peer, key) for key in ("peak_memory_bytes", "peak_allocated_bytes")]
            )
    header = ["model", "base", f"{OURS}, GB", "`plan`", "PEFT, reserved", "PEFT, allocated"]
    return table(header, rows)


def sharded_table(records: Records) -> str:
    alone, simulated = (records.get(f"sharded/{OURS}/{one}") for one in ("alone", "simulated"))
    if not alone or not simulated:
        return NOTHING
    ranks, link = SIMULATED["world_size"], SIMULATED["simulated_link_gbps"]
    title = f"one rank of {ranks}, `sharding: full`, a **simulated** link of {link} GB/s"
    rows = [
        ["one GPU alone", summary(alone), ""],
        [title, summary(simulated), ratio(simulated, [alone])],
    ]
    return table(
        ["`mistral-7b`, 4 × 2,048 tokens, no recompute", "tokens/s (peak GiB)", "÷ alone"], rows
    )


def large_sharded_table(records: Records) -> str:
    rows = []
    for run in LARGE_SHARDED:
        if one := records.get(run.name):
            work = WORKLOADS[run.workload]
            adapted = "attention" if work.targets == ATTENTION else "all linears"
            own_peak = one["peak_memory_bytes"] - one["stand_in_bytes"]
            rows.append(
                [f"`{work.shape}`, {adapted}{', FP8' if run.options.get('fp8') else ''}"]
                + [f"{run.options['world_size']} × {one['memory_limit']}"]
                + [f"{work.batch} × {work.length:,}", f"{speed(one):,.0f}", f"{own_peak / GIB:.1f}"]
                + [planned(one)]
            )
    speed_title = f"tokens/s a rank, **simulated** at {ON_NVLINK['simulated_link_gbps']} GB/s"
    header = ["model", "ranks × `memory_limit`", "batch", speed_title, "peak GiB, without NCCL"]
    return table([*header, "planned GiB"], rows)


def split_table(records: Records) -> str:
    rows = []
    for run in SPLIT_RUNS:
        if one := records.get(run.name):
            alone = records.get(f"{run.workload}/{OURS}/alone")
            ranks = (
                f"one of {run.options['world_size']}, **simulated**"
                if one["simulated"]
                else "alone"
            )
            share = f"**{speed(one) / speed(alone):.0%}**" if alone and one is not alone else ""
            length = WORKLOADS[run.workload].length
            rows.append([f"{length:,}", ranks, summary(one), f"{one['step_s']:.1f}", share])
    header = ["tokens", "rank", "tokens/s a rank (peak GiB)", "step, s", "of a perfect split"]
    return table(header, rows)


def accuracy_table(records: Iterable[Row]) -> str:
    def loss(side: Row, key: str) -> str:
        return f"{side[key]:.4f}" if side.get(key) is not None else ""

    rows = []
    for record in records:
        ours, reference = record["ours"], record["reference"]
        gap = f"{ours['after'] / reference['after'] - 1:+.2%}" if ours["after"] else ""
        rows.append(
            [f"`{record['name'].split('/')[1]}`", loss(ours, "before"), loss(reference, "before")]
            + [loss(ours, "after"), loss(reference, "after"), gap]
            + [loss(ours, "crossed"), loss(reference, "crossed")]
        )
    header = ["variant", "before: ours", "reference", "after: ours", "reference", "gap"]
    return table([*header, "our adapter in PEFT", "PEFT's in ours"], rows)


def preference_table(records: Iterable[Row]) -> str:
    def cells(record: Row, key: str, sides: list[str], digits: int) -> list[str]:
        values = (record[side][key] for side in sides)
        return ["" if value is None else f"{value:.{digits}f}" for value in values]

    rows = [
        [f"`{record['name'].split('/')[1]}`"]
        + cells(record, "loss", ["before", "ours", "reference", "crossed"], 4)
        + cells(record, "accuracy", ["ours", "reference"], 2)
        + cells(record, "margin", ["ours", "reference"], 3)
        for record in records
    ]
    header = ["objective", "loss before", "after: ours", "TRL", "TRL's adapter in ours"]
    return table([*header, "accuracy: ours", "TRL", "margin: ours", "TRL"], rows)


def accuracy_setting(records: Iterable[Row]) -> str:
    lines = (
        f"- {one['model']}: {one['examples'][0]} training and {one['examples'][1]} validation "
        f"examples, {one['steps']} steps, learning rate {one['learning_rate']:g}"
        for one in records
    )
    return "\n".join(dict.fromkeys(lines))


def on_one_device(results: Results, groups: Iterable[str]) -> Records:
    """The newest records of these workloads, from the device that was used last."""
    chosen = [one for one in results.records if one["name"].split("/")[0] in groups]
    chosen.sort(key=lambda one: one["stamp"])
    return {one["name"]: one for one in chosen if one["device"] == chosen[-1]["device"]}


def sections(results: Results, images: Path) -> dict[str, list[str]]:
    import grpo_page
    import plots  # matplotlib is slow to load, and needed nowhere else

    recent = (*RECENT_MODELS, *WHOLE_MIXTURES)
    large = {run.workload for run in LARGE_SHARDED}
    teamed = {run.workload for run in SPLIT_RUNS}
    apart = {"cpu", "sharded", *large, *teamed, *SETTINGS, *OWN_ATTENTION, *recent}
    gpu = on_one_device(results, set(WORKLOADS) - apart)
    settings = on_one_device(results, SETTINGS)
    models = on_one_device(results, recent)
    own = on_one_device(results, OWN_ATTENTION)
    sharded = on_one_device(results, ["sharded"])
    large_sharded = on_one_device(results, large)
    split = on_one_device(results, teamed)
    peaks = on_one_device(results, ["peak"])
    formats = on_one_device(results, ["formats"])
    cpu = on_one_device(results, ["cpu"])
    accuracy = list(on_one_device(results, ["accuracy"]).values())
    preferences = list(on_one_device(results, ["preferences"]).values())
    return {
        "speed": [
            speed_table(gpu, ["mistral-7b", "dpo", "tinyllama", "instructions", "esm2-650m"]),
            setting_of(gpu.values()),
        ],
        "own-attention": [speed_table(own, OWN_ATTENTION), setting_of(own.values())],
        "models": [models_table(models), setting_of(models.values())],
        "mixtures": [mixtures_table(models)],
        "memory": [memory_table(gpu), plots.speed_against_memory(gpu, images)],
        "settings": [settings_table(settings, "settings"), setting_of(settings.values())],
        "short-rows": [settings_table(settings, "short-rows")],
        "shared-prompt": [settings_table(settings, "shared-prompt")],
        "long": [long_table(gpu)],
        "kernels": [kernel_table(gpu)],
        "cpu": [cpu_table(cpu), setting_of(cpu.values())],
        "peak-memory": [peak_table(peaks), setting_of(peaks.values())],
        "formats": [
            format_tables.plot(formats, images),
            format_tables.table(formats),
            setting_of(formats.values()),
        ],
        "simulated": [sharded_table(sharded), setting_of(sharded.values())],
        "large-models": [large_sharded_table(large_sharded), setting_of(large_sharded.values())],
        "split": [split_table(split), setting_of(split.values())],
        "accuracy": [
            accuracy_table(accuracy),
            f"{accuracy_setting(accuracy)}\n{setting_of(accuracy)}".strip(),
            plots.loss_curves(accuracy, images),
        ],
        "preferences": [
            preference_table(preferences),
            f"{accuracy_setting(preferences)}\n{setting_of(preferences)}".strip(),
        ],
    } | grpo_page.sections(results, images)


def publish(results: Results, docs: Path = DOCS) -> None:
    """Replaces what stands between each <!-- name --> and its <!-- /name -->, on any page."""
    for name, parts in sections(results, docs / "images").items():
        place = re.compile(f"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)")
        for page in docs.glob("*.md"):
            text = page.read_text()
            if found := place.search(text):
                body = "\n\n".join(filter(None, parts))
                page.write_text(f"{text[: found.start()]}\n{body}\n\n{text[found.end() :]}")
                break
        else:
            raise ValueError(f"no page in {docs} has a place marked {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("more", nargs="*", type=Path, metavar="RESULTS.json")
    parser.add_argument("--results", type=Path, default=DEFAULT_PATH)
    parser.add_argument("--docs", type=Path, default=DOCS)
    args = parser.parse_args()
    results = Results(args.results)
    for path in args.more:
        if not path.is_file():
            parser.error(f"{path} does not exist")
        for record in Results(path).records:
            if record not in results.records:
                results.append(record)
    publish(results, args.docs)


if __name__ == "__main__":
    main()
