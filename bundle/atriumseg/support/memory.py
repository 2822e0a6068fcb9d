"""Tune the allocator and release references, to bound a long run's memory use."""

import ctypes
import platform
import traceback
from contextlib import suppress
from pathlib import Path

lazy import psutil

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # as in glibc's malloc.h
MIB = 2**20


def get_available_bytes() -> int:
    """Return the free memory, or a lower cgroup limit, as in a container or a cluster job."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError):
        cgroup = Path(Path("/proc/self/cgroup").read_text().rpartition(":/")[2].strip())
        for directory in (cgroup, *cgroup.parents):
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int(Path("/sys/fs/cgroup", directory, "memory.max").read_text()))
    return int(min(limits))


def call_glibc(name: str, *arguments: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        getattr(ctypes.CDLL(None), name)(*arguments)


def release_free_memory() -> None:
    """Return the free memory in glibc's heap to the operating system."""
    call_glibc("malloc_trim", 0)


def reuse_freed_memory() -> None:
    """Make glibc retain freed pages, since page faults take a sixth of a scan's time.

    All threads share one arena; otherwise each would retain its own pages.
    """
    call_glibc("mallopt", M_ARENA_MAX, 1)
    call_glibc("mallopt", M_TRIM_THRESHOLD, 512 * MIB)
    call_glibc("mallopt", M_MMAP_MAX, 0)  # else a block over 32 MiB is unmapped when freed


def release_frames(error: BaseException | None) -> None:
    """Clear the local variables in the tracebacks of `error` and its causes. They still print."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__
