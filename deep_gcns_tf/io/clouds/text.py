"""Reads and writes delimited text clouds with pandas."""

import contextlib
import io
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io import text_table
from deep_gcns_tf.io.clouds import field_names
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.column_names import HeaderlessTable
from deep_gcns_tf.io.clouds.field_names import NORMALS, RGB, XYZ, canonicalize_name
from deep_gcns_tf.io.text_table import SEPARATORS, Layout, TextTable, read_first_lines, split_line
from deep_gcns_tf.utils.files import escape_csv_formula

SUFFIXES = ".xyz", ".txt", ".csv", ".tsv", ".asc", ".xyzi", ".xyzn", ".xyzrgb"
# The fields after x, y and z in a file without a header, if its extension names them.
_NAMES_BY_SUFFIX = {".xyzi": ["intensity"], ".xyzn": NORMALS, ".xyzrgb": RGB}
_SEPARATOR_BY_SUFFIX = {".csv": ",", ".tsv": "\t"}
_COMMENTED_HEADER_SUFFIXES = ".xyz", ".asc"  # NumPy skips `#`. In `.txt`, PDAL needs a plain one.
_NUMERIC_FIELDS = *XYZ, "intensity", *RGB, *NORMALS
_MAX_AUXILIARY_BYTES = 100_000
_LEADING_ZERO = rb"0(?<![\d.]0)\d"  # A literal first character makes the search fast.
_COMMENT_OR_COUNT = re.compile(
    rb"""\n (?! [-\d]*+ \. )           # Excludes most rows early.
    (?: (?:\#[ ]|//).* | \#           # A comment, but not `#N/A`.
      | [ \t]* (\d++) [ \t,;]*        # The point count that starts each scan in a PTS file.
    ) (?=\n|\Z)""",
    re.VERBOSE,
)


def _is_raster(path: Path) -> bool:
    """Detects an Esri ASCII grid, whose rows of heights would pass for points."""
    if path.suffix.lower() not in (".asc", ".txt"):
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return bool(re.match(rb"(?i)\W*(ncols|nrows)\s+\d+\s+(ncols|nrows)\s", file.read(200)))
    return False


def is_auxiliary_file(path: Path) -> bool:
    """Detects a README, a license, a raster, or a short text such as a list of classes."""
    if re.fullmatch(r"(readme.*|licen[cs]e)\.txt", path.name.lower()):
        return True
    if _is_raster(path):
        return True
    is_generic_text = path.suffix.lower() in (".txt", ".csv", ".tsv", ".asc")
    if is_generic_text and 0 < path.stat().st_size < _MAX_AUXILIARY_BYTES:
        with contextlib.suppress(InputError):  # Left for `read_cloud` to report.
            return _detect_layout(text_table.read_text(path)) is None
    return False


def read_cloud(path: Path) -> Cloud | HeaderlessTable:
    if _is_raster(path):
        raise InputError(f"{path} is a raster. Convert it to points: gdal_translate -of XYZ.")
    text = text_table.read_text(path)
    layout = _detect_layout(text)
    if layout is None:
        raise InputError(
            f"{path} must contain rows of at least x, y and z, as numbers at the start of each "
            "line or under a header that names them."
        )
    decimal_mark = _detect_decimal_mark(text, layout)
    text, declared_count = _strip_comments_and_counts(text)
    table = TextTable(path, text, layout, decimal_mark=decimal_mark)
    if len(table.frame) < declared_count:
        raise InputError(
            f"{path} declares {declared_count:,} rows but has {len(table.frame):,}. If it is "
            "truncated, copy it again; otherwise fix its count line."
        )
    return _read_named_fields(table, text) if layout.names else _read_headerless_columns(table)


def _detect_layout(text: bytes) -> Layout | None:
    lines = _read_first_data_lines(text)
    headerless = _find_first_point(lines)
    # The header may be a comment, but cannot follow the first point.
    candidates = read_first_lines(text)[: headerless.first_line + 1 if headerless else None]
    header = text_table.find_header(candidates, XYZ, canonicalize_name)
    if header is None:
        return headerless
    row, names = next(filter(None, lines[header.first_line :]), ""), header.names
    # The rows may use another separator than the header.
    separators = (s for s in (header.separator, *SEPARATORS) if len(split_line(row, s)) > 1)
    separator = next(separators, header.separator)
    column_count = len(split_line(row, separator))
    if header.separator == " " and len(names) > column_count:
        names = _join_spaced_names(names, column_count)
    return Layout(header.first_line, separator, names)


def _read_first_data_lines(text: bytes) -> list[str]:
    """Returns the first lines, with comment and count lines blank."""
    prefix = "".join(f"\n{line}" for line in read_first_lines(text)).encode()
    return read_first_lines(_COMMENT_OR_COUNT.sub(b"\n", prefix).removeprefix(b"\n"))


