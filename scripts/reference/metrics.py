"""Writes tests/fixtures/text/metrics.json from scikit-learn, SciPy, rouge-score and jiwer."""

import json
from pathlib import Path
from typing import Any

import jiwer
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
]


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


def generation(reference: str, prediction: str) -> dict[str, Any]:
    return {
        "reference": reference,
        "prediction": prediction,
        "rouge_l": RougeScorer(["rougeL"]).score(reference, prediction)["rougeL"].fmeasure,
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
        "wer": jiwer.wer(references, predictions),
        "cer": jiwer.cer(references, predictions),
    }
    FIXTURE.write_text(json.dumps(expected, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
