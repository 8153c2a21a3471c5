"""Compiles per-slot kernels and maps them over slots in a thread pool."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from cfdetect.detectors.threads import get_thread_count

# Several chunks per thread balance the load when slots differ in cost.
_CHUNKS_PER_THREAD = 8
_MAX_CHUNK_SIZE = 16


def compile_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compiles `function` on first use, with a disk cache if a cache directory is writable."""
    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:
        return numba.njit(function, nogil=True, error_model="numpy")


def compile_inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compiles `function` inline into each of its callers."""
    return numba.njit(function, error_model="numpy", forceinline=True)


def map_slots(
    kernel: Callable[..., np.ndarray], slot_arrays: Sequence[Any], *shared_arguments: object
) -> np.ndarray:
    """Applies `kernel` to each slot independently, so batch size and thread count have no effect.

    Args:
        kernel: Called with one slot of each of `slot_arrays`, then `shared_arguments`.
        slot_arrays: Arrays whose first axis is the slot.
        shared_arguments: Passed unchanged to every call.

    Returns:
        The results stacked along a new first axis, `[slot, ...]`.
    """

    def run_chunk(slot_indices: range) -> list[np.ndarray]:
        # Copies have one memory layout, so that the kernel is compiled only once.
        return [
            kernel(*(array[slot].copy() for array in slot_arrays), *shared_arguments)
            for slot in slot_indices
        ]

    slot_indices = range(len(slot_arrays[0]))
    thread_count = min(get_thread_count(), len(slot_indices))
    if thread_count == 1:
        return np.array(run_chunk(slot_indices))
    chunk_size = min(1 + len(slot_indices) // (_CHUNKS_PER_THREAD * thread_count), _MAX_CHUNK_SIZE)
    with ThreadPoolExecutor(thread_count) as pool:
        chunks = (slot_indices[start : start + chunk_size] for start in slot_indices[::chunk_size])
        return np.concatenate(list(pool.map(run_chunk, chunks)))
