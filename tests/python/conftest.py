import os
from pathlib import Path

import pytest

import shardtune

CHECKOUT = Path(__file__).parents[2]
MODELS = CHECKOUT / "tests/fixtures/models"
ROWS = [{"prompt": f"{n} plus one is", "completion": f" {n + 1}"} for n in range(16)]
JOB = {
    "model_name_or_path": MODELS / "llama",
    "train_file": ROWS,
    "global_batch_size": 4,
    "logging_steps": 1,
}


def losses_of(run):
    return [row["loss"] for row in run.metrics if "loss" in row]


@pytest.fixture(scope="session", autouse=True)
def offline_on_the_cpu(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    os.environ.update(
        HF_HOME=str(home), HF_HUB_OFFLINE="1", SHARDTUNE_CACHE=str(home), CUDA_VISIBLE_DEVICES=""
    )


@pytest.fixture(autouse=True)
def own_folder_and_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHARDTUNE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def run(offline_on_the_cpu, tmp_path_factory):
    return shardtune.train(**JOB, output_dir=tmp_path_factory.mktemp("run"))
