"""A list of numbers, such as angles or wavelengths, from a FITS image, a FITS table, text or CSV."""

import csv
import re
from pathlib import Path

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from cdi_daemon.files.fits import is_fits_name, open_fits
from cdi_rtc.errors import InputError

MAX_TEXT_BYTES = 2**22

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|[-+]?inf", re.IGNORECASE)
_DECORATION = str.maketrans({"\N{MINUS SIGN}": "-", "\N{DEGREE SIGN}": " ", "\N{NO-BREAK SPACE}": " "})
Row = tuple[int, list[str]]  # a line's number and its fields


def read_numbers(path: Path, extension: str, column_pattern: str) -> tuple[NDArray, str]:
    """The numbers, and the words that label them, which may name a unit.

    In a FITS file the image `extension` is preferred. Among several columns, the one whose name matches is taken.
    """
    path = Path(path)
    if not is_fits_name(path):
        return _from_text(path, column_pattern)
    with open_fits(path) as file:
        table = next((hdu for hdu in file.hdus if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)), None)
        if file.images or table is None:
            image = file.find(extension) or file.image()
            return image.read(1).astype(float), str(image.header.get("BUNIT", ""))
        columns = [column for column in table.columns if table.data[column.name].dtype.kind in "iuf"]
        column = columns[_named(path, [column.name for column in columns], column_pattern)]
        return np.ravel(table.data[column.name]).astype(float), f"{column.name} {column.unit or ''}"


def _named(path: Path, names: list[str], pattern: str) -> int:
    matches = [index for index, name in enumerate(names) if len(names) == 1 or re.search(pattern, name, re.IGNORECASE)]
    if len(matches) != 1:
        raise InputError(f"cannot tell which column of {path} is meant ({', '.join(names)[:200]}); keep just one")
    return matches[0]


def _rows(text: str) -> list[Row]:
    """The fields of each line that has any. Where semicolons or tabs divide them, a comma is a decimal mark."""
    lines = [
        (number, line.strip().lstrip("#") if line.lstrip().startswith("#") else line.partition("#")[0])
        for number, line in enumerate(text.translate(_DECORATION).splitlines(), 1)
    ]
    numeric = "\n".join(line.strip() for _, line in lines if re.search(r"\d[\s\"]*[,;|\t]*$", line))
    separator = next((mark for mark in (";", "|", ", ", ",\t", "\t", ",") if mark in numeric), " ")[0]
    rows = []
    for number, line in lines:
        fields = next(csv.reader([line.replace("\t", " ") if separator == " " else line], delimiter=separator), [])
        fields = [field.strip().replace(",", ".") for field in fields]
        if any(fields):
            rows.append((number, [field for field in fields if field] if separator == " " else fields))
    return rows


def _from_text(path: Path, column_pattern: str) -> tuple[NDArray, str]:
    with path.open("rb") as file:
        content = file.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over {MAX_TEXT_BYTES // 2**20} MiB, the limit for a list of numbers in text")
    text = content.decode("utf-8-sig", "replace")
    if "\0" in text:
        raise InputError(f"{path} is not plain text: save it as UTF-8, or give a FITS file a name that ends in .fits")
    if text.lstrip().startswith("["):  # pasted from Python
        text = "\n".join(re.split(r"[\s,\[\]]+", text))
    comments = {number for number, line in enumerate(text.splitlines(), 1) if line.lstrip().startswith("#")}
    try:
        rows = _rows(text)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from None
    start = next((at for at, (number, fields) in enumerate(rows) if number not in comments and _is_data(fields)), None)
    if start is None:
        raise InputError(f"{path} holds no numbers")
    data = [row for row in rows[start:] if row[0] not in comments]
    return _column(path, data, rows[start - 1][1] if start else [], column_pattern)


def _is_data(fields: list[str]) -> bool:
    """Titles may hold numbers too, but only among plain words."""
    numbers = sum(bool(_NUMBER.fullmatch(field)) for field in fields)
    return numbers > 0 and not any(re.fullmatch(r"[^\d]+", field) for field in fields if not _NUMBER.fullmatch(field))


def _column(path: Path, data: list[Row], names: list[str], pattern: str) -> tuple[NDArray, str]:
    if len(data) == 1:
        return _parsed(path, [(data[0][0], field) for field in data[0][1] if field]), " ".join(names)
    width = max(len(fields) for _, fields in data)
    columns = [[(line, fields[at] if at < len(fields) else "") for line, fields in data] for at in range(width)]
    numeric = [at for at, column in enumerate(columns) if _NUMBER.fullmatch(column[0][1])]
    candidates = [at for at in numeric if len(numeric) == 1 or not _counts_rows(columns[at])] or numeric[-1:]
    if len(candidates) > 1:
        if len(names) != width:
            raise InputError(
                f"line {data[0][0]} of {path} holds {len(numeric)} numbers. Keep one a line, with a decimal point "
                "rather than a comma, or name the columns in a first line"
            )
        candidates = [candidates[_named(path, [names[at] for at in candidates], pattern)]]
    if len(names) != width and any(any(field for _, field in column) for column in columns[max(numeric) + 1 :]):
        for line, fields in data:
            if any(_NUMBER.fullmatch(field) for field in fields[max(numeric) + 1 :]):
                raise InputError(f"line {line} of {path} holds more numbers than line {data[0][0]}")
    return _parsed(path, columns[candidates[0]]), names[candidates[0]] if len(names) == width else " ".join(names)


def _counts_rows(column: list[tuple[int, str]]) -> bool:
    return any([field for _, field in column] == [str(first + n) for n in range(len(column))] for first in (0, 1))


def _parsed(path: Path, fields: list[tuple[int, str]]) -> NDArray:
    for line, field in fields:
        if not _NUMBER.fullmatch(field):
            raise InputError(f"line {line} of {path} has {field[:40]!r} where a number is needed")
    return np.array([float(field) for _, field in fields])
