"""Writes tests/fixtures/text/transcripts.json: what transformers makes of some texts with Whisper's
normalizers, and of a tone with the tiny Whisper and token suppression."""

import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.whisper import english_normalizer

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"
SPELLINGS = {"colour": "color", "theatre": "theater", "flyer": "flier / flyer"}
SENTENCES = [
    "",
    " Mr. Okafor won't say what colour the theatre's flyer is.",
    "Um, I'ma go; y'all wanna come? Let's not, ma'am: we shoulda known, and can't.",
    "She'd been told he's got it, they've left, we'll see, I'm sure, it isn't , he 'd know",
    "Prof. Lin, Dr Roy, St. Ives, Capt. Ray Jr., Lt. Col. Wu, Esq., Gen. Gov. Sen. Rep. Hon. Rev.",
    "Mrs. Ald, Sr., Asst. Pres. of the Assoc. ain't gonna, gotta, imma, woulda, coulda. Hmm, mm.",
    "[music] Hello (softly) there <noise> () (again",
    "It cost $1,250.50, or £3 and 7 cents, €0.05, twenty dollars and fifty cents, "
    "12 % or ten per cent.",
    "one, ones, the first one, twenty-first, 3 rd, the 1960 s, nineteen sixties, ninth, nineteenth",
    "two million three hundred and five thousand and six, 1.5 billion, 2.0001 thousand, 007",
    "nine hundred decillion decillion and 123456789012345678901234567890123456789012 hundred",
    "call double oh seven triple nine, one oh one, zero point five, 192.168.0.1, "
    "minus four, plus a",
    "and a half, two and a half hours, a mile and a half, a million and a half",
    "Œuvre, naïve café, Straße, Łódź, Þór, smørrebrød, Đà Nẵng, ﬁne, x², ½, №5, ℃, 𝐀𝐁",
    "ΟΔΟΣ ΟΔΥΣΣΕΥΣ. Σ İstanbul, ПРИВЕТ, мир! 今日は、晴れです。 ｶﾞ 한국어",
    "नमस्ते दुनिया, مَرْحَبًا ٣٤ hundred, สวัสดี 👋🏽",
    "tabs\tand\nnew lines\u00a0and\x1cother\u2003spaces, it’s under_scored... a.b 5. .5 50% a%",
]
NUMBER_WORDS = """
    o oh zero zeroth one ones first two second five fifth six sixes eight eighth nine ten eleven
    twelfth nineteen twenty twenties thirtieth ninety hundred hundred hundreds hundredth thousand
    thousandth million millions decillion minus negative plus positive dollars pound euro cent cents
    per percent and and double triple point point cats 0 1 7 10 100 2000 1.5 0.25 3.0 $2 £0.07 ¢5
"""
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
NEW_TOKENS = 10


def number_phrases(count: int) -> list[str]:
    draw = random.Random(0)
    words = [*NUMBER_WORDS.split(), "and a half"]
    return [" ".join(draw.choices(words, k=draw.randint(2, 12))) for _ in range(count)]


def suppression() -> dict[str, Any]:
    """Each list holds what the model would have written without it."""
    folder = FIXTURES / "models/whisper_30s"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        folder, dtype=torch.float32
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tone = np.trunc(8000 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)) / 32768
    features = transformers.WhisperFeatureExtractor()(
        tone, sampling_rate=16000, return_tensors="pt"
    )

    def answer(**settings: list[int]) -> list[int]:
        ids = transformers.GenerationMixin.generate(
            model,
            features.input_features,
            decoder_input_ids=torch.tensor([tokenizer.convert_tokens_to_ids(PROMPT)]),
            max_new_tokens=NEW_TOKENS,
            **settings,
        )
        return ids[0, len(PROMPT) :].tolist()

    def text(ids: list[int]) -> str:
        return tokenizer.decode(ids, skip_special_tokens=True)

    free = answer()
    # Stray bytes would all decode alike, and markers not at all.
    unreadable = [i for i in range(len(tokenizer)) if text([i]) in ("", "\ufffd")]
    always = sorted({*free, *unreadable})
    settings = {
        "suppress_tokens": always,
        "begin_suppress_tokens": answer(suppress_tokens=always)[:1],
    }
    suppressed = answer(**settings)
    assert settings["begin_suppress_tokens"][0] in suppressed, "it must be seen to come back"
    return {"settings": settings, "free": text(free), "suppressed": text(suppressed)}


def main() -> None:
    english = english_normalizer.EnglishTextNormalizer(SPELLINGS)
    basic = english_normalizer.BasicTextNormalizer()
    expected = {
        "spellings": SPELLINGS,
        "english": [[text, english(text)] for text in SENTENCES + number_phrases(250)],
        "basic": [[text, basic(text)] for text in SENTENCES],
        "suppression": suppression(),
    }
    (FIXTURES / "text/transcripts.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
