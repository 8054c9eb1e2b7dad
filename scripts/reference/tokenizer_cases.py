"""What AutoTokenizer makes of some texts, in the form that tests/text reads."""

import json
import random
import tempfile
from pathlib import Path
from typing import Any

import transformers

Json = dict[str, Any]

AWKWARD_TEXTS = [
    "",
    " ",
    "The quick brown fox jumps over the lazy dog.",
    "  two  spaces,   three, and some at the end   ",
    "tabs\tand\r\nline ends\n\n\n  indented\n",
    "It's what they'VE said , and we don't mind . 12345 or 3.14  1 x2",
    "café naïve Ångström cafe\u0301 a\u0323\u0307 a\u0307\u0323 ﬁ ＡＢＣ ① İstanbul Straße",
    "今日は晴れです。한국어 \u1112\u1161\u11ab ｶﾞ Привет مرحبا हिन्दी",
    "👍🏽 👨\u200d👩\u200d👧 🇫🇷🇩🇪 ❤\ufe0f",
    "no\u00a0break\u2003em\u3000wide\u180e \u0085next\u200b \x00 \x1c ▁mark \ufffd",
    "<s>start</s> after </s>\n<unk> <|endoftext|>x <|im_start|>user\n<pad><extra_id_0> <0x0A>",
    "a <mask> b<mask>  c [LEFT] [RIGHT]  d word sword words <sep>",
    "MKTAYIAK QRQ<mask>ISF mkt J-.<null_1>",
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa ======== thethethe",
]


def shuffled_texts(count: int) -> list[str]:
    """Scraps of the awkward texts, joined at random."""
    draw = random.Random(0)
    whole = "".join(AWKWARD_TEXTS)
    starts = ([draw.randrange(len(whole)) for _ in range(8)] for _ in range(count))
    return ["".join(whole[i : i + draw.randint(1, 12)] for i in row) for row in starts]


def load(case: Json, root: Path) -> Any:
    """A case's `files` name files under `root`. Its `json` sets keys in them, or in new ones."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, source in case["files"].items():
            (folder / file).write_bytes((root / source).read_bytes())
        for file, keys in case["json"].items():
            before = json.loads((folder / file).read_text()) if file in case["files"] else {}
            (folder / file).write_text(json.dumps(before | keys))
        return transformers.AutoTokenizer.from_pretrained(folder)


def describe(tokenizer: Any, texts: list[str]) -> Json:
    ids = [tokenizer(text, verbose=False)["input_ids"] for text in texts]
    roles = ["bos", "eos", "pad", "unk", "cls", "mask"]
    return {
        "size": len(tokenizer),
        "roles": {role: getattr(tokenizer, f"{role}_token_id") for role in roles},
        "ids": [" ".join(map(str, row)) for row in ids],
        "decoded": [tokenizer.decode(row, skip_special_tokens=True) for row in ids],
    }


def write_cases(path: Path, texts: list[str], cases: list[Json]) -> None:
    lines = ",\n".join(json.dumps(case, ensure_ascii=False) for case in cases)
    path.write_text(f'{{"texts": {json.dumps(texts)},\n"cases": [\n{lines}]}}\n')
