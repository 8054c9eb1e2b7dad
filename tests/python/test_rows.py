"""Rows from memory give the tokens that the same rows give from a file."""

import json
import wave
from pathlib import Path

import datasets
import numpy
import pandas
import pytest

import shardtune
from conftest import JOB, MODELS, ROWS


@pytest.fixture
def tokens(capsys):
    def of(rows, model="llama", **options):
        shardtune.preview(model_name_or_path=MODELS / model, train_file=rows, json=True, **options)
        examples = capsys.readouterr().out.splitlines()
        assert examples
        return examples

    return of


def file_of(rows, name="rows.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


@pytest.mark.parametrize("kind", [list, pandas.DataFrame, datasets.Dataset.from_list])
def test_every_kind_of_table_keeps_its_texts_and_missing_cells(kind, tokens):
    rows = [
        {"system": "Be brief.", "prompt": 'naïve "☃"\u2028\n', "completion": " yes"},
        {"prompt": "b", "completion": " no"},
    ]
    assert tokens(kind(rows)) == tokens(file_of(rows))


def test_arrays_and_nullable_columns_of_a_frame_are_read(tokens):
    frame = pandas.DataFrame({"input_ids": [numpy.array([5, 6, 7]), numpy.array([8, 9])]})
    frame["id"] = pandas.array([1, None], dtype="Int64")
    frame["day"] = pandas.to_datetime(["2020-01-01", None])
    assert tokens(frame) == tokens(file_of([{"input_ids": [5, 6, 7]}, {"input_ids": [8, 9]}]))


def test_a_dataset_does_not_give_one_row_the_fields_of_another(tokens):
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    rows = [{"messages": turns, "chat_template_kwargs": {"call": {name: 1}}} for name in "xy"]
    template = "{{ call }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
    ours = tokens(datasets.Dataset.from_list(rows), chat_template=template)
    assert ours == tokens(file_of(rows), chat_template=template)
    assert ours[0] != ours[1]


def test_sources_of_different_kinds_mix(tokens):
    sources = [ROWS[:2], file_of(ROWS[2:5], "part.jsonl"), pandas.DataFrame(ROWS[5:])]
    assert tokens(sources) == tokens(file_of(ROWS, "with, comma.jsonl"))


def test_a_clips_path_starts_from_the_working_folder(tokens):
    with wave.open("clip.wav", "wb") as clip:
        clip.setparams((1, 2, 16000, 0, "NONE", ""))
        clip.writeframes(bytes(3200))
    rows = [{"audio": "clip.wav", "text": "hush"}]
    speech = {"model": "whisper_30s", "language": "en"}
    assert tokens(rows, **speech) == tokens(file_of(rows), **speech)


def test_a_runs_rows_are_kept_for_its_config_and_no_others_are():
    shardtune.train(**JOB, validation_split=0.25)
    assert shardtune.eval("output/config.yaml")["eval_loss"] > 0
    kept = set(Path("cache/rows").iterdir())
    shardtune.eval(model_name_or_path=MODELS / "llama", validation_file=ROWS[:3])
    assert set(Path("cache/rows").iterdir()) == kept


def test_other_rows_do_not_continue_a_run():
    shardtune.train(**JOB)
    with pytest.raises(shardtune.Error, match="train_file: the examples are not the same"):
        shardtune.train(**{**JOB, "train_file": ROWS[::-1]})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "train_file: there are no rows"),
        (pandas.DataFrame(), "train_file: there are no rows"),
        ([ROWS[0], "text"], "train_file, row 2: expected a dict, not str"),
        ([{"text": b"bytes"}], "row 1: a value of type bytes cannot be written as JSON"),
        ([{"text": "\ud800"}], "train_file, row 1: .* surrogates not allowed"),
        (pandas.DataFrame([["a", "b"]], columns=["text", "text"]), "have the same name"),
        (datasets.DatasetDict(), "a pandas frame or a datasets.Dataset, not DatasetDict"),
        ([ROWS[0], {"other": "a"}], r"train_file-\w+\.jsonl, line 2"),
    ],
)
def test_bad_rows_are_named(rows, message):
    with pytest.raises(shardtune.Error, match=message):
        shardtune.train(**{**JOB, "train_file": rows})


def test_bare_texts_are_not_taken_for_files_to_predict():
    with pytest.raises(shardtune.Error, match="input_file: expected one file, or rows that are"):
        shardtune.predict(model_name_or_path=MODELS / "llama", input_file=["Hello", "there"])
