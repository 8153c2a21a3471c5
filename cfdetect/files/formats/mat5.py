"""MAT-files of version 5, which MATLAB writes with `-v6` and, compressed, with `-v7`.

The layout is defined in MathWorks' "MAT-File Format". Reading does not use `scipy.io.loadmat`,
which decodes a struct as a whole and can crash the interpreter on a corrupted type code.
"""

import dataclasses
import enum
import math
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import scipy.io

from cfdetect.files.formats import matlab, npy
from cfdetect.files.formats.base import FileContents, Index, Variable
from cfdetect.files.formats.mat5_stream import ByteStream, CompressedStream

_HEADER_BYTES = 128
_TAG_BYTES = 8
_SMALL_ELEMENT_BYTES = 4
_BYTE_ORDERS = {b"IM": "<", b"MI": ">"}
_VERSION = 0x0100

_MATRIX_TYPE = 14
_COMPRESSED_TYPE = 15
_UTF8_TYPE = 16
_DTYPE_BY_TYPE = {
    **{1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"},
    **{_UTF8_TYPE: "u1", 17: "u2", 18: "u4"},
}
_DTYPE_BY_CLASS = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))
_CLASS_MASK = 0xFF
_LOGICAL_FLAG = 0x200
_COMPLEX_FLAG = 0x800


class _ArrayClass(enum.IntEnum):
    """The array classes that are not in `_DTYPE_BY_CLASS`."""

    CELL = 1
    STRUCT = 2
    OBJECT = 3
    CHAR = 4
    SPARSE = 5
    FUNCTION = 16
    OPAQUE = 17


@dataclasses.dataclass(frozen=True)
class _Tag:
    """The header of a data element. `end` is the offset of the next one, after any padding."""

    type_code: int
    start: int
    byte_count: int
    end: int


def matches_file(path: Path, header: bytes) -> bool:
    """Tests for MATLAB's description or byte order mark."""
    return header.startswith(b"MATLAB") or header[_HEADER_BYTES - 2 :] in _BYTE_ORDERS


def iterate_variables(path: Path, stack: ExitStack) -> Iterator[Variable]:
    """Yields the variables of the workspace, flattened as `matlab.flatten_value` describes."""
    file = stack.enter_context(path.open("rb"))
    file_size = path.stat().st_size
    header = file.read(_HEADER_BYTES)
    byte_order = _BYTE_ORDERS.get(header[_HEADER_BYTES - 2 :])
    if byte_order is None or struct.unpack(f"{byte_order}H", header[-4:-2]) != (_VERSION,):
        raise ValueError("neither a version 5 header nor an HDF5 signature")
    file_parser = _Parser(path, ByteStream(file, 0, file_size), byte_order)
    offset = _HEADER_BYTES
    while offset < file_size:
        tag = file_parser.read_tag(offset)
        end = tag.start + tag.byte_count
        if end > file_size:
            raise EOFError(f"the variable at byte {offset:,} extends past the end of the file")
        stream = (
            CompressedStream(file, tag.start, tag.byte_count)
            if tag.type_code == _COMPRESSED_TYPE
            else ByteStream(file, offset, end - offset)
        )
        parser = _Parser(path, stream, byte_order)
        name, value = parser.parse_matrix(parser.read_tag(0))
        # The subsystem data, which holds the contents of objects, is a variable with no name.
        if name:
            yield from matlab.flatten_value(path, name, value)
        offset = end


def write_file(path: Path, contents: FileContents) -> None:
    """Writes one MATLAB variable per array. All of them are in memory at once."""
    npy_paths = npy.write_per_slot_arrays(path.parent, contents)
    arrays = {name: np.load(npy_path) for name, npy_path in npy_paths.items()}
    scipy.io.savemat(path, {**arrays, **contents.fixed_arrays})


