"""TRL's trainer for each preference objective, set up from shardtune's options."""

from pathlib import Path
from typing import Any

import datasets
import peft
import transformers
import trl
from program import Row
from trl.experimental.cpo import CPOConfig, CPOTrainer
from trl.experimental.orpo import ORPOConfig, ORPOTrainer

TRAINERS = {
    "dpo": (trl.DPOTrainer, trl.DPOConfig),
    "orpo": (ORPOTrainer, ORPOConfig),
    "simpo": (CPOTrainer, CPOConfig),
    "kto": (trl.KTOTrainer, trl.KTOConfig),
    "reward": (trl.RewardTrainer, trl.RewardConfig),
}


def load_base(model: Path | str, objective: str, dtype: Any) -> Any:
    if objective == "reward":
        classifier = transformers.AutoModelForSequenceClassification
        return classifier.from_pretrained(model, num_labels=1, dtype=dtype)
    return transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype)


def new_adapter(base: Any, objective: str, **settings: Any) -> Any:
    task = "SEQ_CLS" if objective == "reward" else "CAUSAL_LM"
    config = {"target_modules": "all-linear"} | settings
    return peft.get_peft_model(base, peft.LoraConfig(task_type=task, **config))


def in_trls_words(objective: str, options: Row) -> Row:
    words = dict(options)
    if objective == "simpo":
        words |= {"loss_type": "simpo", "cpo_alpha": 0}
    elif weight := words.pop("sft_weight", 0):
        words["loss_type"] = [words.get("loss_type", "sigmoid"), "sft"]
        words["loss_weights"] = [1, weight]
    return words


def make_trainer(
    objective: str,
    model: Any,
    tokenizer: Any,
    rows: dict[str, list[Row]],
    options: Row,
    **more: Any,
) -> Any:
    """`rows` has "train" and perhaps "eval". Examples are taken in the order of `train_dataset`."""
    trainer_class, config_class = TRAINERS[objective]
    config = config_class(
        report_to="none",
        save_strategy="no",
        disable_tqdm=True,
        gradient_checkpointing=False,
        train_sampling_strategy="sequential",
        **in_trls_words(objective, options),
    )
    sets = {f"{name}_dataset": datasets.Dataset.from_list(each) for name, each in rows.items()}
    trainer = trainer_class(model=model, args=config, processing_class=tokenizer, **sets, **more)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


class TokenizedDPOTrainer(trl.DPOTrainer):  # type: ignore[misc]
    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset


def dpo_trainer_to_time(model: Any, folder: str, pairs: list[Row], device: str) -> Any:
    """Only its collator and its loss are used, so the time leaves its own loop out."""
    config = trl.DPOConfig(
        report_to="none",
        gradient_checkpointing=False,
        max_length=None,
        bf16=device == "cuda",
        use_cpu=device == "cpu",
    )
    return TokenizedDPOTrainer(
        model=model,
        args=config,
        processing_class=transformers.AutoTokenizer.from_pretrained(folder),
        train_dataset=datasets.Dataset.from_list(pairs),
    )


def rows_in_order(trainer: Any, rows: list[Row]) -> list[Row]:
    """KTO's trainer shuffles its rows once, and its loss depends on their order."""
    if not isinstance(trainer, trl.KTOTrainer):
        return rows
    return [{key: row[key] for key in rows[0]} for row in trainer.train_dataset]
