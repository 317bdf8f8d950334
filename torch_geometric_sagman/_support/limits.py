"""Refuse at once what could not finish."""

import sys
from pathlib import Path

import psutil
import torch

# Sparse matrices have 32-bit indices, and hold each edge twice.
MAX_NODES, MAX_EDGES, MAX_COLUMNS = 10**8, 10**9, 2 * 10**9
MAX_PASSES, MAX_RUNS = 10**6, 10**4

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_size(what: str, count: int, limit: int, remedy: str) -> None:
    if count > limit:
        raise ValueError(f"There are {count:,} {what}, but the limit is {limit:,}. {remedy}")


def check_memory(job: str, needed: float, remedy: str) -> None:
    """Small jobs are let through unasked, since asking takes longer than they do."""
    if needed > 2**28 and needed > (limit := memory_limit()):
        raise MemoryError(
            f"{job} needs at least {needed / 1e9:,.1f} GB, but this process can have "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )


def is_out_of_memory(error: BaseException) -> bool:
    """On the CPU and on MPS, torch raises a plain RuntimeError."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    is_typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_typed or any(phrase in str(error) for phrase in phrases)


def memory_limit() -> int:
    """The machine's memory, or less under a container's or the process's own cap."""
    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append(cap - process.memory_info().vms)
        texts = (path.read_text() for path in map(Path, _CONTAINER_LIMITS) if path.exists())
        limits += [int(text) for text in texts if text.strip().isdigit()]
    return min(limits)
