"""Process-wide settings of output, imports, garbage collection, BLAS and malloc."""

import ctypes
import gc
import io
import os
import platform
import sys
from importlib import import_module, util

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MEGABYTE = 2**20


def tune_process() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A segment value may have characters that the output's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Nothing here multiplies large matrices, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # By default, the allocator of polars keeps freed pages resident for one more second.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "muzzy_decay_ms:0")
    # Imports allocate many objects and no garbage. Scanning them takes 25% of a short command.
    gc.set_threshold(100_000)
    # By default each thread gets an arena, and each arena retains tens of freed megabytes.
    _set_malloc_option(_M_ARENA_MAX, 2)


def tune_short_lived_process() -> None:
    """Trade memory for speed by retaining freed pages, which would not suit the daemon."""
    gc.set_threshold(1_000_000)
    # Each day's buffers then reuse the previous day's pages, which the kernel need not zero.
    _set_malloc_option(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)
    _set_malloc_option(_M_TRIM_THRESHOLD, 128 * _MEGABYTE)


def defer_unused_imports() -> None:
    """SciPy touches two unused parts of NumPy, which take half of its import time."""
    for name in ("numpy.f2py", "numpy.testing"):
        _import_lazily(name)


def _import_lazily(name: str) -> None:
    """Register the submodule `name`, so that it is executed when an attribute is first used."""
    if name in sys.modules or not (spec := util.find_spec(name)) or not spec.loader:
        return
    spec.loader = util.LazyLoader(spec.loader)
    sys.modules[name] = module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    parent_name, _, attribute = name.rpartition(".")
    setattr(import_module(parent_name), attribute, module)


def _set_malloc_option(option: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(option, value)
