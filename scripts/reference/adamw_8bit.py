#!/usr/bin/env python3
"""Records a few steps of bitsandbytes' 8-bit AdamW, for tests/backend/update_test.cpp.

The file is little-endian fp32 rows: the starting parameters, the gradient of each step, and the
final parameters.
"""

from pathlib import Path

import torch
from bitsandbytes.backends.cpu import ops
from bitsandbytes.optim.adamw import AdamW8bit

FIXTURE = Path(__file__).resolve().parents[2] / "tests/fixtures/backend/adamw_8bit.f32"
COUNT = 1024
STEPS = 12


def choose_nearest_codes() -> None:
    """Makes the CPU pick codes as the CUDA kernels do.

    For fp32 it looks them up in 65,536 even bins, too coarse for small second moments. For other
    types it searches for the nearest.
    """
    store = ops._quant_blockwise_fp32_direct
    ops._quant_blockwise_fp32_direct = lambda values, *rest: store(values.double(), *rest)  # type: ignore[assignment]


def main() -> None:
    choose_nearest_codes()
    torch.manual_seed(0)
    start = 0.1 * torch.randn(COUNT)
    # Sizes that span decades within a block are where 8-bit moments depart from exact ones.
    gradients = torch.randn(STEPS, COUNT) * 10 ** (-2 * torch.rand(COUNT))
    parameter = torch.nn.Parameter(start.clone())
    optimizer = AdamW8bit([parameter], lr=1e-3, weight_decay=0.1, min_8bit_size=COUNT)
    for gradient in gradients:
        parameter.grad = gradient.clone()
        optimizer.step()
    assert optimizer.state[parameter]["state1"].dtype == torch.uint8
    rows = torch.vstack([start, gradients, parameter.detach()])
    FIXTURE.write_bytes(rows.numpy().astype("<f4").tobytes())


if __name__ == "__main__":
    main()
