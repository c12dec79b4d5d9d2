"""Parses delimited text, with the titles, separators and decimal marks that spreadsheets write."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from deep_gcns_tf.errors import InputError, translate_read_errors

MAX_TITLE_LINES = 200
# In order of preference: commas may be decimal marks, and spaces may be padding.
SEPARATORS = ";", "\t", "|", ",", " "
_NOT_UTF8 = "is not UTF-8 text. Save it as UTF-8; in Excel, choose 'CSV UTF-8'."


class Layout(NamedTuple):
    first_line: int  # The zero-based index of the first data line.
    separator: str
    names: list[str]


def read_text(path: Path) -> bytes:
    """Reads a file, normalizing line endings and blanking rows that contain only separators."""
    text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} {_NOT_UTF8}")
    if b"\0" in text:
        line = text.count(b"\n", 0, text.index(b"\0")) + 1
        raise InputError(f"{path} line {line} contains a NUL byte; expected text. Remove it.")
    return re.sub(rb'\n[ \t,;|"]+(?=\n|\Z)', b"\n", text)


def read_names(path: Path) -> list[str]:
    """Reads one name per line, skipping blank lines."""
    with translate_read_errors(path, "a list of names"):
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    if not any(lines):
        raise InputError(f"{path} is empty. Unpack the release again.")
    return [line for line in lines if line]


def read_first_lines(text: bytes) -> list[str]:
    lines = itertools.islice(io.BytesIO(text), MAX_TITLE_LINES)
    return [line.decode(errors="replace").rstrip("\n") for line in lines]


def split_line(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def find_header(
    lines: list[str], required_names: Collection[str], normalize_name: Callable[[str], str]
) -> Layout | None:
    """Finds the header line. A title may match too, so one as wide as the next row is preferred."""
    fallback = None
    for index, line in enumerate(lines):
        for separator in SEPARATORS:
            names = split_line(line.lstrip("#/ "), separator)
            if set(required_names) <= set(map(normalize_name, names)):
                layout = Layout(index + 1, separator, names)
                row = next(filter(None, lines[index + 1 :]), "")
                if len(split_line(row, separator)) == len(names):
                    return layout
                fallback = fallback or layout
    return fallback


class TextTable:
    """A parsed table. The columns of `frame` have the layout's names, or else their indices.

    Args:
        text_columns: The indices of the columns that are not converted to numbers.
        decimal_mark: The decimal mark, or None to detect it.
        allow_empty: Whether to accept a header with no rows.
    """

    def __init__(
        self,
        path: Path,
        text: bytes,
        layout: Layout,
        text_columns: Collection[int] = (),
        decimal_mark: str | None = None,
        allow_empty: bool = False,
    ) -> None:
        self.path, self.layout, self._text = path, layout, text
        if allow_empty and not any(line.strip() for line in self._open_data_lines()):
            self.frame = pd.DataFrame(columns=layout.names, dtype=float)
            return
        self.decimal_mark = decimal_mark or self._detect_decimal_mark(text_columns)
        frame = self.parse_rows(dtype=dict.fromkeys(text_columns, str), decimal=self.decimal_mark)
        if frame.iloc[:, -1].isna().any():
            self._check_row_lengths()  # Pandas pads a short row silently.
        self.frame = self._assign_column_names(frame) if layout.names else frame

    def _open_data_lines(self) -> io.BytesIO:
        lines = io.BytesIO(self._text)
        for _ in range(self.layout.first_line):
            lines.readline()
        return lines

    def parse_rows(self, **options: Any) -> pd.DataFrame:
        """Parses the data rows, passing `options` to `pandas.read_csv`."""
        try:
            return pd.read_csv(
                self._open_data_lines(),
                sep=r"\s+" if self.layout.separator == " " else self.layout.separator,
                header=None,
                skipinitialspace=b" " in self._text,  # It slows parsing down.
                keep_default_na=False,  # "NA" and "None" can be names.
                **{"na_values": ["", "nan", "NaN", "NAN", "-nan"], **options},
            )
        except pd.errors.EmptyDataError:
            raise InputError(f"{self.path} has a header but no rows.") from None
        except UnicodeDecodeError:
            raise InputError(f"{self.path} {_NOT_UTF8}") from None
        except pd.errors.ParserError:
            self._check_row_lengths()
            raise

    def _detect_decimal_mark(self, text_columns: Collection[int]) -> str:
        if self.layout.separator == ",":
            return "."
        sample = self.parse_rows(dtype=str, nrows=1000).drop(columns=text_columns, errors="ignore")
        cells = [cell.strip() for cell in sample.stack().dropna()]
        decimals = [cell for cell in cells if re.fullmatch(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?", cell)]
        mark = "," if decimals and all("," in cell for cell in decimals) else "."
        is_ambiguous = all(re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in decimals)
        if decimals and is_ambiguous and (mark == "," or self.layout.separator == ";"):
            raise InputError(
                f"{self.path} has {decimals[0]!r}, which may be a decimal or have a thousands "
                "separator. Save it with commas between columns and no thousands separators."
            )
        return mark

    def _assign_column_names(self, frame: pd.DataFrame) -> pd.DataFrame:
        names, width = self.layout.names, frame.shape[1]
        if any(names[width:]) or frame.iloc[:, len(names) :].notna().any(axis=None):
            raise InputError(
                f"{self.locate_row(0)}: the table has {len(names)} names in its header but {width} "
                "values in this row. Give each column one name."
            )
        if any("\ufffd" in name for name in names):
            raise InputError(f"{self.path} {_NOT_UTF8}")
        indices = [i for i, name in enumerate(names[:width]) if name or frame[i].notna().any()]
        frame = frame[indices].set_axis([names[i] or f"unnamed_{i + 1}" for i in indices], axis=1)
        if frame.columns.has_duplicates:
            duplicate = frame.columns[frame.columns.duplicated()][0]
            raise InputError(f"{self.path} has `{duplicate}` twice in its header. Rename one.")
        return frame

    def _iterate_row_lengths(self) -> Iterator[tuple[int, int]]:
        """Yields each row's line number and length. It is slow, so it serves only for errors."""
        lines = (line.decode(errors="replace") for line in self._open_data_lines())
        if self.layout.separator == " ":
            lines = (" ".join(line.split()) for line in lines)
        reader = csv.reader(lines, delimiter=self.layout.separator, skipinitialspace=True)
        return ((self.layout.first_line + reader.line_num, len(row)) for row in reader if row)

    def _check_row_lengths(self) -> None:
        _, width = next(self._iterate_row_lengths())
        for line_number, length in self._iterate_row_lengths():
            if length != width:
                raise InputError(
                    f"{self.path} line {line_number} has a length of {length}, but the previous "
                    f"rows have {width} values. Fix or remove the line."
                )

    def locate_row(self, row: int) -> str:
        """Returns the path and line number of a row of `frame`, for an error message."""
        line_number, _ = next(itertools.islice(self._iterate_row_lengths(), row, None))
        return f"{self.path} line {line_number}"

    def check_numeric(self, column: str | int) -> None:
        cells = self.frame[column]
        if not pd.api.types.is_numeric_dtype(cells):
            swap = str.maketrans(",.", ".,") if self.decimal_mark == "," else {}
            numbers = pd.to_numeric(cells.astype(str).str.translate(swap), errors="coerce")
            row = int((numbers.isna() & cells.notna()).argmax())
            raise InputError(
                f"{self.locate_row(row)} has {cells.iloc[row]!r} where a number is expected. Write "
                "plain numbers, with no units or thousands separators."
            )