def _find_first_point(lines: list[str]) -> Layout | None:
    for index, line in enumerate(lines):
        for separator in SEPARATORS:
            cells = split_line(line, separator)
            if [_is_number(cell) for cell in cells if cell][:3] == [True] * 3:
                # Malformed rows directly above must be reported, not skipped as a title.
                while index and _is_data_row(split_line(lines[index - 1], separator), len(cells)):
                    index -= 1
                return Layout(index, separator, [])
    return None


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _is_data_row(cells: list[str], column_count: int) -> bool:
    numeric_count = sum(bool(re.match(r"\W*\d", cell)) for cell in cells)
    return len(cells) == column_count and numeric_count > column_count / 2


def _join_spaced_names(words: list[str], column_count: int) -> list[str]:
    """Rejoins names such as `Scalar field`, which CloudCompare writes in space-separated files."""
    standard_names = {*_NUMERIC_FIELDS, "label", "classification"}
    for split_on_capitals in True, False:
        names = words[:1]
        for word in words[1:]:
            follows_standard_name = canonicalize_name(names[-1]) in standard_names
            starts_name = word[:1].isupper() if split_on_capitals else follows_standard_name
            if starts_name or canonicalize_name(word) in standard_names:
                names.append(word)
            else:
                names[-1] += f" {word}"
        if len(names) == column_count:
            return names
    return words


def _detect_decimal_mark(text: bytes, layout: Layout) -> str | None:
    """Treats three numbers such as 12,345 in every row as coordinates with three decimals."""
    lines = _read_first_data_lines(text)[layout.first_line :]
    rows = [split_line(line, layout.separator) for line in lines if line]
    for mark in ",.":
        pattern = re.compile(rf"-?\d+[{mark}]\d+")
        if all(sum(bool(pattern.fullmatch(cell)) for cell in row) >= 3 for row in rows):
            return mark if mark != layout.separator else None
    return None


def _strip_comments_and_counts(text: bytes) -> tuple[bytes, int]:
    """Returns the text with those lines blank, and the sum of the point counts."""
    counts = []

    def replace_line(match: re.Match[bytes]) -> bytes:
        counts.append(int(match[1] or 0))
        return b"\n"

    # The first line is only counted, so that a file with no other such line is not copied.
    _COMMENT_OR_COUNT.sub(replace_line, b"\n" + io.BytesIO(text).readline())
    return _COMMENT_OR_COUNT.sub(replace_line, text), sum(counts)


def _read_named_fields(table: TextTable, text: bytes) -> Cloud:
    frame = table.frame
    matches = (field_names.find_best_match(name, frame) for name in _NUMERIC_FIELDS)
    standard_names = list(filter(None, matches))
    for name in standard_names:
        table.check_numeric(name)
    # A tag such as 007 is not the number 7. Parsing as text is slow, and rarely needed.
    custom_names = set(frame.select_dtypes("number")) - set(standard_names)
    name_by_index = {i: name for i, name in enumerate(table.layout.names) if name in custom_names}
    if name_by_index and re.search(_LEADING_ZERO, text):
        for index, cells in table.parse_rows(usecols=list(name_by_index), dtype=str).items():
            if cells.str.match(r"0\d").any():
                frame[name_by_index[index]] = cells
    frame = frame.fillna(dict.fromkeys(frame.select_dtypes(exclude=["number", "bool"]), ""))
    return Cloud(str(table.path), {name: cells.to_numpy() for name, cells in frame.items()})


def _read_headerless_columns(table: TextTable) -> HeaderlessTable:
    for column in table.frame:
        table.check_numeric(column)
    is_empty = table.parse_rows(nrows=1, na_values=[""]).isna().all() & table.frame.isna().all()
    columns = [cells.to_numpy() for index, cells in table.frame.items() if not is_empty[index]]
    names = _NAMES_BY_SUFFIX.get(table.path.suffix.lower(), [])
    return HeaderlessTable(columns, names if len(columns) == len(XYZ) + len(names) else ())


def _format_cells(field: np.ndarray, missing_value: str) -> np.ndarray | list[str]:
    if field.dtype.kind in "iufb":
        return field
    cells = field.astype(str) if field.dtype.kind == "S" else field
    return [escape_csv_formula(str(cell)) or missing_value for cell in cells]


def write_cloud(path: Path, cloud: Cloud, added_names: Collection[str]) -> None:
    """Writes a header, then one row per point with the coordinates first."""
    suffix = path.suffix.lower()
    separator = _SEPARATOR_BY_SUFFIX.get(suffix, " ")
    is_csv = separator == ","
    columns: dict[str, np.ndarray | list[str]] = {}
    for name in dict.fromkeys([*filter(None, map(cloud.find_field, XYZ)), *cloud.fields]):
        heading = escape_csv_formula(name if is_csv else re.sub(r'[\s;|,"]+', "_", name))
        cells = _format_cells(cloud.fields[name], "" if is_csv else "nan")
        columns[field_names.make_unique_name(heading, columns)] = cells
    with path.open("w", encoding="utf-8", newline="") as file:
        # With a space after `#`, CloudCompare would expect one more column in every row.
        file.write("#" if suffix in _COMMENTED_HEADER_SUFFIXES else "")
        pd.DataFrame(columns, copy=False).to_csv(file, sep=separator, index=False, na_rep="nan")
