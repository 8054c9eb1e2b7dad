"""Trains tiny tokenizers in every format that we read, and records what transformers does with
them, in tests/fixtures/text/tokenizers."""

import io
import json
import tempfile
from pathlib import Path

import sentencepiece
import tokenizers
from tokenizer_cases import AWKWARD_TEXTS, Json, describe, load, shuffled_texts, write_cases
from transformers.convert_slow_tokenizer import generate_merges, import_protobuf

FOLDER = Path(__file__).parents[2] / "tests/fixtures/text/tokenizers"
CORPUS = """The quick brown fox jumps over the lazy dog, and the dog sleeps in the sun.
What is the capital of France? The capital of France is Paris. It's what they've said.
The user asks a question and the assistant answers it, then the system stops the turn.
We don't mind  two  spaces,    four spaces, or some at the end: 12345, 3.14 and 123 are numbers.
A café in Paris serves crème brûlée to the naïve. 今日は晴れです。今日は雨です。Привет, привет.
aaaaaaaa aaaa aaa ======== ==== thinking of other things, there and then, in the morning
""".splitlines()
# From and to, as code points: a few of each kind of rule in SentencePiece's standard table.
RULES = "FB01\t66 69\nFF21\t41\n2460\t31\nA0\t20\n3000\t20\nA\t20\n200B\t\n65 301\tE9\n1C\t\n"
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}


def train_byte_level() -> None:
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        CORPUS, vocab_size=420, min_frequency=1, special_tokens=["<|endoftext|>", "<s>", "</s>"]
    )
    tokenizer.save_model(str(FOLDER))
    saved = json.loads(tokenizer.to_str())
    (FOLDER / "byte_level.json").write_text(json.dumps(saved, ensure_ascii=False))
    # A word that no merge makes is reached only by ignore_merges.
    saved["model"]["vocab"]["Ġsword"] = len(saved["model"]["vocab"])
    saved["model"]["ignore_merges"] = True
    (FOLDER / "whole_words.json").write_text(json.dumps(saved, ensure_ascii=False))


def train_word_piece() -> None:
    """Cased, so that it has pieces for text whose case and accents are kept, or not."""
    tokenizer = tokenizers.BertWordPieceTokenizer(lowercase=False)
    tokenizer.train_from_iterator(CORPUS, vocab_size=300, min_frequency=1)
    tokenizer.save_model(str(FOLDER), "bert")
    tokenizer.save(str(FOLDER / "bert.json"), pretty=False)


def train_sentencepiece(name: str, **options: object) -> None:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=model, minloglevel=2, **options
    )
    proto = import_protobuf().ModelProto.FromString(model.getvalue())
    proto.normalizer_spec.ClearField("normalization_rule_tsv")  # a temporary path
    (FOLDER / f"{name}.model").write_bytes(proto.SerializeToString())


def convert_llama() -> None:
    """To the older tokenizer.json, whose normalizers mark the spaces."""
    proto = import_protobuf().ModelProto.FromString((FOLDER / "llama.model").read_bytes())
    vocab = {piece.piece: i for i, piece in enumerate(proto.pieces)}
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(
            vocab, generate_merges(vocab), unk_token="<unk>", fuse_unk=True, byte_fallback=True
        )
    )
    steps, undo = tokenizers.normalizers, tokenizers.decoders
    tokenizer.normalizer = steps.Sequence([steps.Prepend("▁"), steps.Replace(" ", "▁")])
    tokenizer.decoder = undo.Sequence(
        [undo.Replace("▁", " "), undo.ByteFallback(), undo.Fuse(), undo.Strip(" ", 1, 0)]
    )
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 1)]
    )
    tokenizer.save(str(FOLDER / "llama.json"), pretty=False)


def train() -> None:
    train_byte_level()
    train_word_piece()
    llama = {"byte_fallback": True, "remove_extra_whitespaces": False}
    llama_like = {"model_type": "bpe", "normalization_rule_name": "identity", "vocab_size": 400}
    train_sentencepiece("llama", allow_whitespace_only_pieces=True, **llama, **llama_like)
    train_sentencepiece("user_defined", user_defined_symbols=["<sep>", "[LEFT]"], **llama_like)
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as rules:
        print(RULES, end="", file=rules, flush=True)
        ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
        train_sentencepiece("t5", vocab_size=95, normalization_rule_tsv=rules.name, **ids)
    convert_llama()
    t5 = case("", "t5", {"spiece.model": "t5.model"}, extra_ids=3)
    load(t5, FOLDER).backend_tokenizer.save(str(FOLDER / "t5.json"), pretty=False)
    residues = [
        "<cls>",
        "<pad>",
        "<eos>",
        "<unk>",
        *"ACDEFGHIKLMNPQRSTVWYX.-",
        "<null_1>",
        "<mask>",
    ]
    (FOLDER / "vocab.txt").write_text("\n".join(residues))


def case(name: str, model_type: str, files: dict[str, str], **settings: object) -> Json:
    written = {"config.json": {"model_type": model_type}, "tokenizer_config.json": settings}
    return {"name": name, "files": files, "json": written}


def variant(name: str, source: str, **keys: object) -> Json:
    """A tokenizer.json with some keys replaced, which no family's class rebuilds."""
    made = case(
        name, "llama", {"tokenizer.json": source}, tokenizer_class="PreTrainedTokenizerFast"
    )
    made["json"]["tokenizer.json"] = keys
    return made


def added(content: str, **flags: bool) -> Json:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"content": content} | dict.fromkeys(names, False) | flags


