"""Atomic writes: a failure leaves the previous files intact."""

import filecmp
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cfdetect.errors import InputError

PathLike = str | os.PathLike[str]

_TEMPORARY_PREFIX = ".partial-"


def expand_path(path: PathLike) -> Path:
    """Expands a leading `~`. Unlike `Path.expanduser`, it accepts a name such as `~old.npz`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path with the same name, and moves it to `path` if the block succeeds.

    Args:
        path: The output file. Missing parent directories are created.

    Raises:
        InputError: `path` is a directory.
    """
    target = expand_path(path).resolve()
    if target.is_dir():
        raise InputError(f"{path} is a directory: name a file to write")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=_TEMPORARY_PREFIX) as directory:
        temporary_path = Path(directory) / Path(path).name
        yield temporary_path
        temporary_path.replace(target)


def write_file_group(writers: Mapping[Path, Callable[[Path], object]]) -> list[Path]:
    """Writes several files in one directory, all or none, and keeps their previous versions.

    Unless every previous file equals its replacement, the previous files are renamed with the same
    unused number, as in `result.1.npz` and `summary.1.csv`. They are all renamed before any new
    file is moved in, so even a killed process never leaves a mixture of old and new files.

    Args:
        writers: For each output path, a function that writes the contents to a given path.

    Returns:
        The new paths of the previous files.
    """
    (directory,) = {path.parent for path in writers}
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=_TEMPORARY_PREFIX) as staging_directory:
        staged_paths = {path: Path(staging_directory, path.name) for path in writers}
        for path, write in writers.items():
            write(staged_paths[path])
        existing_paths = [path for path in writers if path.exists()]
        if all(filecmp.cmp(path, staged_paths[path], shallow=False) for path in existing_paths):
            _rename_all([(staged_paths[path], path) for path in writers if not path.exists()])
            return []
        backup_paths = _find_backup_paths(list(writers))
        _rename_all(
            [(path, backup_paths[path]) for path in existing_paths]
            + [(staged_paths[path], path) for path in writers]
        )
    return [backup_paths[path] for path in existing_paths]


def _find_backup_paths(paths: Sequence[Path]) -> dict[Path, Path]:
    """Maps each path to `STEM.N.SUFFIX`, for the lowest N that is unused by all of them."""
    candidates = (
        {path: path.with_stem(f"{path.stem}.{number}") for path in paths}
        for number in itertools.count(1)
    )
    return next(each for each in candidates if not any(map(os.path.lexists, each.values())))


def _rename_all(renames: Sequence[tuple[Path, Path]]) -> None:
    """Renames each (source, destination) in order, and reverts them all after an exception."""
    with ExitStack() as rollback:
        for source, destination in renames:
            source.replace(destination)
            rollback.callback(destination.replace, source)
        rollback.pop_all()
