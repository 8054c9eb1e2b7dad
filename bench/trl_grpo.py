"""TRL's side of bench/grpo.py, without vLLM. Its base is held in 16 bits, which is faster for it
than bitsandbytes, and nothing is recomputed."""

import runpy
import statistics
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import torch_side
import transformers
import trl
import yaml
from grpo_workloads import EXAMPLE, Sampling, curve_of
from model_folder import write_placeholder_tokenizer
from program import Row, read_rows
from workloads import LORA_ALPHA, LORA_RANK, Workload

NF4 = (
    *(-1.0, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.0910500, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.5626170, 0.7229568, 1.0),
)
NF4_BLOCK = 64
# Under the same names in the example's file and in GRPOConfig.
SHARED_KEYS = (
    *("temperature", "num_generations", "per_device_train_batch_size", "max_completion_length"),
    *("learning_rate", "logging_steps", "eval_on_start", "max_steps"),
)
MICRO_BATCH = 16  # of the timed step: 8,192 tokens, whose activations an 80 GB card holds
WARM_UP_TOKENS = 2
SAMPLERS: dict[str, Row] = {
    "generate": {},
    "continuous": {
        "use_transformers_continuous_batching": True,
        "transformers_continuous_batching_config": {"max_memory_percent": 0.2},
    },
}


def round_to_nf4(model: Any) -> None:
    """Gives the layers the values that shardtune computes with."""
    levels = torch.tensor(NF4, device=model.device)
    for module in model.get_decoder().modules():
        if isinstance(module, torch.nn.Linear):
            blocks = module.weight.data.view(-1, NF4_BLOCK)
            scales = blocks.abs().amax(1, keepdim=True).float()
            codes = torch.bucketize(blocks / scales, (levels[1:] + levels[:-1]) / 2)
            blocks.copy_(levels[codes] * scales)


def lora(rank: int, alpha: int) -> Any:
    return peft.LoraConfig(
        task_type="CAUSAL_LM", r=rank, lora_alpha=alpha, target_modules="all-linear"
    )


def make_trainer(model: Any, device: str, scratch: Path, options: Row, **parts: Any) -> Any:
    torch.backends.cuda.enable_cudnn_sdp(False)  # It compiles a plan for every length.
    config = trl.GRPOConfig(
        str(scratch),
        report_to="none",
        save_strategy="no",
        disable_tqdm=True,
        gradient_checkpointing=False,
        shuffle_dataset=False,
        use_cpu=device == "cpu",
        bf16=device == "cuda",
        **options,
    )
    trainer = trl.GRPOTrainer(model=model, args=config, **parts)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def setting(device: str) -> Row:
    versions = torch_side.versions("transformers", "peft", "trl")
    return {"device": torch_side.describe(device), "versions": versions}


def train_example(changes: Row, device: str, scratch: Path) -> Row:
    options = yaml.safe_load((EXAMPLE / "config.yaml").read_text()) | changes
    start = time.perf_counter()
    torch.manual_seed(0)
    base = torch_side.load_base(options["model_name_or_path"], "none", device)
    base.config.use_cache = True
    round_to_nf4(base)
    train, held_out = (
        datasets.Dataset.from_list(read_rows(Path(options[key])))
        for key in ("train_file", "validation_file")
    )
    trainer = make_trainer(
        peft.get_peft_model(base, lora(options["lora_r"], options["lora_alpha"])),
        device,
        scratch,
        {key: options[key] for key in SHARED_KEYS if key in options}
        | {"num_train_epochs": 1, "eval_strategy": "epoch"}
        | {"per_device_eval_batch_size": len(held_out) * options["num_generations"]},
        reward_funcs=runpy.run_path(str(EXAMPLE / "rewards.py"))["REWARDS"],
        train_dataset=train,
        eval_dataset=held_out,
        processing_class=transformers.AutoTokenizer.from_pretrained(options["model_name_or_path"]),
    )
    trainer.train()
    seconds = time.perf_counter() - start
    return curve_of(trainer.state.log_history) | {"seconds": seconds} | setting(device)


class StepClock(transformers.TrainerCallback):
    """Also keeps the first step's completions short, since that one only warms up."""

    def __init__(self, device: str, generation: Any) -> None:
        self.device = device
        self.generation = generation
        self.new_tokens = generation.max_new_tokens
        generation.max_new_tokens = min(self.new_tokens, WARM_UP_TOKENS)
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        torch_side.wait_for(self.device)
        self.ends.append(time.perf_counter())
        self.generation.max_new_tokens = self.new_tokens


def parity_of_first_token(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [ids[0] % 2 for ids in completion_ids]


def time_step(sampler: str, work: Workload, step: Sampling, steps: int, scratch: Path) -> Row:
    """The first step is not timed."""
    torch_side.release_memory()
    torch.manual_seed(0)
    with torch.device(work.device):
        base = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**work.config),
            dtype=torch_side.compute_dtype(work.device),
        )
    write_placeholder_tokenizer(scratch, work.config["vocab_size"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(scratch)
    # The special tokens come first, and each other token is one character.
    prompts = (steps + 1) * step.batch // step.group
    ids = torch.randint(3, len(tokenizer), (prompts, step.prompt_length))
    rows = [{"prompt": "".join(tokenizer.convert_ids_to_tokens(row))} for row in ids.tolist()]
    trainer = make_trainer(
        # PEFT is fastest if it leaves the adapters in the base's type.
        peft.get_peft_model(base, lora(LORA_RANK, LORA_ALPHA), autocast_adapter_dtype=False),
        work.device,
        scratch,
        SAMPLERS[sampler]
        | {"num_generations": step.group, "max_completion_length": step.new_tokens}
        | {"per_device_train_batch_size": MICRO_BATCH, "max_steps": steps + 1, "logging_steps": 1}
        | {"gradient_accumulation_steps": step.batch // MICRO_BATCH},
        reward_funcs=parity_of_first_token,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
    )
    clock = StepClock(work.device, trainer.generation_config)
    trainer.add_callback(clock)
    trainer.train()
    # A random model all but never draws the end token.
    tokens = trainer.state.log_history[-2]["num_tokens"]
    tokens = (tokens - trainer.state.log_history[0]["num_tokens"]) / steps / step.batch
    if not 0.98 < tokens / (step.prompt_length + step.new_tokens) <= 1:
        raise RuntimeError(f"its sequences have {tokens} tokens, so it is another workload")
    return setting(work.device) | {
        "step_s": statistics.median(end - start for start, end in pairwise(clock.ends)),
        "steps": steps,
        "peak_memory_bytes": torch.cuda.max_memory_reserved() if work.device == "cuda" else None,
    }
