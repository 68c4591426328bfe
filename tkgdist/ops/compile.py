"""Lazy compilation of CPU kernels, with a disk cache keyed on their source files.

Importing numba is slow, so kernel modules use the `numba` and `simd` proxies defined here, and the
decorators defer all work to the first call.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import torch


class _LazyModule(ModuleType):
    """Imports the module on attribute access. numba resolves attributes of modules only."""

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self.__name__), name)


if TYPE_CHECKING:
    import numba

    from tkgdist.ops import simd
else:
    numba, simd = _LazyModule("numba"), _LazyModule("tkgdist.ops.simd")

__all__ = ["compile_function", "compile_lazily", "inline", "kernel", "numba", "simd"]

_Function = TypeVar("_Function", bound=Callable[..., Any])

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Files from which any kernel may inline functions or constants.
_SHARED_SOURCE_PATTERNS = ("ops/*.py", "graph.py", "utils/arrays.py")
# These flags allow reordering, but preserve infinities and NaNs.
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz"}

_unregistered_helpers: list[Callable[..., Any]] = []
_registration_lock = Lock()


def compile_function(function: Callable[..., Any], **options: Any) -> Any:
    """Return the numba dispatcher of `function`, with `options` passed to `numba.njit`.

    Machine code is cached if a cache directory is writable. The cache is invalidated by a change
    to a `.py` file in the directory of `function`, or to one in `_SHARED_SOURCE_PATTERNS`.
    """
    _register_helpers()
    try:
        dispatcher = numba.njit(function, cache=True, **options)
    except RuntimeError:  # No cache directory is writable.
        return numba.njit(function, **options)
    if not numba.config.DISABLE_JIT:
        # numba's default stamp covers the function's file only, and has no public setter.
        dispatcher._cache._cache_file._source_stamp = _get_source_hash(function)
    return dispatcher


def compile_lazily(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that applies `compile_function` with `options` on the first call."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        # Hash at import time: the files may change before the first call.
        _get_source_hash(function)
        get_dispatcher = cache(lambda: compile_function(function, **options))

        @wraps(function)
        def call(*arguments: Any) -> Any:
            return get_dispatcher()(*arguments)

        return call

    return decorate


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Turn a `numba.prange` loop over arrays into a function of CPU tensors.

    It uses torch's thread count, and writes its results to output arguments.
    """
    compiled = compile_lazily(parallel=True, error_model="numpy", fastmath=_FASTMATH_FLAGS)(
        function
    )

    @wraps(function)
    def call(*arguments: Any) -> None:
        import numba  # Faster per call than the proxy.

        thread_count = torch.get_num_threads()
        numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
        compiled(*map(_to_array, arguments))
        # Both libraries may share one OpenMP runtime, whose thread count numba resets at start-up.
        if torch.get_num_threads() != thread_count:
            torch.set_num_threads(thread_count)

    return call


def inline(function: _Function) -> _Function:
    """Make `function` callable from kernels. It remains a plain function for Python callers."""
    _unregistered_helpers.append(function)
    return function


def _register_helpers() -> None:
    with _registration_lock:
        # The import also registers the vector type, which must precede type inference.
        register = simd.inline
        while _unregistered_helpers:
            register(_unregistered_helpers.pop())


def _get_source_hash(function: Callable[..., Any]) -> str:
    return _hash_sources(Path(inspect.getfile(function)).parent)


@cache
def _hash_sources(directory: Path) -> str:
    paths = set(directory.glob("*.py"))
    for pattern in _SHARED_SOURCE_PATTERNS:
        paths.update(_PACKAGE_DIRECTORY.glob(pattern))
    # `is_file` skips dangling symlinks, such as editors' lock files.
    sources = (path.read_bytes() for path in sorted(paths) if path.is_file())
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


def _to_array(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_to_array, value))
    if not torch.is_tensor(value):
        return value
    # numpy has no bfloat16, so it is passed as int16. `simd.load` and `simd.store` convert it.
    value = value.detach()
    return (value.view(torch.int16) if value.dtype == torch.bfloat16 else value).numpy()
