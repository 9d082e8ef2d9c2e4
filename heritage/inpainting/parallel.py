"""Running batches of tiles in parallel on a CPU.

A small batch cannot keep several cores busy: torch's kernels are short, and the searches use one core. So batches run
in a thread pool, and each thread gets a part of the cores.
"""

import ctypes
import platform
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

MAX_WORKER_COUNT = 4  # Each holds a batch in memory.
HEAP_BLOCK_BYTES = 31 << 20  # Just under the limit of glibc's dynamic mmap threshold, which is 32 MiB.

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_parallel(
    function: Callable[[Item], Result], items: Sequence[Item], get_size: Callable[[Item], int], core_count: int
) -> Generator[Result, None, None]:
    """Yield `function` of each of `items`, largest first. An item that would outlast all others gets every core."""
    retain_free_memory()
    worker_count = min(core_count, MAX_WORKER_COUNT)
    items = sorted(items, key=get_size, reverse=True)
    while items and (worker_count == 1 or get_size(items[0]) > 2 * sum(map(get_size, items[1:])) / (worker_count - 1)):
        yield function(items.pop(0))
    if not items:
        return
    thread_count = core_count // worker_count
    # On Windows the OpenMP limit is process-wide, so it is also set, and later restored, outside the workers.
    with (
        _get_openmp_controller().limit(limits=thread_count),
        ThreadPoolExecutor(worker_count, initializer=partial(_limit_threads, thread_count)) as pool,
    ):
        yield from pool.map(function, items)


@cache
def retain_free_memory() -> None:
    """Let the heap keep freed pages, whose faults would otherwise take a quarter of the time for a small image.

    glibc raises its mmap threshold to the largest block that was freed, and its trim threshold to twice that.
    Unlike `mallopt`, freeing one untouched block leaves the thresholds alone if the application has set them.
    """
    np.empty(HEAP_BLOCK_BYTES, np.uint8)


def release_free_memory() -> None:
    """Return freed heap pages to the system. glibc keeps them for each thread, which raises a long run's peak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _limit_threads(thread_count: int) -> None:
    import torch

    torch.get_num_threads()  # torch initializes a thread's limit on first use, which would overwrite ours.
    _get_openmp_controller().limit(limits=thread_count)


@cache
def _get_openmp_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
