"""Benchmarks tkgdist on this machine. docs/performance.md describes the measurements.

    python jobs/benchmark.py icews14 --model de-simple --route core --route textbook
"""

import sys

from benchmarks.command import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
