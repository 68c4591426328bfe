"""Fused operations, one per file: the formula, the CPU kernel, the torch path and the gradient.

`dispatch` selects the path and `compile` builds the kernels. numba is imported on the first kernel
call. A kernel's result does not depend on the thread count.
"""
