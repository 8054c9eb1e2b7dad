#!/usr/bin/env python3
"""The example's reward_command. Its functions are ordinary TRL reward functions."""

import json
import re
import sys
from collections.abc import Callable
from typing import Any

Chat = list[dict[str, str]]


def words_in(completion: Chat) -> list[str]:
    return re.findall(r"\w+", completion[0]["content"].lower())


def correct(completions: list[Chat], answer: list[str], **_: Any) -> list[float]:
    """1 for naming the answer. Each column of the rows is an argument."""
    return [
        float(right.lower() in words_in(completion))
        for completion, right in zip(completions, answer, strict=True)
    ]


def brief(completions: list[Chat], **columns: Any) -> list[float]:
    """1 for a correct answer in one word, and less for each further word."""
    return [
        score / max(1, len(words_in(completion)))
        for score, completion in zip(correct(completions, **columns), completions, strict=True)
    ]


REWARDS: list[Callable[..., list[float]]] = [correct, brief]

if __name__ == "__main__":
    for line in sys.stdin:
        arguments = json.loads(line)
        print(json.dumps({reward.__name__: reward(**arguments) for reward in REWARDS}), flush=True)