def sequence(key: str, *steps: Json) -> Json:
    return {"type": "Sequence", key: steps}


def split(pattern: str, behavior: str, invert: bool = False) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def family_cases() -> list[Json]:
    json_file, pair = "tokenizer.json", {"vocab.json": "vocab.json", "merges.txt": "merges.txt"}
    llama = {"tokenizer_class": "LlamaTokenizer"}
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    spm, user_spm = {"tokenizer.model": "llama.model"}, {"tokenizer.model": "user_defined.model"}
    lines = {"vocab.txt": "bert-vocab.txt"}
    markers = ["<|im_start|>", "<|startoftranscript|>", "<|notimestamps|>"]
    listed = {"added_tokens_decoder": {"420": added("<|im_start|>", special=True)}}
    opt = case("opt", "opt", pair, add_bos_token=True)
    opt["json"]["special_tokens_map.json"] = {"bos_token": "</s>", "pad_token": added("<pad>")}
    opt["json"]["added_tokens.json"] = {"[RIGHT]": 421, "[LEFT]": 420}
    return [
        opt,
        case("gpt2", "gpt2", {json_file: "byte_level.json"}),
        case("gpt2 with a prefix space", "gpt2", pair, add_prefix_space=True),
        case("qwen2", "qwen2", {json_file: "byte_level.json"}, **listed, **llama),
        case("qwen3 from vocab.json", "qwen3", pair, **listed),
        case("whisper", "whisper", pair, additional_special_tokens=markers),
        case("llama", "llama", {json_file: "llama.json"}, **llama),
        case("legacy llama", "llama", {json_file: "llama.json"}, legacy=True, **llama),
        case("llama with no prefix", "llama", spm, add_prefix_space=False, **llama),
        case("llama from its model", "llama", spm, add_bos_token=True, add_eos_token=True, **llama),
        case("llama with user pieces", "llama", user_spm, **llama),
        case("byte-level llama", "llama", {json_file: "whole_words.json"}, **llama),
        case("mistral", "mistral", {json_file: "llama.json"}, **llama, **roles),
        case("mistral from its model", "mistral", spm, add_bos_token=True, **llama),
        case("mistral with user pieces", "mistral", user_spm, legacy=False, **llama),
        case("t5", "t5", {json_file: "t5.json"}, extra_ids=3, clean_up_tokenization_spaces=True),
        case("t5 from its model", "t5", {"spiece.model": "t5.model"}),
        case("esm", "esm", {"vocab.txt": "vocab.txt"}),
        case("bert", "bert", {json_file: "bert.json"}),
        case("cased bert", "bert", lines, do_lower_case=False, tokenize_chinese_chars=False),
        case("bert with accents", "bert", lines, strip_accents=False),
        case("roberta", "roberta", {json_file: "byte_level.json"}),
        case("roberta with a prefix space", "roberta", pair, add_prefix_space=True),
        case("xlm-roberta", "xlm-roberta", {json_file: "t5.json"}),
        case("gemma 3", "gemma3", {json_file: "llama.json"}, tokenizer_class="GemmaTokenizer"),
        case("gemma 3 with roles", "gemma3_text", {json_file: "llama.json"}, **roles),
        case("phi 3", "phi3", {json_file: "llama.json"}, **llama, **roles),
        case("phi 4", "phi3", {json_file: "whole_words.json"}, tokenizer_class="GPT2Tokenizer"),
        case("mistral 3", "mistral3", {json_file: "llama.json"}, **llama, **roles),
    ]


def component_cases() -> list[Json]:
    def words(name: str, *steps: Json, **keys: object) -> Json:
        steps_json = sequence("pretokenizers", *steps, BYTES)
        return variant(name, "whole_words.json", pre_tokenizer=steps_json, **keys)

    flagged = [
        added("<mask>", lstrip=True, rstrip=True, special=True),
        added("[LEFT]", lstrip=True),
        added("[RIGHT]", rstrip=True),
        added("word", single_word=True),
        added("quick", normalized=True),
    ]
    tokens = [token | {"id": 400 + i} for i, token in enumerate(flagged)]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": True}
    strip = {"type": "Strip", "strip_left": True, "strip_right": True}
    ends = {"type": "RobertaProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]}
    behaviors = ["Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
    word_level = {"type": "WordLevel", "vocab": {"?": 0, "fox": 1, ".": 2}, "unk_token": "?"}
    return [
        words("llama 3", split(LLAMA3_WORDS, "Isolated"), post_processor=ends),
        *(words(how, split("[ e=]", how), split("[^a]+", how, invert=True)) for how in behaviors),
        words("digits", {"type": "Digits", "individual_digits": True}),
        words("punctuation", {"type": "Punctuation", "behavior": "Contiguous"}),
        *(words(form, normalizer={"type": form}) for form in ["NFD", "NFKC", "NFKD", "Lowercase"]),
        variant("word piece", "bert.json"),
        variant("added tokens", "llama.json", added_tokens=tokens),
        variant("metaspace", "t5.json", normalizer=strip, pre_tokenizer=metaspace),
        variant(
            "word level",
            "llama.json",
            model=word_level,
            pre_tokenizer={"type": "Whitespace"},
            added_tokens=[],
            **dict.fromkeys(["normalizer", "post_processor", "decoder"]),
        ),
    ]


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    train()
    texts = AWKWARD_TEXTS + shuffled_texts(12)
    cases = [one | describe(load(one, FOLDER), texts) for one in family_cases() + component_cases()]
    write_cases(FOLDER / "cases.json", texts, cases)


if __name__ == "__main__":
    main()
