"""Reads a table of shapes as spreadsheets save it."""

import csv
import dataclasses
import io
import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from tegula.gemm.product import MOST_SIZE, Product
from tegula.gemm.request import MOST_GROUPS, Described, Request, RequestError, check_size, overlay, parse_operand

_SIZES = ("m", "n", "k")
_COLUMNS = (*_SIZES, "a", "b", "c", "dtype", "slicing", "group_count", "batch")
_DELIMITERS = ",;\t|"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MOST_ERRORS = 10
_QUOTES = "a number with a separator needs quotes"

Rows = Iterator[tuple[int, list[str]]]


def read_shapes(path: Path, defaults: Request, chosen: Sequence[Described] | None = None) -> list[Product]:
    """The products of each row. `defaults` gives what a row leaves open, apart from its sizes."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise RequestError(f"cannot read {path}: {error.strerror}") from error
    if data.startswith(_WORKBOOKS):
        raise RequestError(f"{path} is a workbook; save it as CSV")
    # All that we read is ASCII, so a note in some older encoding may as well be garbled.
    header, rows, delimiter = _find_header(path, data.decode(json.detect_encoding(data), errors="replace"))

    products, errors = [], []
    for line, cells in rows:
        if _is_aside(cells) or _names(cells) == header:
            continue
        try:
            if any(cells[len(header) :]):
                raise RequestError(f"it has more cells than the header; {_QUOTES}")
            products += _request(dict(zip(header, cells, strict=False)), defaults, delimiter).products(chosen)
        except RequestError as error:
            errors.append(f"{path}, line {line}: {error}")
    if errors:
        more = [f"and {len(errors) - _MOST_ERRORS} more"] if len(errors) > _MOST_ERRORS else []
        raise RequestError("\n".join(errors[:_MOST_ERRORS] + more))
    if not products:
        raise RequestError(f"{path} has no shapes below its header")
    return products


def _rows(path: Path, text: str, delimiter: str) -> Rows:
    """Each with the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise RequestError(f"{path}, line {line}: {error}") from error


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.lower().strip("\ufeff")) for cell in cells]


def _is_aside(cells: list[str]) -> bool:
    """A blank row, a comment or a row of totals. #REF! and #1 are no comments."""
    return not any(cells) or re.match(r"#( |$)|(grand |sub)?totals?:?$", next(filter(None, cells)), re.I) is not None


def _find_header(path: Path, text: str) -> tuple[list[str], Rows, str]:
    """The first row that names the sizes, which also settles the delimiter. Titles may stand above it."""
    declared = re.match(r'"?sep=([^\s"]|\t)', text, re.IGNORECASE)
    for delimiter in declared[1] if declared else _DELIMITERS:
        rows = _rows(path, text, delimiter)
        for line, cells in rows:
            header = _names(cells)
            if set(_SIZES) <= set(header):
                if repeated := [name for name in _COLUMNS if header.count(name) > 1]:
                    raise RequestError(f"{path}, line {line}: two columns are named {repeated[0]}")
                return header, rows, delimiter
    raise RequestError(f"{path} needs a header row with the columns m, n and k")


def _request(cells: dict[str, str], defaults: Request, delimiter: str) -> Request:
    def size(name: str, most: int = MOST_SIZE) -> int:
        return check_size(name, _whole_number(name, cells.get(name, ""), delimiter), most)

    operands = [parse_operand(name.upper(), cells.get(name, "")) for name in "abc"]
    operands[0] = overlay(operands[0], parse_operand("dtype", cells.get("dtype", "")))
    slicing = cells.get("slicing", "").lower()
    if slicing not in ("", "none", "m", "k"):
        raise RequestError(f"slicing must be m, k or none, got {cells['slicing']!r}")
    return dataclasses.replace(
        defaults,
        m=size("m"),
        n=size("n"),
        k=size("k"),
        operands=tuple(map(overlay, operands, defaults.operands)),
        slicing=slicing or defaults.slicing,
        group_count=size("group_count", MOST_GROUPS) if cells.get("group_count") else defaults.group_count,
        batch=size("batch") if cells.get("batch") else defaults.batch,
    )


def _whole_number(name: str, cell: str, delimiter: str) -> int:
    # These two marks keep a spreadsheet from reformatting a number.
    text = re.sub(r"""^'|^="(.*)"$""", r"\1", cell)
    if delimiter == "," and re.fullmatch(r"0\d\d", text):
        raise RequestError(f"{name} is {cell!r}, like the end of a number that a comma has cut; {_QUOTES}")
    # Where commas part the cells, the decimal mark is a point. Elsewhere it depends on the country.
    readings = {_reading(text, mark) for mark in ("." if delimiter == "," else ".,")}
    whole = sorted(int(value) for value in readings if value is not None and value == int(value))
    if not whole:
        raise RequestError(f"{name} must be a whole number with all its digits, got {cell!r}")
    if len(whole) > 1:
        raise RequestError(f"{name} is {cell!r}, which could mean {whole[0]} or {whole[1]}; write just the digits")
    return whole[0]


def _reading(text: str, decimal_mark: str) -> Decimal | None:
    separator = rf"[\s'\u2019_{',' if decimal_mark == '.' else '.'}]"
    integer = rf"\d+|[1-9]\d{{0,2}}(?:{separator}\d{{2,3}})*{separator}\d{{3}}"
    found = re.fullmatch(rf"([+-]?)({integer})(?:[{decimal_mark}](\d*))?(e[+-]?\d\d?)?", text, re.IGNORECASE)
    if found is None or len(text) > 40:
        return None
    sign, digits, fraction, exponent = found.groups("")
    value = Decimal(f"{sign}{re.sub(separator, '', digits)}.{fraction}{exponent}")
    # A spreadsheet saves what it shows, and 1.52E+05 is how it shows 151936.
    return None if int(value.as_tuple().exponent) > 0 else value
