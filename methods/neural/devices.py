"""Differences between a CPU core and a GPU: the size of a stack, and the treatment of denormal numbers."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from math import ceil

import torch

CACHE_BYTES = 12 * 2**20
GPU_MEMORY_SHARE = 0.6


def _get_memory_limit(device: str) -> int:
    """Return the bytes that one stack may use: a core's share of the cache, or most of a GPU's free memory."""
    if device == "cpu":
        return CACHE_BYTES
    torch.cuda.empty_cache()
    return int(GPU_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0])


def map_in_stacks[T, R](
    items: Sequence[T],
    process_stack: Callable[[list[T]], Sequence[R]],
    *,
    key: Callable[[T], Hashable],
    estimate_bytes: Callable[[T], int],
    device: str,
) -> list[R]:
    """Process items in evenly sized stacks that fit in memory. Running out of GPU memory halves the stack size.

    Args:
        items: The items to process.
        process_stack: Returns one result for each item of a stack.
        key: Items share a stack only if their keys are equal.
        estimate_bytes: Returns the memory that an item needs.
        device: A torch device name.

    Returns:
        The results, in the order of `items`.
    """
    groups = defaultdict(list)
    for index, item in enumerate(items):
        groups[key(item)].append(index)
    results: dict[int, R] = {}
    with nullcontext() if device == "cpu" else torch.cuda.device(device):
        for pending in groups.values():
            max_size = max(1, _get_memory_limit(device) // max(estimate_bytes(items[index]) for index in pending))
            while pending:
                stack = pending[: ceil(len(pending) / ceil(len(pending) / max_size))]
                try:
                    results.update(zip(stack, process_stack([items[index] for index in stack]), strict=True))
                    pending = pending[len(stack) :]
                except torch.OutOfMemoryError:
                    if len(stack) == 1:
                        raise
                    max_size = ceil(len(stack) / 2)
    return [results[index] for index in range(len(items))]


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Treat denormal numbers as zero in this context. Decayed weights reach them, and a CPU is slow on them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
