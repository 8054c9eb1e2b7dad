"""Each function does what its command does, and a failure carries the program's message."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy
import pytest

import shardtune
from conftest import JOB, MODELS, ROWS, losses_of

QUESTIONS = [{"prompt": "3 plus one is"}, {"prompt": "café\u2028"}]


def program(*words):
    return subprocess.check_output([os.environ["SHARDTUNE"], *words], text=True)


def test_the_public_names_are_the_commands_and_two_types():
    commands = re.findall(r"^  (\w+) ", program("--help"), re.M)
    public = {name for name in dir(shardtune) if not name.startswith("_")}
    assert public == set(shardtune.__all__) == {*commands, "Error", "Run"}


def test_train_gives_the_adapter_that_the_program_gives_from_a_file(run):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    model = f"--model_name_or_path={MODELS}/llama"
    program("train", model, "--train_file=rows.jsonl", "--global_batch_size=4")
    weights = "adapter_model.safetensors"
    assert (run.adapter / weights).read_bytes() == Path("output/adapter", weights).read_bytes()
    assert [row["step"] for row in run.metrics] == [1, 2, 3, 4]


def test_two_ranks_train_and_predict_as_one_does(run, capsys):
    shared = shardtune.train(**JOB, ranks=2)
    assert "on 2 rank(s)" in capsys.readouterr().err
    # The ranks sum in another order.
    assert losses_of(shared) == pytest.approx(losses_of(run), rel=1e-4)
    asked = {"adapter_name_or_path": run.adapter, "input_file": QUESTIONS, "max_new_tokens": 4}
    answers = shardtune.predict(**asked)
    assert [answer["index"] for answer in answers] == [0, 1]
    assert shardtune.predict(**asked, ranks=2) == answers


def test_keys_override_the_file_and_keep_their_types():
    Path("run.yaml").write_text("lora_r: 2\nlora_alpha: 5\nseed: 7\nshuffle: true\n")
    shardtune.train(
        "run.yaml",
        **JOB,
        lora_r=numpy.int64(4),
        seed=None,
        quantization=None,
        shuffle=False,
        learning_rate=3e-5,
        lora_target_modules=["q_proj", "v_proj"],
        chat_template_kwargs={"mood": "a, b"},
    )
    assert set(Path("output/config.yaml").read_text().splitlines()) >= {
        "lora_r: 4",
        "lora_alpha: 5",
        "seed: 42",
        "quantization: none",
        "shuffle: false",
        "learning_rate: 3.0e-05",
        "lora_target_modules: [q_proj, v_proj]",
        r'chat_template_kwargs: "{\"mood\": \"a, b\"}"',
    }


def test_a_merged_model_and_an_exported_adapter_evaluate_as_the_run_does(run):
    def loss(**model):
        return shardtune.eval(**model, validation_file=ROWS)["eval_loss"]

    tuned = loss(adapter_name_or_path=run.adapter)
    assert tuned < loss(model_name_or_path=MODELS / "llama") - 0.05
    [checkpoint] = (run.adapter.parent / "checkpoints").iterdir()
    assert loss(adapter_name_or_path=shardtune.export(checkpoint=checkpoint, to="copy")) == tuned
    merged = shardtune.merge(adapter_name_or_path=run.adapter, to="merged")
    assert merged == Path.cwd() / "merged"
    # The merged weights are rounded to 16 bits.
    assert loss(model_name_or_path=merged, quantization="none") == pytest.approx(tuned, abs=0.02)


def test_commands_that_describe_return_values(run):
    model = MODELS / "llama"
    assert shardtune.plan(model_name_or_path=model, world_size=2)["world_size"] == 2
    assert shardtune.bench(model_name_or_path=model, max_length=16, max_steps=2)["steps"] == 2
    assert shardtune.status(run.adapter.parent)["state"] == "finished"
    assert "<svg" in shardtune.report(run.adapter.parent, to="page.html").read_text()


def test_commands_for_the_eye_print(capsys):
    shardtune.preview(model_name_or_path=MODELS / "llama", train_file=ROWS)
    assert re.search("0 plus one is ?⟦ ?1</s>⟧", capsys.readouterr().out)
    shardtune.prepare(model_name_or_path=MODELS / "llama", train_file=ROWS)
    assert "16 examples" in capsys.readouterr().out
    shardtune.doctor(device="cpu")
    assert "TFLOP/s" in capsys.readouterr().out


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_error_is_the_programs_whole_message_and_no_more(ranks):
    with pytest.raises(shardtune.Error) as caught:
        shardtune.train(**JOB, ranks=ranks, lora_rr=8, seed="x")
    assert str(caught.value).splitlines() == [
        "2 things must change in the options:",
        "- command line: unknown key 'lora_rr'; did you mean 'lora_r'? If not, remove it",
        "- command line: seed: x: expected a whole number",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward_funcs": [len], "reward_command": "judge"}, "reward_command cannot be used"),
        ({"learning_rate": lambda step: 1}, "learning_rate: <lambda> is a callable"),
        ({"seed": object()}, "seed: expected a text, a path, a number or a list of them"),
        ({"class_names": ["a,b", "c"]}, "class_names: 'a,b' holds a comma"),
        ({"eos_token": "\0"}, "eos_token: a text cannot hold a NUL"),
        ({"chat_template_kwargs": {"a": len}}, "chat_template_kwargs: .* not JSON serializable"),
        ({"ranks": 0}, "ranks: expected a whole number from 1, not 0"),
        ({"ranks": "2"}, "ranks: expected a whole number from 1, not '2'"),
    ],
)
def test_a_value_that_no_flag_can_hold_is_refused(options, message):
    with pytest.raises(shardtune.Error, match=message):
        shardtune.train(**JOB, **options)
    assert not Path("output").exists()


def test_a_misused_function_says_what_to_do():
    with pytest.raises(shardtune.Error, match="merge runs on one rank; remove ranks"):
        shardtune.merge(ranks=2)
    with pytest.raises(shardtune.Error, match="not dict; give options as key=value"):
        shardtune.train(JOB)
    with pytest.raises(shardtune.Error, match="the result is always a dict"):
        shardtune.plan(json=False)
    with pytest.raises(shardtune.Error, match="status takes one run"):
        shardtune.status("a", output_dir="b")
