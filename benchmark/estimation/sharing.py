"""A cache, in each worker, for computations on the same rows that several tuning trials or methods need."""

import copy
import hashlib
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields
from functools import lru_cache, wraps
from typing import Any

import numpy as np

from ctbench.contracts import Sample


@dataclass
class _ReuseTimer:
    """The CPU time of reused results. Each counts once in a period, so no method's time depends on which others ran."""

    period: int = 0
    reused_seconds: float = 0.0


@dataclass
class _CacheEntry:
    result: Any
    cpu_seconds: float
    period: int  # the last timing period in which `cpu_seconds` was counted


@dataclass(frozen=True)
class _SampleKey:
    """A cache key that compares rows by content, since each fit has its own copy of them."""

    digest: bytes
    samples: list[Sample] = field(compare=False)  # emptied after the call, so that the cache keeps no rows alive


_timer = _ReuseTimer()


def share_between_fits[T](max_results: int = 2) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Return a decorator that caches `function(sample, *settings)` for later fits on equal rows.

    The function must depend on its arguments alone, so any seed is one of the `settings`, which must be hashable.
    Each caller gets its own copy of the result.

    Args:
        max_results: How many results to keep. Tuning fits on two sets of rows for each draw.

    Returns:
        A decorator, whose result has the same signature as the function.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @lru_cache(max_results)
        def compute_entry(key: _SampleKey, *settings: Hashable) -> _CacheEntry:
            start = time.process_time() + _timer.reused_seconds
            result = copy.deepcopy(function(key.samples[0], *settings))
            return _CacheEntry(result, time.process_time() + _timer.reused_seconds - start, _timer.period)

        @wraps(function)
        def get_result(sample: Sample, *settings: Hashable) -> T:
            key = _SampleKey(_hash_sample(sample), [sample])
            entry = compute_entry(key, *settings)
            key.samples.clear()
            if entry.period != _timer.period:
                entry.period = _timer.period
                _timer.reused_seconds += entry.cpu_seconds
            result: T = copy.deepcopy(entry.result)
            return result

        return get_result

    return decorate


def start_timing_period() -> None:
    """Start timing another method: its first use of each cached result adds to `get_reused_seconds`."""
    _timer.period += 1


def get_reused_seconds() -> float:
    """Return the CPU seconds that this process has saved by reusing results across timing periods."""
    return _timer.reused_seconds


def _hash_sample(sample: Sample) -> bytes:
    digest = hashlib.sha256()
    for value in (getattr(sample, sample_field.name) for sample_field in fields(sample)):
        if isinstance(value, np.ndarray):
            digest.update(f"{value.dtype}{value.shape}".encode())
            digest.update(np.ascontiguousarray(value).data)
        else:
            digest.update(repr(value).encode())
    return digest.digest()
