"""Compilation and threading of this package's kernels. Import it lazily: it imports numba.

A kernel's last two parameters are `thread_index` and `thread_count`. Its result is bit-identical
for any `thread_count`.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from numba.extending import register_jitable

from tkgdist.models.recurrence import evidence
from tkgdist.ops.compile import compile_function

# The kernels allocate no arrays, and reference counting would dominate their run time.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def compile_nogil(function: Callable[..., None]) -> Any:
    """Compile `function`, which must not allocate arrays, to run without the GIL."""
    return compile_function(function, nogil=True, **_OPTIONS)


def run_in_threads(function: Callable[[int, int], None]) -> None:
    """Call `function(thread_index, thread_count)` on each of `torch.get_num_threads()` threads."""
    thread_count = torch.get_num_threads()
    with ThreadPoolExecutor(thread_count) as pool:
        futures = [pool.submit(function, index, thread_count) for index in range(1, thread_count)]
        function(0, thread_count)
        for future in futures:
            future.result()


for _function in evidence.INLINED_FUNCTIONS:
    register_jitable(forceinline=True, **_OPTIONS)(_function)
extract_evidence = compile_nogil(evidence.extract_evidence)
