"""Arrays that move to a temporary file when they grow large, so that they need little memory."""

import mmap
import os
import shutil
import time
import weakref
from collections.abc import Buffer, Iterable
from functools import partial
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from monitor.concurrency import run_in_background
from monitor.errors import SpoolingError

MAX_IN_MEMORY_BYTES = 128 * 2**20
_WRITE_BYTES = 4 * 2**20
_RELEASE_INTERVAL_SECONDS = 0.02


class _FileMapping(mmap.mmap):
    file: IO[bytes]


class SpooledArrayBuilder:
    """Concatenates arrays. The file has no name, so it is deleted even if the process is killed."""

    def __init__(self, dtype: np.dtype[Any], expected_bytes: int = 0) -> None:
        self._dtype, self._is_large = dtype, expected_bytes > MAX_IN_MEMORY_BYTES
        # A bytearray grows in place, whereas concatenation would need twice the memory.
        self._buffer = bytearray()
        self._file: IO[bytes] | None = None

    def extend(self, data: Buffer) -> None:
        """Raises SpoolingError if the temporary directory is full or not writable."""
        self._buffer += memoryview(data)
        self._is_large |= len(self._buffer) > MAX_IN_MEMORY_BYTES
        if self._is_large and len(self._buffer) > _WRITE_BYTES:
            self._write_buffer()

    def build(self) -> NDArray[Any]:
        """Return the writable result. The builder cannot be used afterwards."""
        if not self._is_large:
            return np.frombuffer(self._buffer, self._dtype)
        file = self._write_buffer()
        mapping = _FileMapping(file.fileno(), 0)
        mapping.file = file
        self._close_file.detach()
        weakref.finalize(mapping, file.close)
        run_in_background(partial(_release_pages, weakref.ref(mapping)))
        return np.frombuffer(mapping, self._dtype)

    def _write_buffer(self) -> IO[bytes]:
        try:
            if not self._file:
                self._file = TemporaryFile(dir=_get_directory())  # noqa: SIM115
                self._close_file = weakref.finalize(self, self._file.close)
            self._file.write(self._buffer)
            self._file.flush()
        except OSError as error:
            raise SpoolingError(f"Cannot write a temporary file: {error.strerror}.") from None
        self._buffer.clear()
        return self._file


def is_spooled(values: NDArray[Any]) -> bool:
    """Return whether `values` is the result of a SpooledArrayBuilder, and is in a file."""
    return _get_mapping(values) is not None


def concatenate_slices(values: NDArray[Any], bounds: Iterable[tuple[int, int]]) -> NDArray[Any]:
    """Return the slices of `values` as a new array. It is in a file if both arrays are large."""
    if (mapping := _get_mapping(values)) is None:
        return np.concatenate([values[start:stop] for start, stop in bounds])
    ranges = [((stop - start) * values.itemsize, start * values.itemsize) for start, stop in bounds]
    builder = SpooledArrayBuilder(values.dtype, sum(size for size, _ in ranges))
    # Scattered reads through the mapping would soon make the whole file resident.
    for size, offset in ranges:
        builder.extend(os.pread(mapping.file.fileno(), size, offset))
    return builder.build()


def measure_spool_space() -> int:
    """Return the free bytes of the directory for the files, or 0 if there is no such directory."""
    try:
        return shutil.disk_usage(_get_directory()).free
    except OSError:
        return 0


def _get_mapping(values: NDArray[Any]) -> _FileMapping | None:
    owner = getattr(values.base, "obj", None)
    return owner if isinstance(owner, _FileMapping) else None


def _get_directory() -> str:
    # /tmp is often in memory, whereas /var/tmp is on a disk.
    is_default = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return "/var/tmp" if is_default else gettempdir()


def _release_pages(reference: weakref.ref[_FileMapping]) -> None:
    """Keep a mapping out of the resident set while it exists. The page cache retains its data."""
    while (mapping := reference()) is not None:
        mapping.madvise(mmap.MADV_DONTNEED)
        del mapping
        time.sleep(_RELEASE_INTERVAL_SECONDS)
