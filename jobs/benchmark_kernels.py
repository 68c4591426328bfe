"""Times each CPU kernel against its torch path, on one thread, at the shapes of an ICEWS14 step:

    python jobs/benchmark_kernels.py

Times are CPU times, and include the backward pass where there is one. A kernel is worth
maintaining if its speed-up is at least `MIN_SPEEDUP`.
"""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tkgdist.models.recurrence.aggregation import CHANNEL_COUNT, aggregate_facts
from tkgdist.models.recurrence.evidence import SCALE_COUNT, FactFeatures
from tkgdist.ops.add_rows import accumulate_rows
from tkgdist.ops.dispatch import disable_kernels
from tkgdist.ops.gaussian_kl import GaussianQueries, sum_kl_terms
from tkgdist.ops.log_sum_exp import log_sum_exp_excluding
from tkgdist.ops.products import has_avx512_convolution, products
from tkgdist.ops.rank_counts import count_ranks
from tkgdist.ops.sinusoid_sums import split_and_sum_sinusoids
from tkgdist.training.optimizer import OPTIMIZERS, RowOptimizer

MIN_SPEEDUP = 1.3
# A path is not repeated once it has used this much CPU time.
TIME_LIMIT_SECONDS = 2.0

ENTITY_COUNT = 7128
QUERY_COUNT = 2 * 512
GROUP_COUNT = 8
GROUP_SIZE = QUERY_COUNT // GROUP_COUNT
NEGATIVE_COUNT = 500
# The approximate number of distinct subjects and negatives in a step.
UPDATED_ROW_COUNT = 900
# DE-SimplE at dimension 100: two embeddings, with sinusoids for the year, month and day.
STATIC_DIM, TEMPORAL_DIM, UNIT_COUNT = 136, 64, 3
ROW_WIDTH = STATIC_DIM + 3 * UNIT_COUNT * TEMPORAL_DIM
ATISE_DIM, ATISE_NEGATIVE_COUNT = 100, 64
# Recurrence at its default batch size of 256. A table has a row per relation and per gap bucket.
RECURRENCE_QUERY_COUNT, CANDIDATE_COUNT, MAX_FACT_COUNT = 2 * 256, 32, 32
TABLE_COUNT, TABLE_ROW_COUNT = 100, 500

Operation = Callable[[], object]


def add_backward_pass(forward: Callable[[], Sequence[Tensor]], *inputs: Tensor) -> Operation:
    for tensor in inputs:
        tensor.requires_grad_()
    grad_outputs = [torch.rand_like(output) for output in forward()]
    return lambda: torch.autograd.grad(forward(), inputs, grad_outputs)


def make_sinusoid_sums(row_count: int, time_count: int, time_columns: int) -> Operation:
    rows = torch.randn(row_count, ROW_WIDTH)
    times = torch.randint(31, (time_count, time_columns, UNIT_COUNT))
    return add_backward_pass(partial(split_and_sum_sinusoids, rows, times, TEMPORAL_DIM), rows)


def make_gaussian_kl(negative_count: int) -> Operation:
    fields = 0.1 + torch.rand(len(GaussianQueries._fields), GROUP_COUNT, GROUP_SIZE, ATISE_DIM)
    queries = GaussianQueries(*fields)
    means = torch.randn(GROUP_COUNT, negative_count, ATISE_DIM)
    variances = 0.1 + torch.rand(1, negative_count, ATISE_DIM)
    return add_backward_pass(
        lambda: [sum_kl_terms(queries, means, variances)], *queries, means, variances
    )


def make_log_sum_exp(column_count: int, dtype: torch.dtype) -> Operation:
    scores = torch.randn(GROUP_COUNT, GROUP_SIZE, column_count, dtype=dtype)
    bias, excluded = torch.randn(column_count), torch.randint(column_count, scores.shape[:2])
    return add_backward_pass(partial(log_sum_exp_excluding, scores, bias, excluded), scores)


def make_row_update(optimizer_name: str) -> Operation:
    optimizer = RowOptimizer(torch.randn(ENTITY_COUNT, ROW_WIDTH), OPTIMIZERS[optimizer_name])
    rows = torch.randperm(ENTITY_COUNT)[:UPDATED_ROW_COUNT].sort().values
    return partial(optimizer.step, torch.randn(len(rows), ROW_WIDTH), torch.tensor(0.1), rows)


