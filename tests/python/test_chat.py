"""`chat` holds one conversation, from a list or from the keyboard."""

import pytest

import shardtune
from conftest import MODELS

MODEL = {
    "model_name_or_path": MODELS / "llama",
    "chat_template": "chatml",
    "max_new_tokens": 4,
    "temperature": 0,
}


def predicted(*turns):
    roles = ["user", "assistant"]
    messages = [{"role": roles[at % 2], "content": text} for at, text in enumerate(turns)]
    return shardtune.predict(**MODEL, input_file=[{"messages": messages}])[0]["prediction"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_each_answer_follows_the_turns_before_it(ranks):
    messages = ["Two\nlines, café", "And?", "/new", "And?"]
    first, second, third = shardtune.chat(**MODEL, messages=messages, ranks=ranks)
    assert first == predicted(messages[0])
    assert second == predicted(messages[0], first, "And?")
    assert third == predicted("And?")


def test_typed_messages_are_answered_on_the_screen_until_an_empty_one(monkeypatch, capsys):
    typed = iter(["Hello", "More", ""])
    monkeypatch.setattr("builtins.input", lambda prompt: next(typed))
    answers = shardtune.chat(**MODEL, stop=["a,\nb"])
    assert len(answers) == 2
    assert capsys.readouterr().out == "".join(answer + "\n" for answer in answers)


def test_a_fault_on_either_side_is_an_error():
    with pytest.raises(shardtune.Error, match="messages: expected texts"):
        shardtune.chat(**MODEL, messages=[{"role": "user"}])
    with pytest.raises(shardtune.Error, match="absent"):
        shardtune.chat(**MODEL, adapter_name_or_path="./absent", messages=["Hello"])
