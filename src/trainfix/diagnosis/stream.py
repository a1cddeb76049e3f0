"""Read a log of any size as blocks of plain UTF-8, whatever it was saved as."""

from __future__ import annotations

import codecs
import importlib
import io
import itertools
import json
import re
from typing import Any, BinaryIO, Iterable, Iterator

from trainfix.core.errors import describe
from trainfix.diagnosis.pasting import restored
from trainfix.inputs import InputError, label, opened

BLOCK_BYTES = 1 << 20
_COMPRESSORS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}
_ARCHIVES = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_LONGEST_CODE = 256
_HOLE = re.compile(rb"\A\0{4,}")  # a log that was rotated while open starts with one
_TERMINAL_CODE = re.compile(rb"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|\([A-Z])")
# How Docker's JSON logs, and errors passed on as a repr, spell these characters.
_ESCAPES = {
    **{b"\\u%04x" % code: bytes([code]) for code in b"\x1b<>&'="},
    b'\\"': b'"',
    b"\\'": b"'",
    b"\\x1b": b"\x1b",
}


class DamagedLog(InputError):
    """A compressed log breaks off, as a killed job's does. What came before has been read."""


def blocks(path: str) -> Iterator[bytes]:
    """Blocks of whole lines, unless a line is longer than a block."""
    with opened(path) as file:
        for block in _whole_lines(_as_utf8(_decompressed(file, label(path)))):
            if b"\\" in block:
                for escape, character in _ESCAPES.items():
                    block = block.replace(escape, character)
            yield restored(_TERMINAL_CODE.sub(b"", block) if b"\x1b" in block else block)


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back: a pipe cannot seek."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, size: int = -1) -> bytes:
        return self._head.read(size) or self._rest.read(size)


def _decompressed(file: BinaryIO, name: str) -> Iterator[bytes]:
    head = file.read(BLOCK_BYTES)
    for magic, archive in _ARCHIVES.items():
        if head.startswith(magic):
            raise InputError(f"{name} is a {archive} file: unpack it, or pipe its text in")
    for magic, compressor in _COMPRESSORS.items():
        if head.startswith(magic):
            return _inflated(compressor, _Rejoined(head, file), name)
    return itertools.chain([head], iter(lambda: file.read(BLOCK_BYTES), b""))


def _inflated(compressor: str, file: _Rejoined, name: str) -> Iterator[bytes]:
    block = bytearray()
    try:
        stream: Any = importlib.import_module(compressor).open(file)
        for piece in iter(lambda: stream.read1(BLOCK_BYTES), b""):  # read() drops data on an error
            block += piece
            if len(block) >= BLOCK_BYTES:
                yield bytes(block)
                block.clear()
    except Exception as error:  # each compressor has errors of its own
        yield bytes(block)
        raise DamagedLog(f"cannot read {name} to its end: {describe(error)}") from error
    yield bytes(block)


def _as_utf8(pieces: Iterator[bytes]) -> Iterator[bytes]:
    head = next(pieces)
    encoding = json.detect_encoding(_HOLE.sub(b"", head))
    whole = itertools.chain([head], pieces)
    if encoding.startswith("utf-8"):
        return whole
    return (text.encode() for text in codecs.iterdecode(whole, encoding, "replace"))


def _whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The last block is not cut: a log's last line, with no newline, may end a message."""
    data = b""
    try:
        for piece in filter(None, pieces):
            cut = data.rfind(b"\n") + 1
            if len(data) - cut > BLOCK_BYTES:  # a progress bar is one endless line
                code = data.find(b"\x1b", -_LONGEST_CODE)
                cut = code if code > 0 else len(data)
            yield data[:cut]
            data = data[cut:] + piece
    except DamagedLog:
        yield data
        raise
    yield data