def make_row_accumulation() -> Operation:
    output, rows = torch.zeros(UPDATED_ROW_COUNT, ROW_WIDTH), torch.randn(QUERY_COUNT, ROW_WIDTH)
    return partial(accumulate_rows, output, torch.randint(len(output), (QUERY_COUNT,)), rows)


def make_rank_counts() -> Operation:
    scores = torch.randn(QUERY_COUNT // 2, ENTITY_COUNT)
    return partial(count_ranks, scores, scores[:, 0].clone())


def make_products() -> Operation:
    left = torch.randn(GROUP_COUNT, GROUP_SIZE, STATIC_DIM)
    right = torch.randn(NEGATIVE_COUNT, STATIC_DIM)
    return add_backward_pass(lambda: [products(left, right, torch.float32)], left, right)


def make_fact_aggregation() -> Operation:
    """Every candidate has `MAX_FACT_COUNT` facts, which is the kernel's worst case."""
    rng = np.random.default_rng(0)
    shape = RECURRENCE_QUERY_COUNT, CANDIDATE_COUNT, MAX_FACT_COUNT
    facts = FactFeatures(
        counts=np.full(shape[:2], MAX_FACT_COUNT, np.int32),
        indices=rng.integers(TABLE_ROW_COUNT, size=(*shape, 2), dtype=np.int32),
        scales=rng.random((*shape, SCALE_COUNT), np.float32),
    )
    tables = torch.rand(TABLE_COUNT, TABLE_ROW_COUNT, CHANNEL_COUNT)
    table_indices = torch.randint(TABLE_COUNT, (RECURRENCE_QUERY_COUNT,))
    return add_backward_pass(lambda: [aggregate_facts(tables, table_indices, facts)], tables)


CASES: dict[str, Callable[[], Operation]] = {
    "sinusoid sums, negatives": partial(make_sinusoid_sums, NEGATIVE_COUNT, GROUP_COUNT, 1),
    "sinusoid sums, subjects": partial(make_sinusoid_sums, QUERY_COUNT, 1, QUERY_COUNT),
    "Gaussian KL, 64 negatives": partial(make_gaussian_kl, ATISE_NEGATIVE_COUNT),
    "Gaussian KL, 500 negatives": partial(make_gaussian_kl, NEGATIVE_COUNT),
    "log-sum-exp, float32": partial(make_log_sum_exp, NEGATIVE_COUNT, torch.float32),
    "log-sum-exp, bfloat16": partial(make_log_sum_exp, NEGATIVE_COUNT, torch.bfloat16),
    "log-sum-exp, all entities": partial(make_log_sum_exp, ENTITY_COUNT, torch.float32),
    **{f"row update, {name}": partial(make_row_update, name) for name in OPTIMIZERS},
    "row accumulation": make_row_accumulation,
    "rank counts": make_rank_counts,
    "fact aggregation": make_fact_aggregation,
}
# Without AVX-512, `products` has only the torch path.
if has_avx512_convolution():
    CASES["products, oneDNN"] = make_products


def measure_seconds(operation: Operation, use_kernel: bool, repeat_count: int) -> float:
    """Return the minimum CPU time of up to `repeat_count` calls, after a warm-up call."""
    min_seconds = math.inf
    with nullcontext() if use_kernel else disable_kernels():
        operation()
        deadline = time.process_time() + TIME_LIMIT_SECONDS
        for _ in range(repeat_count):
            start = time.process_time()
            operation()
            min_seconds = min(min_seconds, time.process_time() - start)
            if time.process_time() > deadline:
                break
    return min_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description="Time each CPU kernel against its torch path.")
    parser.add_argument(
        "--repeats", type=int, default=20, help="timed calls per path (default: 20)"
    )
    repeat_count = parser.parse_args().repeats
    if repeat_count < 1:
        parser.error(f"--repeats must be at least 1, got {repeat_count}")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(f"{'operation':<28}{'kernel ms':>10}{'torch ms':>10}{'speed-up':>10}")
    for name, make_operation in CASES.items():
        operation = make_operation()
        kernel_ms = 1000 * measure_seconds(operation, True, repeat_count)
        torch_ms = 1000 * measure_seconds(operation, False, repeat_count)
        speedup = torch_ms / kernel_ms
        warning = f"  below {MIN_SPEEDUP}x" if speedup < MIN_SPEEDUP else ""
        print(f"{name:<28}{kernel_ms:>10.2f}{torch_ms:>10.2f}{speedup:>9.1f}x{warning}", flush=True)


if __name__ == "__main__":
    main()