@dataclasses.dataclass(frozen=True)
class _Parser:
    """Parses the headers of data elements, and defers reading their values."""

    path: Path
    stream: ByteStream
    byte_order: str

    def read_tag(self, offset: int) -> _Tag:
        type_code = self._read_uint32(offset)
        if small_byte_count := type_code >> 16:
            if small_byte_count > _SMALL_ELEMENT_BYTES:
                raise ValueError(f"a small data element has {small_byte_count} bytes")
            start = offset + _SMALL_ELEMENT_BYTES
            return _Tag(type_code & 0xFFFF, start, small_byte_count, offset + _TAG_BYTES)
        byte_count = self._read_uint32(offset + _SMALL_ELEMENT_BYTES)
        start = offset + _TAG_BYTES
        return _Tag(type_code, start, byte_count, start + byte_count + -byte_count % _TAG_BYTES)

    def parse_matrix(self, tag: _Tag) -> tuple[str, matlab.Value]:
        """Returns the name and value of a matrix element. Nested ones have an empty name."""
        if tag.type_code != _MATRIX_TYPE:
            raise ValueError(f"expected a matrix, not data type {tag.type_code}")
        if tag.byte_count == 0:
            return "", Variable.from_array(self.path, "", np.empty((0, 0)))
        flag_words, offset = self._read_numbers(tag.start)
        flags = int(flag_words[0])
        array_class = flags & _CLASS_MASK
        if array_class == _ArrayClass.OPAQUE:
            name, offset = self._read_name(offset)
            class_name, _ = self._read_name(self.read_tag(offset).end)  # Skips the type system.
            return name, matlab.build_object_variable(self.path, class_name)
        lengths, offset = self._read_numbers(offset)
        if lengths.dtype.kind not in "iu" or not lengths.size or lengths.min() < 0:
            raise ValueError("a matrix has invalid dimensions")
        shape = tuple(lengths.tolist())
        name, offset = self._read_name(offset)
        value: matlab.Value
        match array_class:
            case _ArrayClass.CELL:
                value = self._open_container(shape, [matlab.CELL_FIELD], offset)
            case _ArrayClass.STRUCT:
                value = self._open_container(shape, *self._read_field_names(offset))
            case _ArrayClass.OBJECT:
                value = matlab.build_object_variable(self.path, self._read_name(offset)[0])
            case _ArrayClass.FUNCTION:
                value = matlab.build_object_variable(self.path, "function_handle")
            case _ArrayClass.CHAR:
                value = self._open_characters(shape, offset)
            case _ArrayClass.SPARSE:
                value = self._open_sparse_matrix(shape, flags, offset)
            case _ if array_class in _DTYPE_BY_CLASS:
                value = self._open_numeric_array(shape, flags, offset, tag.end)
            case _:
                raise ValueError(f"unknown array class {array_class}")
        return name, value

    def _open_container(
        self, shape: tuple[int, ...], field_names: list[str], offset: int
    ) -> matlab.Container:
        """Opens the matrices at `offset`, which are ordered by element and then by field."""
        field_indices = {name: index for index, name in enumerate(field_names)}
        values: list[matlab.Value] = []

        def open_element(index: int, field: str) -> matlab.Value:
            nonlocal offset
            value_index = index * len(field_names) + field_indices[field]
            while len(values) <= value_index:
                tag = self.read_tag(offset)
                values.append(self.parse_matrix(tag)[1])
                offset = tag.end
            return values[value_index]

        return matlab.Container(shape, field_indices, open_element)

    def _open_numeric_array(
        self, shape: tuple[int, ...], flags: int, offset: int, end: int
    ) -> Variable:
        # MATLAB may store the values in a narrower type than that of their class.
        dtype = np.dtype(_DTYPE_BY_CLASS[flags & _CLASS_MASK])
        if flags & _COMPLEX_FLAG:
            dtype = np.result_type(dtype, np.complex64)

        def fetch(index: Index) -> np.ndarray:
            values, data_end = self._read_values(offset, dtype)
            if values.size != math.prod(shape) or data_end != end:
                raise ValueError(f"the data of a matrix does not match its dimensions {shape}")
            self.stream.verify_checksum()
            return values.reshape(shape, order="F")[index]

        return Variable(self.path, "", shape, dtype, fetch, matlab=True, is_streamable=False)

    def _open_sparse_matrix(self, shape: tuple[int, ...], flags: int, offset: int) -> Variable:
        dtype = np.dtype(complex if flags & _COMPLEX_FLAG else float)

        def read_components() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            row_indices, next_offset = self._read_numbers(offset)
            column_offsets, next_offset = self._read_numbers(next_offset)
            if flags & _LOGICAL_FLAG:
                # All stored values are true, and MATLAB tags these single bytes as doubles.
                values = np.ones(len(row_indices))
            else:
                values, _ = self._read_values(next_offset, dtype)
            self.stream.verify_checksum()
            return values, row_indices, column_offsets

        return matlab.build_sparse_variable(self.path, shape, dtype, read_components)

    def _open_characters(self, shape: tuple[int, ...], offset: int) -> Variable:
        def fetch(index: Index) -> np.ndarray:
            tag = self.read_tag(offset)
            codes = self._read_data(tag)
            if tag.type_code == _UTF8_TYPE:
                codes = np.frombuffer(codes.tobytes().decode().encode("utf-32-le"), "<u4")
            return matlab.decode_characters(codes).reshape(shape, order="F")[index]

        return Variable(self.path, "", shape, matlab.CHARACTER_DTYPE, fetch, True, content="text")

    def _read_uint32(self, offset: int) -> int:
        return int(struct.unpack(f"{self.byte_order}I", self.stream.read_bytes(offset, 4))[0])

    def _read_data(self, tag: _Tag) -> np.ndarray:
        if tag.type_code not in _DTYPE_BY_TYPE:
            raise ValueError(f"unknown data type {tag.type_code}")
        data = self.stream.read_bytes(tag.start, tag.byte_count)
        return np.frombuffer(data, self.byte_order + _DTYPE_BY_TYPE[tag.type_code])

    def _read_numbers(self, offset: int) -> tuple[np.ndarray, int]:
        """Returns the numbers in the element at `offset`, and the offset of the next element."""
        tag = self.read_tag(offset)
        return self._read_data(tag), tag.end

    def _read_values(self, offset: int, dtype: np.dtype) -> tuple[np.ndarray, int]:
        """As `_read_numbers`, but a complex `dtype` also reads the imaginary part."""
        values, offset = self._read_numbers(offset)
        values = values.astype(dtype)
        if dtype.kind == "c":
            imaginary_part, offset = self._read_numbers(offset)
            values.imag = imaginary_part.reshape(values.shape)
        return values, offset

    def _read_name(self, offset: int) -> tuple[str, int]:
        codes, offset = self._read_numbers(offset)
        return _decode_name(codes), offset

    def _read_field_names(self, offset: int) -> tuple[list[str], int]:
        name_lengths, offset = self._read_numbers(offset)
        codes, offset = self._read_numbers(offset)
        rows = codes.reshape(-1, int(name_lengths[0])) if codes.size else ()
        return [_decode_name(row) for row in rows], offset


def _decode_name(codes: np.ndarray) -> str:
    return codes.tobytes().partition(b"\0")[0].decode(errors="replace")
