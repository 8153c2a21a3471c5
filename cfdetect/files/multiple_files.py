"""Several files of the same slots, each from other APs."""

from collections.abc import Iterator, Sequence

import numpy as np

from cfdetect.errors import InputError
from cfdetect.files.reader import SlotFile
from cfdetect.slots import SIDE_AXES, Slots


class SlotFileGroup:
    """A `SlotSource` that concatenates open files along the AP axis.

    Attributes:
        pilots: `[symbol, user]`.
        paths: Every file that it reads.
    """

    def __init__(self, files: Sequence[SlotFile], names: Sequence[str]) -> None:
        """Checks that `files`, which error messages call `names`, describe the same slots.

        Raises:
            InputError: Their slot, symbol or antenna counts differ, or their pilots do.
        """
        self._files, self._names = files, names
        self.pilots = files[0].pilots
        self.paths = {path for file in files for path in file.paths}
        shapes = [(len(file), *file[:0].y.shape[2:]) for file in files]
        for file, name, shape in zip(files, names, shapes, strict=True):
            if shape != shapes[0]:
                raise InputError(
                    f"{name} has (slots, symbols, antennas) {shape}, but {names[0]} has {shapes[0]}"
                )
            if not np.array_equal(file.pilots, self.pilots):
                raise InputError(f"{name} and {names[0]} have different pilots")

    def __len__(self) -> int:
        return len(self._files[0])

    def __getitem__(self, index: slice) -> Slots:
        parts = [file[index] for file in self._files]
        arrays = {"y": np.concatenate([part.y for part in parts], axis=1)}
        for role, axes in SIDE_AXES.items():
            values = [getattr(part, role) for part in parts if getattr(part, role) is not None]
            if "ap" in axes and len(values) == len(parts):
                arrays[role] = np.concatenate(values, axis=axes.index("ap"))
            elif "ap" not in axes and values:
                if not all(np.array_equal(each, values[0], equal_nan=True) for each in values):
                    raise InputError(f"{role} differs between {', '.join(self._names)}")
                arrays[role] = values[0]
        return Slots(pilots=self.pilots, **arrays)

    def batches(self, size: int) -> Iterator[Slots]:
        """Yields consecutive ranges of at most `size` slots."""
        return (self[start : start + size] for start in range(0, len(self), size))
