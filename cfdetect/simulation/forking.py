"""Detection of a forked process in which TensorFlow would deadlock."""

import os
import sys
import threading
from pathlib import Path

from cfdetect.errors import InputError

_THREAD_DIRECTORY = Path("/proc/self/task")

# The process in which TensorFlow's runtime was first seen running. A forked child inherits this.
_runtime_process_id: int | None = None


def check_not_forked() -> None:
    """Raises InputError in a process that was forked after TensorFlow's runtime started.

    A fork copies the runtime but not its thread pools, so an operation would wait forever. This
    function does not import TensorFlow.
    """
    global _runtime_process_id
    if _runtime_process_id == os.getpid() or not _is_runtime_started():
        return
    if _runtime_process_id is not None or _lacks_native_threads():
        raise InputError(
            "TensorFlow hangs in a forked process: use the spawn start method, as in "
            'mp_context=multiprocessing.get_context("spawn")'
        )
    _runtime_process_id = os.getpid()


def _is_runtime_started() -> bool:
    # TensorFlow has no public query for this that does not itself start the runtime.
    module = sys.modules.get("tensorflow.python.eager.context")
    return bool(module and getattr(module.context_safe(), "_initialized", False))


def _lacks_native_threads() -> bool:
    """Covers a parent that used TensorFlow without calling `check_not_forked`, on Linux."""
    if not _THREAD_DIRECTORY.is_dir():
        return False
    return len(list(_THREAD_DIRECTORY.iterdir())) <= threading.active_count()
