#!/usr/bin/env python3
"""Writes the example's rows beside this file. The validation rows share no name or answer with
the training rows."""

import json
import random
from pathlib import Path
from typing import Any

NAMES = "Ada Ben Carla Dev Elena Femi Grace Hugo Iris Jon Kira Leo Maya Noah Olga Pablo"
# What a note says, how it is asked for, and its values.
FACTS = [
    (
        "{} lives in {}.",
        "Where does {} live?",
        "Paris Cairo Lima Oslo Tokyo Delhi Rome Dublin Madrid Boston Sydney Berlin",
    ),
    (
        "{} works as a {}.",
        "What is {}'s job?",
        "baker nurse pilot farmer teacher lawyer painter driver dentist chef banker tailor",
    ),
    (
        "{} owns a {}.",
        "What animal does {} own?",
        "cat dog horse rabbit parrot goat turtle hamster snake duck pig lizard",
    ),
]


def pool(words: str, is_held_out: bool) -> list[str]:
    return [word for index, word in enumerate(words.split()) if (index % 4 == 3) == is_held_out]


def make_row(draw: random.Random, is_held_out: bool) -> dict[str, Any]:
    name = draw.choice(pool(NAMES, is_held_out))
    values = [draw.choice(pool(words, is_held_out)) for _, _, words in FACTS]
    sentences = [fact[0].format(name, value) for fact, value in zip(FACTS, values, strict=True)]
    draw.shuffle(sentences)
    asked = draw.randrange(len(FACTS))
    text = f"{' '.join(sentences)} {FACTS[asked][1].format(name)} Answer in one word."
    return {"prompt": [{"role": "user", "content": text}], "answer": values[asked]}


if __name__ == "__main__":
    for name, count in [("train", 480), ("validation", 32)]:
        draw = random.Random(name)
        rows = [make_row(draw, name == "validation") for _ in range(count)]
        path = Path(__file__).with_name(f"{name}.jsonl")
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
