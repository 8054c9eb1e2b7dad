"""Times the work that no trainer can avoid, with the vendor's libraries alone."""

import time
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_side import compute_dtype, wait_for
from workloads import Workload

# Long enough for the card to settle at the clock that its power limit allows.
SETTLING_SECONDS = 0.5


def sustained_seconds(work: Callable[[], object], device: str) -> float:
    def seconds_each(count: int) -> float:
        wait_for(device)
        start = time.perf_counter()
        for _ in range(count):
            work()
        wait_for(device)
        return (time.perf_counter() - start) / count

    work()
    count = max(1, round(SETTLING_SECONDS / seconds_each(3)))
    seconds_each(count)
    return seconds_each(count)


def product_seconds(work: Workload, shapes: list[tuple[int, int]]) -> float:
    """Each [outputs, inputs] matrix takes part in the forward pass and in the input's gradient."""

    def matrix(rows: int, columns: int) -> torch.Tensor:
        return torch.randn(rows, columns, dtype=compute_dtype(work.device), device=work.device)

    tokens = work.batch * work.length
    operands = [(matrix(tokens, k), 0.02 * matrix(n, k), matrix(tokens, n)) for n, k in shapes]
    return sustained_seconds(lambda: [(x @ w.T, dy @ w) for x, w, dy in operands], work.device)


def attention_seconds(work: Workload, heads: int, key_heads: int, head_size: int) -> float:
    q, k, v, d_out = (
        torch.randn(work.batch, count, work.length, head_size, device=work.device)
        .to(compute_dtype(work.device))
        .requires_grad_()
        for count in (heads, key_heads, key_heads, heads)
    )

    def both_passes() -> object:
        out = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=not work.is_encoder, enable_gqa=heads != key_heads
        )
        return torch.autograd.grad(out, (q, k, v), d_out)

    best = SDPBackend.CUDNN_ATTENTION if work.device == "cuda" else SDPBackend.FLASH_ATTENTION
    with sdpa_kernel(best):
        return sustained_seconds(both_passes, work.device)


def limit_seconds(work: Workload) -> dict[str, float]:
    """For a whole step, under the names of shardtune's kernel classes."""
    config = work.config
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    key_heads, head_size = config.get("num_key_value_heads", heads), hidden // heads
    block = [
        ((heads + 2 * key_heads) * head_size, hidden),
        (hidden, hidden),
        (inner if work.is_encoder else 2 * inner, hidden),
        (hidden, inner),
    ]
    seconds = {
        "linear": layers * product_seconds(work, block),
        "attention": layers * attention_seconds(work, heads, key_heads, head_size),
    }
    if not work.is_encoder:
        seconds["head and loss"] = product_seconds(work, [(config["vocab_size"], hidden)])
    return seconds
