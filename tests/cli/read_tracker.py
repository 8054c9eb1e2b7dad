"""Prints the runs that a tracker holds, as its own package reads them: TRACKER PLACE"""

import json
import math
import sys
from pathlib import Path


def add_point(run, metric, step, value):
    curve = run["curves"].setdefault(metric, {"steps": [], "values": []})
    curve["steps"].append(step)
    curve["values"].append(value if math.isfinite(value) else None)


def read_mlflow(url):
    from mlflow import MlflowClient

    client = MlflowClient(url)
    projects = {each.experiment_id: each.name for each in client.search_experiments()}
    for found in client.search_runs(list(projects), order_by=["start_time"]):
        run = {
            "name": found.info.run_name,
            "project": projects[found.info.experiment_id],
            "status": found.info.status,
            "options": found.data.params,
            "curves": {},
        }
        for metric in found.data.metrics:
            for point in client.get_metric_history(found.info.run_id, metric):
                add_point(run, metric, point.step, point.value)
        yield run


def wandb_records(file):
    """A LevelDB log: blocks of 32 KiB, with a header before each piece of a record."""
    from wandb.proto.wandb_internal_pb2 import Record

    log, at, record = file.read_bytes(), 7, b""
    while at + 7 <= len(log):
        size, kind = int.from_bytes(log[at + 4 : at + 6], "little"), log[at + 6]
        record += log[at + 7 : at + 7 + size]
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""
        at += 7 + size
        if -at % 32768 < 7:
            at += -at % 32768


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_wandb(folder):
    runs = {}
    for file in sorted(Path(folder).glob("offline-run-*/*.wandb")):
        for record in wandb_records(file):
            if record.HasField("run"):
                run = runs.setdefault(record.run.run_id, {"curves": {}})
                run["name"], run["project"] = record.run.display_name, record.run.project
                run["options"] = values_of(record.run.config.update)
            elif record.HasField("metric") and record.metric.glob_name == "*":
                run["x_axis"] = record.metric.step_metric
            elif record.HasField("history"):
                row = values_of(record.history.item)
                for tag, value in row.items():
                    add_point(run, tag, row["train/global_step"], value)
    return runs.values()


read = {"mlflow": read_mlflow, "wandb": read_wandb}[sys.argv[1]]
print(json.dumps({"runs": list(read(sys.argv[2]))}))
