"""Reads a user's goal examples or goals from a .npy or CSV file that has one in each row."""

import csv
import math
import re
from pathlib import Path

import numpy as np

from lsr_lightning.errors import InputError, prefix_errors
from lsr_lightning.tasks.contract import Array
from lsr_lightning.utils.files import expand_user_path

MAX_BYTES = 256 << 20
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MIN_INDEX_HEADER_LENGTH = 10  # a shorter row 0, 1, 2, ... could also be an observation
_POSITION_COLUMNS = {"x": 1, "y": 2}

# Matches empty rows, and comments such as numpy.savetxt's header, but not a spreadsheet's #N/A.
_IGNORED_LINE = re.compile(r'[\s,;"]*|\s*#(\s.*)?')


def load_goal_examples(file: str, row_size: int, key: str = "goal_examples") -> Array:
    """Returns at least one finite row, as float64 [N, row_size], or an `InputError` for the setting `key`."""
    path = expand_user_path(file)
    read_examples = _read_npy if path.suffix.lower() == ".npy" else _read_csv
    with prefix_errors(f"{key}={file}"):
        try:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"is larger than the limit of {MAX_BYTES >> 20} MiB")
            examples = read_examples(path, row_size)
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError("is neither a .npy file nor UTF-8 text; save it as CSV UTF-8") from None
        if not len(examples):
            raise InputError(f"has no rows; expected at least one of {row_size} values")
    return examples


def _read_npy(path: Path, row_size: int) -> Array:
    try:
        examples = np.atleast_2d(np.lib.format.open_memmap(path, "r"))
    except ValueError:
        raise InputError("is not an array of numbers written by numpy.save") from None
    if examples.dtype.kind not in "iuf":
        raise InputError(f"has dtype {examples.dtype}; expected numbers")
    row_shape = examples.shape[1:]
    if examples.size and row_shape != (row_size,):
        raise InputError(f"row 1 has shape {row_shape}; expected {row_size} values")
    is_finite = np.abs(examples) < _FLOAT32_MAX
    if not is_finite.all():
        row, column = np.argwhere(~is_finite)[0]
        raise InputError(f"row {row + 1}, column {column + 1} is {examples[row, column]}; expected a finite number")
    return np.array(examples, float, order="C").reshape(-1, row_size)


def _read_csv(path: Path, row_size: int) -> Array:
    all_lines = path.read_text(encoding="utf-8-sig").splitlines()
    lines = {number: line for number, line in enumerate(all_lines, 1) if not _IGNORED_LINE.fullmatch(line)}
    if not lines:
        return np.empty((0, row_size))
    delimiter = _detect_delimiter(lines[max(lines)])  # the last line is data; the first may be a title
    rows = [_split_cells(line, delimiter) for line in lines.values()]
    skip_count = _count_leading_text_rows(rows, row_size)
    numbered_rows = list(zip(lines, rows, strict=True))[skip_count:]
    observations = [_parse_observation(cells, number, row_size) for number, cells in numbered_rows]
    return np.array(observations).reshape(-1, row_size)


def _detect_delimiter(line: str) -> str:
    return next((delimiter for delimiter in ";\t," if delimiter in line), " ")


def _split_cells(line: str, delimiter: str) -> list[str]:
    line = line.rstrip(f" {delimiter}").lstrip(" ")
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"is not CSV: {error}") from None


def _count_leading_text_rows(rows: list[list[str]], row_size: int) -> int:
    """Counts the titles and the header, if any, and validates the header."""
    count = 0
    while count + 1 < len(rows) and _is_title(rows[count], rows[count + 1], row_size):
        count += 1
    if _is_header(rows[count]):
        _validate_column_order(rows[count])
        count += 1
    return count


def _validate_column_order(header: list[str]) -> None:
    """Columns are read by position, so a header that implies another order is an error."""
    for column, cell in enumerate(header, 1):
        name = cell.strip().lower()
        expected_column = _POSITION_COLUMNS.get(name, column)
        if column != expected_column:
            raise InputError(f"the header has {name} in column {column}; expected it in column {expected_column}")


def _is_title(cells: list[str], next_cells: list[str], row_size: int) -> bool:
    """Whether a leading row is a title or Excel's `sep=` line: text that is neither the header nor an observation."""
    starts_with_text = not _is_number(cells[0]) and any(character.isalpha() for character in cells[0])
    number_count = sum(_is_number(cell) for cell in cells)
    if not starts_with_text or 2 * number_count > len(cells):
        return False
    return len(cells) != row_size or _is_header(next_cells)


def _is_header(cells: list[str]) -> bool:
    names = [cell for cell in cells if cell]
    # pandas writes the indices of unnamed columns as their header.
    if len(names) > 2 and names == [str(index) for index in range(len(names))]:
        if len(names) < _MIN_INDEX_HEADER_LENGTH:
            raise InputError("its first row, 0, 1, 2, ..., may be a header; name the columns, or write 0.0, 1.0, ...")
        return True
    has_number = any(_is_number(name) or name.lstrip("-+.")[:1].isdigit() for name in names)
    # A row such as NA,NA,NA holds missing values, not names.
    return not has_number and len(set(names)) > 1


def _parse_observation(cells: list[str], row_number: int, row_size: int) -> list[float]:
    if len(cells) != row_size:
        raise InputError(f"row {row_number} has {len(cells)} values; expected {row_size}")
    values = []
    for column, cell in enumerate(cells, 1):
        value = _parse_float(cell)
        if value is None or math.isnan(value) or abs(value) > _FLOAT32_MAX:
            hint = " with a decimal point" if "," in cell else ""
            raise InputError(f"row {row_number}, column {column} is {cell!r}; expected a finite number{hint}")
        values.append(value)
    return values


def _is_number(cell: str) -> bool:
    return _parse_float(cell) is not None


def _parse_float(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None
