"""Writes tests/fixtures/text/metrics.json from scikit-learn, SciPy, rouge-score and jiwer.

NLTK needs its `punkt_tab` data.
"""

import json
from pathlib import Path
from typing import Any

import jiwer
import nltk
import numpy as np
from rouge_score.rouge_scorer import RougeScorer
from scipy.stats import spearmanr
from sklearn import metrics

FIXTURE = Path(__file__).parents[2] / "tests/fixtures/text/metrics.json"
PAIRS = [
    ("the cat sat on the mat", "the cat sat on the mat"),
    ("The cat sat on the mat.", "a cat, sitting on THE red mat"),
    ("one two three four", "four three two one"),
    ("  spaces   run\t together ", "spaces run together"),
    ("a lone\ttab and\nnewline", "a lone tab and newline"),
    ("café déjà-vu costs $3.50", "cafe deja vu costs 3 50"),
    ("今日は晴れです", "今日は雨です"),
    ("nothing came back", ""),
    ("short", "far longer than the short reference"),
    ("The runners were happily running.", "A runner runs, and is happy."),
    ("Anna called Tom. He missed the train.", "He missed the train. Anna called Tom."),
    ("Is it late? No! We can still go.", "We can go, as it is not late. No."),
    ("Mr. Lee met Dr. Ruiz at 9 a.m. on Monday.", "On Monday Dr. Ruiz met Mr. Lee."),
    ("J. K. Moss left the U.S. in May. She is back.", "She is back. In May, Moss left the U.S."),
    ('He said "stop." Then he left... and came back.', "He came back. Then he said stop."),
    ("Prices rose by 3.5 in 2019. Sales fell.", "Sales fell in 2019. prices rose by 3.5."),
    ("first line\nsecond line\n\nthird one", "third one\nfirst line second line"),
    ("a b a b. b a b a. a a b.", "b a. a b b. b"),
    ("the the the cat. the cat.", "the cat the. the dog. the"),
    ("...", "?!"),
]
# Each of the stemmer's rules, where it applies and where it does not.
WORDS = """
    caresses ponies ties caress cats tied cried feed agreed plastered bled motoring sing conflated
    troubled sized hopping tanned falling hissing fizzed failing filing owed snowing boxing playing
    happy enjoy spry syzygy relational conditional rational valency hesitancy digitizer possibly
    radically sensationally differently vilely analogously organization predication operator
    feudalism decisiveness hopefulness callousness formality sensitivity sensibility hopefully
    geology analogy triplicate formative formalize electricity electrical hopeful goodness revival
    allowance inference airliner gyroscopic adjustable defensible irritant replacement adjustment
    dependent agreement adoption opinion decision homologous communism activate angularity effective
    bowdlerize probate rate cease ages controlling roll skies dying lying tying news innings outing
    cannings howe proceed exceed succeed proceeding 1990s yelling yyyy
"""


def classification(random: Any, classes: int, labelled: int) -> dict[str, Any]:
    """Only the first `labelled` classes occur as labels. Probabilities are eighths, so they tie."""
    labels = random.integers(labelled, size=40)
    odds = np.ones((40, classes)) + np.eye(classes)[labels] / 2
    scores = np.array([random.multinomial(8, row / row.sum()) / 8 for row in odds])
    predicted = scores.argmax(axis=1)
    if classes == labelled:
        auc = metrics.roc_auc_score(
            labels, scores[:, 1] if classes == 2 else scores, multi_class="ovr"
        )
    else:
        auc = np.mean([metrics.roc_auc_score(labels == i, scores[:, i]) for i in range(labelled)])
    return {
        "classes": classes,
        "labels": labels.tolist(),
        "predicted": predicted.tolist(),
        "probabilities": scores.ravel().tolist(),
        "accuracy": metrics.accuracy_score(labels, predicted),
        "f1": metrics.f1_score(labels, predicted, average="macro"),
        "mcc": metrics.matthews_corrcoef(labels, predicted),
        "auc": auc,
    }


def regression(random: Any) -> dict[str, Any]:
    targets = random.integers(-12, 12, size=40) / 4
    predictions = targets + random.integers(-16, 16, size=40) / 8
    return {
        "targets": targets.tolist(),
        "predictions": predictions.tolist(),
        "mse": metrics.mean_squared_error(targets, predictions),
        "spearman": spearmanr(targets, predictions).statistic,
    }


def rouge(reference: str, prediction: str) -> dict[str, float]:
    """With a sentence on each line, as transformers' summarization example calls it."""
    lines = ["\n".join(nltk.sent_tokenize(text.strip())) for text in (reference, prediction)]
    kinds = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
    return {
        f"{prefix}_{kind.removeprefix('rouge').lower()}": score.fmeasure
        for prefix, stems in [("rouge", False), ("stemmed_rouge", True)]
        for kind, score in RougeScorer(kinds, use_stemmer=stems).score(*lines).items()
    }


def generation(reference: str, prediction: str) -> dict[str, Any]:
    return {
        "reference": reference,
        "prediction": prediction,
        **rouge(reference, prediction),
        "wer": jiwer.wer(reference, prediction),
        "cer": jiwer.cer(reference, prediction),
    }


def main() -> None:
    random = np.random.default_rng(0)
    references, predictions = (list(side) for side in zip(*PAIRS, strict=True))
    expected = {
        "classification": [classification(random, *shape) for shape in [(2, 2), (4, 4), (5, 3)]],
        "regression": regression(random),
        "generation": [generation(*pair) for pair in PAIRS],
        "stems": [[word, nltk.PorterStemmer().stem(word)] for word in WORDS.split()],
        "wer": jiwer.wer(references, predictions),
        "cer": jiwer.cer(references, predictions),
    }
    FIXTURE.write_text(json.dumps(expected, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
