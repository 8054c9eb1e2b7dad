"""What bench/grpo.py measures."""

from dataclasses import dataclass

from program import ROOT, Row

EXAMPLE = ROOT / "examples/grpo"


@dataclass(frozen=True)
class Sampling:
    batch: int  # completions
    prompt_length: int
    new_tokens: int
    group: int = 1  # completions of one prompt
    memory_limit: str = ""


STEP = Sampling(64, 256, 256, group=8)
DECODE = {
    "1": Sampling(1, 512, 256),
    "64": Sampling(64, 512, 256),
    "1-in-6GiB": Sampling(1, 512, 256, memory_limit="6GiB"),
}


def curve_of(log: list[Row]) -> Row:
    """Both trainers log under the same names."""
    before, *_, after = (
        {"reward": row["eval_reward"], "correct": row["eval_rewards/correct/mean"]}
        for row in log
        if "eval_reward" in row
    )
    curve = [round(row["reward"], 4) for row in log if "reward" in row]
    return {"curve": curve, "before": before, "after": after}
