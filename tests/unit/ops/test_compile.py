"""Lazy compilation and the disk cache, on a copy of `ops` and a toy kernel package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tkgdist

KERNEL_SOURCE = """
from tkgdist.ops import simd
from tkgdist.ops.compile import compile_function
from toy.helper import get_offset

def compute_value():
    return get_offset() + simd.TOY_CONSTANT

dispatcher = compile_function(compute_value)
print(dispatcher(), sum(dispatcher.stats.cache_hits.values()))
"""
HELPER_SOURCE = """
from tkgdist.ops.compile import inline

@inline
def get_offset():
    return {offset}
"""
# `compile` does not call torch here, and importing it would dominate each process's run time.
STUB_TORCH = "import sys, types; sys.modules['torch'] = types.ModuleType('torch')\n"


def run_python(script, **options):
    command = [sys.executable, "-B", "-c", script]
    completed = subprocess.run(command, capture_output=True, text=True, **options)
    assert completed.returncode == 0, completed.stderr
    return completed.stdout.split()


def append_line(path, line):
    path.write_text(f"{path.read_text()}{line}\n")


@pytest.fixture
def workspace(tmp_path):
    ops_directory = Path(tkgdist.__file__).with_name("ops")
    shutil.copytree(ops_directory, tmp_path / "tkgdist/ops", ignore=lambda *_: ["__pycache__"])
    (tmp_path / "tkgdist/__init__.py").touch()
    append_line(tmp_path / "tkgdist/ops/simd.py", "TOY_CONSTANT = 1")
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/kernel.py").write_text(KERNEL_SOURCE)
    (tmp_path / "toy/helper.py").write_text(HELPER_SOURCE.format(offset=10))
    return tmp_path


def run_toy_kernel(workspace, setup=""):
    """Return the kernel's result and the cache hit count of a new process."""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(workspace / "cache")}
    output = run_python(f"{STUB_TORCH}{setup}import toy.kernel", cwd=workspace, env=environment)
    return tuple(map(int, output))


def test_cache_is_reused_until_an_inlined_source_changes(workspace):
    assert run_toy_kernel(workspace) == (11, 0)
    assert run_toy_kernel(workspace) == (11, 1)
    (workspace / "toy/helper.py").write_text(HELPER_SOURCE.format(offset=20))
    assert run_toy_kernel(workspace) == (21, 0)
    append_line(workspace / "tkgdist/ops/simd.py", "TOY_CONSTANT = 2")
    assert run_toy_kernel(workspace) == (22, 0)


def test_kernel_runs_without_a_writable_cache(workspace):
    setup = "from numba.core.caching import CacheImpl; CacheImpl._locator_classes.clear()\n"
    assert run_toy_kernel(workspace, setup) == (11, 0)
    assert not list(workspace.rglob("*.nbi"))


def test_importing_ops_and_models_does_not_import_numba():
    names = {path.stem for path in Path(tkgdist.__file__).with_name("ops").glob("[a-z]*.py")}
    modules = ", ".join(f"tkgdist.ops.{name}" for name in sorted(names - {"simd"}))
    script = f"import sys, tkgdist.models, {modules}; print('numba' in sys.modules)"
    assert run_python(script) == ["False"]
