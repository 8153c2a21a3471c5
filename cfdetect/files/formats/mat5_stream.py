"""Random access to the bytes of one top-level variable in a version 5 MAT-file."""

import zlib
from typing import BinaryIO

_MIN_INPUT_BYTES = 2**9
_MAX_INPUT_BYTES = 2**16
_MAX_OUTPUT_BYTES = 2**20


class ByteStream:
    """A range of a file. Offsets are relative to its start."""

    def __init__(self, file: BinaryIO, start: int, byte_count: int) -> None:
        self._file = file
        self._start = start
        self._byte_count = byte_count

    def read_bytes(self, offset: int, byte_count: int) -> bytes | bytearray:
        """Returns exactly `byte_count` bytes, or raises `EOFError`."""
        if offset + byte_count > self._byte_count:
            raise EOFError("a data element extends past the end of its variable")
        self._file.seek(self._start + offset)
        return self._file.read(byte_count)

    def verify_checksum(self) -> None:
        """Does nothing, since uncompressed variables have no checksum."""


class CompressedStream(ByteStream):
    """A zlib-compressed range of a file. Offsets refer to the decompressed bytes.

    Only the requested bytes are retained. A backward seek restarts the decompression.
    """

    def __init__(self, file: BinaryIO, start: int, byte_count: int) -> None:
        super().__init__(file, start, byte_count)
        self._is_verified = False
        self._rewind()

    def read_bytes(self, offset: int, byte_count: int) -> bytes | bytearray:
        """Returns exactly `byte_count` decompressed bytes, or raises `EOFError` or `zlib.error`."""
        if offset < self._output_offset:
            self._rewind()
        while self._output_offset < offset:
            self._decompress_block(offset - self._output_offset)
        data = bytearray()
        while len(data) < byte_count:
            data += self._decompress_block(byte_count - len(data))
        return data

    def verify_checksum(self) -> None:
        """Decompresses the remainder once, which raises `zlib.error` if any byte is corrupted."""
        while not (self._is_verified or self._decompressor.eof):
            self._decompress_block(_MAX_OUTPUT_BYTES)
        self._is_verified = True

    def _rewind(self) -> None:
        self._decompressor = zlib.decompressobj()
        self._input_offset = 0
        self._output_offset = 0

    def _decompress_block(self, max_byte_count: int) -> bytes:
        compressed: bytes | bytearray = self._decompressor.unconsumed_tail
        if not compressed:
            # The reads of a header are short, and each one copies the unconsumed input.
            byte_count = min(max(max_byte_count, _MIN_INPUT_BYTES), _MAX_INPUT_BYTES)
            byte_count = min(byte_count, self._byte_count - self._input_offset)
            compressed = super().read_bytes(self._input_offset, byte_count)
            self._input_offset += byte_count
        was_finished = self._decompressor.eof
        data = self._decompressor.decompress(compressed, min(max_byte_count, _MAX_OUTPUT_BYTES))
        if was_finished or not (compressed or data):
            raise EOFError("a compressed variable ends early")
        self._output_offset += len(data)
        return data
