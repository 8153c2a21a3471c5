"""The number of threads that score slots."""

import os


def get_thread_count() -> int:
    """Returns `NUMBA_NUM_THREADS` if it is set, or else the number of usable cores."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or os.process_cpu_count() or 1)
