"""A FITS table that grows a row at a time, and is whole whenever its writer is killed or the disk fills."""

import os
from collections.abc import Collection
from pathlib import Path

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from cdi_daemon.files.tiles import BLOCK_BYTES
from cdi_rtc.errors import InputError

_ROW_COUNT_AT = BLOCK_BYTES + 4 * 80  # NAXIS2 is the table header's fifth card
_NEAREST_IN_FITS = {"b1": "u1", "i1": "i2", "f2": "f4"}


def _storable(dtype: np.dtype) -> np.dtype:
    def column(name: str) -> tuple:
        code = dtype[name].base.str[1:]
        return name, ">" + _NEAREST_IN_FITS.get(code, code), dtype[name].shape

    return np.dtype([column(name) for name in dtype.names or ()])


def _flip_unsigned(values: NDArray) -> None:
    """FITS stores unsigned integers of more than a byte with their top bit flipped."""
    if values.dtype.kind == "u" and values.dtype.itemsize > 1:
        values ^= values.dtype.type(1 << (8 * values.dtype.itemsize - 1))


class GrowingTable:
    """Rows are written first and counted in the header afterwards, so the header never promises too many."""

    def __init__(self, path: Path, dtype: np.dtype, cards: fits.Header | None = None) -> None:
        self.dtype, self.rows, self._stored = dtype, 0, _storable(dtype)
        header = fits.BinTableHDU(np.zeros(0, self._stored.newbyteorder("=")), name=path.stem, uint=True).header
        header.extend(cards or ())
        self._file = path.open("xb", buffering=0)
        head = (fits.PrimaryHDU().header.tostring() + header.tostring()).encode("ascii")
        self._data_at = len(head)
        self._write(0, head)

    @property
    def size_bytes(self) -> int:
        return self._data_at + self.rows * self._stored.itemsize

    def append(self, rows: NDArray) -> None:
        stored = rows.astype(self._stored)
        for name in self._stored.names or ():
            _flip_unsigned(stored[name])
        start, end = self.size_bytes, self.size_bytes + stored.nbytes
        try:
            self._write(start, stored.view(np.uint8).data)
            self._write(end, bytes(-end % BLOCK_BYTES))
            self._write(_ROW_COUNT_AT, f"NAXIS2  = {self.rows + len(rows):20}".encode())
        except OSError:
            os.ftruncate(self._file.fileno(), start)
            os.ftruncate(self._file.fileno(), start + -start % BLOCK_BYTES)
            raise
        self.rows += len(rows)

    def _write(self, at: int, content: bytes | memoryview) -> None:
        left = memoryview(content)
        while left:
            written = os.pwrite(self._file.fileno(), left, at)
            left, at = left[written:], at + written

    def close(self) -> None:
        self._file.close()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self.close()


class StoredTable:
    """Reads such a table row by row, without loading it. Of a file that was cut short, the whole rows are read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with path.open("rb") as file:
                fits.Header.fromfile(file)
                self.header = fits.Header.fromfile(file)
                self._data_at = file.tell()
            self.dtype = np.dtype([self._column(n) for n in range(1, self.header["TFIELDS"] + 1)])
            if self.dtype.itemsize != self.header["NAXIS1"]:
                raise ValueError("its columns do not fill its rows")
            self._count = max(
                min(self.header["NAXIS2"], (path.stat().st_size - self._data_at) // self.dtype.itemsize), 0
            )
        except (OSError, EOFError, KeyError, ValueError, TypeError, ZeroDivisionError, fits.VerifyError) as error:
            raise InputError(f"{path} is not a table of a recording ({error})") from None

    def _column(self, number: int) -> tuple[str, str, tuple[int, ...]]:
        form, sides = self.header[f"TFORM{number}"], self.header.get(f"TDIM{number}")
        count, letter = int(form[:-1] or 1), form[-1]
        if letter == "A":
            return self.header[f"TTYPE{number}"], f"S{count}", ()
        code = {"B": "u1", "I": "i2", "J": "i4", "K": "i8", "E": "f4", "D": "f8", "C": "c8", "M": "c16"}[letter]
        code = code.replace("i", "u") if self.header.get(f"TZERO{number}") else code
        shape = tuple(int(side) for side in sides.strip("()").split(","))[::-1] if sides else (count,) * (count != 1)
        return self.header[f"TTYPE{number}"], ">" + code, shape

    def __len__(self) -> int:
        return self._count

    def __contains__(self, name: str) -> bool:
        return name in (self.dtype.names or ())

    def columns(self, names: Collection[str], rows: int | slice = slice(None)) -> dict[str, NDArray]:
        """Copies of part of these columns, in this machine's byte order."""
        table: NDArray = np.empty(0, self.dtype)
        if self._count:
            table = np.memmap(self._path, self.dtype, "r", self._data_at, (self._count,))
        if missing := set(names) - set(self.dtype.names or ()):
            raise InputError(f"{self._path} has no column {missing.pop()}")
        columns = {name: np.array(table[name][rows], self.dtype[name].base.newbyteorder("=")) for name in names}
        for values in columns.values():
            _flip_unsigned(values)
        return columns

    def read(self, name: str, rows: int | slice = slice(None)) -> NDArray:
        return self.columns([name], rows)[name]

    def rows(self, dtype: np.dtype, rows: int | slice = slice(None)) -> NDArray:
        """The columns that `dtype` names. One of floats that is newer than the table is NaN."""
        names = dtype.names or ()
        columns = self.columns([name for name in names if name in self or dtype[name].kind != "f"], rows)
        filled = np.broadcast_arrays(*(columns.get(name, np.nan) for name in names))
        return np.rec.fromarrays(filled, dtype).view(dtype, np.ndarray)
