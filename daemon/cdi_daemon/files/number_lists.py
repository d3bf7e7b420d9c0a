"""A list of numbers, such as angles or wavelengths, from a FITS image, a FITS table, text or CSV."""

import csv
import re
import unicodedata
from collections import Counter
from itertools import compress
from pathlib import Path

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from cdi_daemon.files.fits import is_fits_name, open_fits
from cdi_rtc.errors import InputError

MAX_TEXT_BYTES = 2**22
MAX_LINES = 100_000
MAX_COLUMNS = 200

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|[-+]?inf", re.IGNORECASE)
_DECORATION = str.maketrans({"\N{MINUS SIGN}": "-", "\N{DEGREE SIGN}": " ", "`": " "})
_SEPARATORS = ";", "|", ", ", "\t", ","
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
        names = table.columns.names
        numeric = [at for at, name in enumerate(names) if table.data[name].dtype.kind in "iuf"]
        column = table.columns[_choose(path, names, numeric, column_pattern)]
        return np.ravel(table.data[column.name]).astype(float), f"{column.name} {column.unit or ''}"


def _choose(path: Path, names: list[str], numeric: list[int], pattern: str) -> int:
    """The column whose name matches, or else the only one of numbers, unless it holds times."""
    matches = [at for at in numeric if re.search(pattern, names[at], re.IGNORECASE)]
    if (
        not matches
        and len(numeric) == 1
        and (len(names) == 1 or not re.search("jd|time|date", names[numeric[0]].lower()))
    ):
        return numeric[0]
    if len(matches) != 1:
        raise InputError(
            f"cannot tell which column of {path} is meant ({', '.join(names)[:200]}); name it, or keep it alone"
        )
    return matches[0]


def _fields(line: str, separator: str) -> list[str]:
    """A comma that does not divide fields is a decimal mark."""
    fields = line.split() if separator == " " else next(csv.reader([line], delimiter=separator), [])
    return [field.strip().strip('"').replace(",", ".") for field in fields]


def _table(path: Path, text: str) -> tuple[list[str], list[Row]]:
    """The columns' names, or else the words of the last title, and the rows below them."""
    lines = unicodedata.normalize("NFKC", text).translate(_DECORATION).splitlines()
    if len(lines) > MAX_LINES:
        raise InputError(f"{path} is over the limit of {MAX_LINES:,} lines; save so long a list as FITS")
    bodies = [line.partition("#")[0] for line in lines]
    numeric = [body.strip() for body in bodies if re.search(r"\d", body)]
    separator = next((mark[0] for mark in _SEPARATORS if 2 * sum(mark in line for line in numeric) > len(numeric)), " ")
    rows = [(number, fields) for number, body in enumerate(bodies, 1) if any(fields := _fields(body, separator))]
    layouts = [tuple(bool(_NUMBER.fullmatch(field)) for field in fields) for _, fields in rows]
    usual = Counter(layout for layout in reversed(layouts) if any(layout)).most_common(1)
    if not usual:
        raise InputError(f"{path} holds no numbers")
    layout = usual[0][0]
    start = next(
        at
        for at, (_, fields) in enumerate(rows)
        if layouts[at] == layout or all(layouts[at]) or (len(fields) == len(layout) and _is_data(fields, layout))
    )
    titles = [fields for line in lines[: rows[start][0] - 1] if any(fields := _fields(line.lstrip("# "), separator))]
    headings = [fields for fields in titles[-2:] if len(fields) == len(layout)]  # names, and perhaps units
    names = [" ".join(words) for words in zip(*headings, strict=True)]
    return names or next(reversed(titles), []), rows[start:]


def _is_data(fields: list[str], layout: tuple[bool, ...]) -> bool:
    """Whether a row unlike the others is one of them with a bad cell, and not a heading such as pandas' `,0`."""
    return _has_decimals(fields) or (bool(fields[0]) and any(map(_NUMBER.fullmatch, compress(fields, layout))))


def _has_decimals(fields: list[str]) -> bool:
    return any(re.search(r"\d\.\d", field) for field in fields)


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
    try:
        names, rows = _table(path, text)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from None
    if len(rows) == 1:
        return _parsed(path, [(rows[0][0], field) for field in rows[0][1] if field]), " ".join(names)
    return _column(path, rows, names, column_pattern)


def _column(path: Path, rows: list[Row], names: list[str], pattern: str) -> tuple[NDArray, str]:
    """The only column of numbers, besides one that counts the rows; or else the one whose name matches."""
    width = len(rows[0][1])
    advice = "Keep one a line, with a decimal point rather than a comma, or name the columns in a first line"
    for line, fields in rows:
        if any(fields[width:]):
            raise InputError(f"line {line} of {path} has more columns than line {rows[0][0]}. {advice}")
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has {width} columns; the limit is {MAX_COLUMNS}")
    columns = [[(line, fields[at] if at < len(fields) else "") for line, fields in rows] for at in range(width)]
    numeric = [at for at, column in enumerate(columns) if any(_NUMBER.fullmatch(field) for _, field in column)]
    named = len(names) == width
    if width > 1 and (named or any(_has_decimals(fields) for _, fields in rows)):  # else "0,5" may be a number
        wanted = [at for at in range(width) if named and re.search(pattern, names[at], re.IGNORECASE)]
        numeric = [at for at in numeric if at in wanted or not _counts_rows(columns[at])] or wanted
    if len(numeric) != 1 and not named:
        raise InputError(f"line {rows[0][0]} of {path} holds several numbers, or only its row's. {advice}")
    chosen = _choose(path, names, numeric, pattern) if named else numeric[0]
    return _parsed(path, columns[chosen]), names[chosen] if named else " ".join(names)


def _counts_rows(column: list[tuple[int, str]]) -> bool:
    return any([field for _, field in column] == [str(first + n) for n in range(len(column))] for first in (0, 1))


def _parsed(path: Path, fields: list[tuple[int, str]]) -> NDArray:
    for line, field in fields:
        if not _NUMBER.fullmatch(field):
            raise InputError(f"line {line} of {path} has {field[:40]!r} where a number is needed")
    return np.array([float(field) for _, field in fields])
