"""Timing, memory and throughput measurements, and a description of the hardware."""

import os
import platform
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from tkgdist.ops.products import has_fast_bfloat16, products
from tkgdist.utils.host import get_processor_name


def measure_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the minimum duration of `repeats` calls of `function`, including GPU work."""
    timings = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        timings.append(time.perf_counter() - start_time)
    return min(timings)


def measure_matmul_flops(device: torch.device, dtype: torch.dtype) -> float:
    """Return the FLOP/s of a `dtype` matrix product that is large enough to saturate `device`."""
    m, n, d = (8192, 8192, 8192) if device.type == "cuda" else (1000, 7128, 312)
    left, right = (torch.randn(shape, device=device).to(dtype) for shape in [(1, m, d), (n, d)])
    return 2 * m * n * d / measure_seconds(lambda: products(left, right, dtype), repeats=4)


def get_peak_bytes(device: torch.device) -> int:
    """Return the peak tensor memory of a CUDA `device`, or else the peak RSS of this process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def describe_hardware(device: torch.device) -> dict[str, Any]:
    """Return the `hardware` field of a benchmark result."""
    return {
        "cpu": get_processor_name(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "fast_bfloat16": has_fast_bfloat16(device),
        "python": platform.python_version(),
        "torch": torch.__version__,
    }
