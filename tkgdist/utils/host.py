"""The processor's name, and the thread and allocator settings of a training process."""

import ctypes
import platform
import re
from pathlib import Path

import torch

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_CPU_INFO = Path("/proc/cpuinfo")


def get_processor_name() -> str:
    match = re.search(r"model name\s*: (.*)", _CPU_INFO.read_text() if _CPU_INFO.exists() else "")
    return match[1] if match else platform.machine()


def configure_process(threads: int | None = None) -> None:
    """Set torch's thread count to `threads`, if set, and make glibc retain freed memory."""
    if threads:
        torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        # Every step reallocates the same buffers, and unmapping them costs a fault per page.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**28)
        # Ray trains on a non-main thread, where only M_TOP_PAD keeps an empty 64 MB heap mapped.
        libc.mallopt(_M_TOP_PAD, 2**26)
