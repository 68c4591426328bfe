"""The benchmarks of `jobs/benchmark.py`."""
