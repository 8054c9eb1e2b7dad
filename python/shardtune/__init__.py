"""Fine-tunes quantized models with LoRA. Each command of the program is a function of its keys."""

from shardtune._commands import (
    Run,
    bench,
    chat,
    doctor,
    eval,
    export,
    merge,
    plan,
    predict,
    prepare,
    preview,
    report,
    status,
    train,
)
from shardtune._error import Error

__all__ = [
    "Error",
    "Run",
    "bench",
    "chat",
    "doctor",
    "eval",
    "export",
    "merge",
    "plan",
    "predict",
    "prepare",
    "preview",
    "report",
    "status",
    "train",
]
