#!/usr/bin/env python3
"""Times our attention kernel beside PyTorch's FlashAttention-2, forward and backward, in bf16."""

import argparse
import subprocess
from dataclasses import astuple, dataclass

import torch
from limits import sustained_seconds
from program import ROOT


@dataclass(frozen=True)
class Shape:
    batch: int
    length: int
    heads: int
    key_heads: int
    head_size: int
    causal: bool = True
    window: int = 0


SHAPES = {
    "`mistral-7b`": Shape(4, 2048, 32, 8, 128),
    "`esm2-650m`": Shape(8, 1024, 20, 20, 64, causal=False),
    "`gemma-3-4b`, windowed layers": Shape(4, 2048, 8, 4, 256, window=1024),
    "`gemma-3-4b`, full layers": Shape(4, 2048, 8, 4, 256),
}


def flash_seconds(shape: Shape) -> float:
    """Through the operators themselves: scaled_dot_product_attention has no window."""
    q, k, v, d_out = (
        torch.randn(shape.batch, shape.length, heads, shape.head_size, device="cuda").bfloat16()
        for heads in (shape.heads, shape.key_heads, shape.key_heads, shape.heads)
    )
    common = (None, None, shape.length, shape.length, 0.0, shape.causal)
    window = {"window_size_left": shape.window - 1, "window_size_right": 0} if shape.window else {}
    aten = torch.ops.aten

    def both_passes() -> object:
        out, log_sums, *random, _ = aten._flash_attention_forward(q, k, v, *common, False, **window)
        return aten._flash_attention_backward(
            d_out, q, k, v, out, log_sums, *common, *random, **window
        )

    return sustained_seconds(both_passes, "cuda")


def our_seconds(program: str, shape: Shape) -> float:
    return float(subprocess.check_output([program, *(str(int(size)) for size in astuple(shape))]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=str(ROOT / "build/time_attention"))
    program = parser.parse_args().program
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| shape | ours, ms | FlashAttention-2, ms | ratio |\n| --- | --- | --- | --- |")
    for name, shape in SHAPES.items():
        ours, theirs = our_seconds(program, shape), flash_seconds(shape)
        print(f"| {name} | {ours * 1e3:.2f} | {theirs * 1e3:.2f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
