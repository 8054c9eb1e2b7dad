"""Compares our tokenizer with transformers' on real models and text, for ids and for speed.

    check_tokenizers.py TEXT_FOLDER MODEL...

A model is a hub name or a folder. Each is tried with its tokenizer.json and with its older files.
The texts are the lines of the folder's files, the strings in its JSON, and some awkward ones.
Build text_tests first.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
from tokenizer_cases import AWKWARD_TEXTS, Json, describe, load, shuffled_texts, write_cases

TESTS = Path(__file__).parents[2] / "build/text_tests"
OLDER_FILES = ["tokenizer.model", "spiece.model", "vocab.json", "merges.txt", "vocab.txt"]
SETTINGS = ["config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"]


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings_in(part)


def texts_in(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*")):
        if "tokenizers" in path.parts:
            continue
        if path.suffix == ".json":
            yield from strings_in(json.loads(path.read_bytes()))
        elif path.suffix == ".jsonl":
            yield from strings_in([json.loads(line) for line in path.read_bytes().splitlines()])
        elif path.suffix in (".csv", ".fasta"):
            yield from path.read_text().splitlines()
        elif path.suffix in (".txt", ".md", ".jinja"):
            yield path.read_text()


def cases_of(model: str) -> Iterator[Json]:
    names = ["tokenizer.json", *OLDER_FILES, *SETTINGS]
    folder = Path(model).resolve()
    if not folder.is_dir():
        folder = Path(huggingface_hub.snapshot_download(model, allow_patterns=names))
    for label, vocabulary in [("tokenizer.json", ["tokenizer.json"]), ("older files", OLDER_FILES)]:
        files = {name: str(folder / name) for name in vocabulary + SETTINGS}
        files = {name: path for name, path in files.items() if Path(path).exists()}
        if any(name in files for name in vocabulary):
            yield {"name": f"{model}, {label}", "files": files, "json": {}}


def check(case: Json, texts: list[str]) -> bool:
    tokenizer = load(case, Path())
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        write_cases(Path(file.name), texts, [case | describe(tokenizer, texts)])
        ours = subprocess.run(
            [TESTS, "--gtest_filter=Tokenizer.EqualsTransformers", "--gtest_brief=1"],
            env=os.environ | {"SHARDTUNE_TOKENIZER_CASES": file.name},
        )
    if tokenizer.is_fast:
        start = time.process_time()
        tokenizer.backend_tokenizer.encode_batch_fast(texts)
        megabytes = sum(len(text.encode()) for text in texts) / 1e6
        print(f"tokenizers: {megabytes / (time.process_time() - start):.1f} MB/s\n", flush=True)
    return ours.returncode == 0


def main() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    texts = list(
        dict.fromkeys([*AWKWARD_TEXTS, *shuffled_texts(2000), *texts_in(Path(sys.argv[1]))])
    )
    cases = [case for model in sys.argv[2:] for case in cases_of(model)]
    failed = [case["name"] for case in cases if not check(case, texts)]
    print(f"{len(cases) - len(failed)} of {len(cases)} agree on all {len(texts)} texts")
    sys.exit(f"different: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
