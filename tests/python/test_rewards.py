"""Reward functions run in the caller's process, whatever they are and however they fail."""

import asyncio
import functools
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy
import pytest

import shardtune
from conftest import CHECKOUT, MODELS

GRPO = {
    "model_name_or_path": MODELS / "llama",
    "objective": "grpo",
    "train_file": [{"prompt": f"{n} plus one is", "level": n} for n in range(8)],
    "num_generations": 2,
    "global_batch_size": 4,
    "max_completion_length": 4,
    "max_steps": 3,
    "logging_steps": 1,
}


def first_id(completion_ids, **_):
    return [ids[0] % 7 for ids in completion_ids]


def completions():
    return [json.loads(line) for line in Path("output/completions.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize("ranks", [1, 2])
def test_names_and_every_kind_of_callable_mix_in_the_order_of_their_weights(ranks):
    seen = []

    def closure(prompts, level, **_):
        print("this is no answer")
        seen.extend(zip(prompts, level, strict=True))
        return numpy.array(level)

    async def later(completions, **_):
        return [None] * len(completions)

    rewards = [closure, "pattern", functools.partial(first_id), later]
    rewards += [lambda prompts, **_: [True] * len(prompts), lambda level, **_: level]
    run = shardtune.train(
        **GRPO,
        reward_funcs=rewards,
        reward_pattern="^",
        reward_weights=[100, 1000, 1, 5, 0.5, 0],
        ranks=ranks,
    )
    assert len(seen) == len(completions()) == 12
    assert all(prompt == f"{level} plus one is" for prompt, level in seen)
    for row in completions():
        assert row["reward"] == 100 * row["index"] + 1000 + row["completion_ids"][0] % 7 + 0.5
    for name in ["closure", "pattern", "first_id", "lambda", "lambda_2"]:
        assert f"rewards/{name}/mean" in run.metrics[0]
    card = (run.adapter / "README.md").read_text()
    assert "- `pattern`: 1.0000, from 1.0000" in card
    assert "_relay" not in card
    assert "<h2>Completions</h2>" in Path("output/report.html").read_text()


def test_an_async_reward_keeps_its_loop_and_is_cancelled_when_it_is_late():
    one_at_a_time = asyncio.Semaphore(1)
    was_cancelled = threading.Event()
    calls = []

    async def ask(ids):
        async with one_at_a_time:
            await asyncio.sleep(60 if len(calls) == 3 else 0.01)
            return ids[0]

    async def judge(completion_ids, **_):
        calls.append(1)
        try:
            return await asyncio.gather(*map(ask, completion_ids))
        except asyncio.CancelledError:
            was_cancelled.set()
            raise

    job = {**GRPO, "reward_funcs": judge, "reward_timeout": 3}
    with pytest.raises(shardtune.Error, match="reward_timeout"):
        shardtune.train(**job)
    assert was_cancelled.wait(10)
    assert [row["step"] for row in shardtune.train(**job).metrics] == [1, 2, 3]


def interrupt(_):
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(60)


@pytest.mark.parametrize(
    ("fault", "ranks", "raised", "message"),
    [
        (lambda _: {}["key"], 2, shardtune.Error, "the reward flaky has failed: KeyError: 'key'"),
        (lambda scores: scores[1:], 1, shardtune.Error, "returned 3 values for 4 completions"),
        (lambda scores: [float("nan")] * len(scores), 1, shardtune.Error, "NaN or infinity"),
        (lambda _: time.sleep(600), 1, shardtune.Error, r"within 3 s \(reward_timeout\)"),
        (interrupt, 1, KeyboardInterrupt, None),
    ],
    ids=["raises", "miscounts", "is not finite", "hangs", "is interrupted"],
)
def test_a_fault_reaches_the_caller_and_the_run_goes_on_from_it(fault, ranks, raised, message):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    calls = []

    def flaky(**arguments):
        calls.append(1)
        scores = first_id(**arguments)
        return fault(scores) if len(calls) == 2 * ranks + 1 else scores

    job = {**GRPO, "reward_funcs": flaky, "reward_timeout": 3, "ranks": ranks}
    with pytest.raises(raised, match=message) as caught:
        shardtune.train(**job)
    assert isinstance(caught.value.__cause__, KeyError) == ("KeyError" in str(message))
    assert Path("output/checkpoints/step-000002.h5").exists()
    calls.clear()
    assert [row["step"] for row in shardtune.train(**job).metrics] == [1, 2, 3]
    assert len(calls) == ranks


def test_the_example_runs_as_it_is_shipped(tmp_path, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    small = {"model_name_or_path": MODELS / "llama", "chat_template": "chatml", "max_length": 256}
    small |= {"max_steps": 1, "max_completion_length": 2, "output_dir": tmp_path / "run"}
    run = shardtune.train(
        "examples/grpo/config.yaml",
        reward_command=[sys.executable, "examples/grpo/rewards.py"],
        **small,
    )
    assert {"eval_rewards/correct/mean", "eval_rewards/brief/mean"} <= set(run.metrics[0])
