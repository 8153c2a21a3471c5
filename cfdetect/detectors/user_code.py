"""Importing a user's module or file with no lasting change to `sys.path`."""

import contextlib
import dataclasses
import importlib
import runpy
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from cfdetect.atomic import expand_path
from cfdetect.errors import InputError

_SYS_PATH_LOCK = threading.Lock()


@dataclasses.dataclass(frozen=True)
class ImportContext:
    """The directory in which a user's code finds its sibling modules.

    Unpickling one imports `module_name`, so that another process can then resolve references to
    the module's functions and classes.

    Attributes:
        directory: An absolute path.
        module_name: None for code that was run from a file path.
    """

    directory: str
    module_name: str | None = None

    @contextlib.contextmanager
    def extend_sys_path(self, *, prepend: bool = False) -> Iterator[None]:
        """Adds `directory` to `sys.path` for the block. Unless prepended, it shadows nothing."""
        with _SYS_PATH_LOCK:
            sys.path.insert(0 if prepend else len(sys.path), self.directory)
        try:
            yield
        finally:
            with _SYS_PATH_LOCK:
                indices = [i for i, entry in enumerate(sys.path) if entry == self.directory]
                if indices:
                    del sys.path[indices[0 if prepend else -1]]

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_context, (self.directory, self.module_name)


def import_attribute(spec: str) -> tuple[object, ImportContext]:
    """Imports `module:name`, searching the working directory first, or `path/to/file.py:name`.

    Returns:
        The attribute, and the context for the imports that it makes later.

    Raises:
        InputError: `spec` is malformed, the import fails, or there is no such attribute.
    """
    location, _, name = spec.rpartition(":")
    if location.endswith(".py"):
        location = str(expand_path(location))
        context = ImportContext(str(Path(location).resolve().parent))
    elif all(part.isidentifier() for part in location.split(".")):
        context = ImportContext(str(Path.cwd()), location)
    else:
        raise InputError(f"write MODULE:FUNCTION or FILE.py:FUNCTION, not {spec!r}")
    try:
        with context.extend_sys_path(prepend=True):
            importlib.invalidate_caches()
            if context.module_name is None:
                namespace = runpy.run_path(location)
            else:
                namespace = vars(importlib.import_module(location))
    except (ImportError, SyntaxError, OSError) as error:
        raise InputError(f"cannot import detector {spec!r}: {error}") from None
    if name not in namespace:
        raise InputError(f"{namespace.get('__file__') or location} has no function {name!r}")
    return namespace[name], context


def _restore_context(directory: str, module_name: str | None) -> ImportContext:
    context = ImportContext(directory, module_name)
    if module_name is not None:
        with context.extend_sys_path(prepend=True):
            importlib.import_module(module_name)
    return context
