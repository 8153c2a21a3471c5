"""Suppression of TensorFlow's start-up messages."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder


@contextmanager
def silence_tensorflow() -> Iterator[None]:
    """Silences an import of TensorFlow in this context, unless the user has set a log level."""
    finder = _SilentImportFinder()
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)


class _SilentImportFinder:
    """TensorFlow's libraries write some lines as they load, before they read the log level."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "tensorflow" else None
        if spec and spec.loader:
            vars(spec.loader)["exec_module"] = _discard_stderr()(spec.loader.exec_module)
        return spec


@contextmanager
def _discard_stderr() -> Iterator[None]:
    stderr_descriptor, null_descriptor = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 2)
    try:
        yield
    finally:
        os.dup2(stderr_descriptor, 2)
        os.close(stderr_descriptor)
        os.close(null_descriptor)
