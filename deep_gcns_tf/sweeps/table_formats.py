"""Formats a table as CSV, Markdown or LaTeX, and escapes the user's text for each."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from deep_gcns_tf.utils.files import escape_csv_formula

Table = list[dict[str, Any]]

_TITLES = {
    "miou": "mIoU",
    "overall_accuracy": "overall accuracy",
    "roc_auc": "ROC-AUC",
    "average_precision": "average precision",
}
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # After a line break, LaTeX would parse these as its options.
    "[": "{[}",
    "*": "{*}",
}
MAX_UNSCALED_WIDTH = 70  # In characters. A wider LaTeX table is scaled to the page.


def get_title(column: str) -> str:
    return _TITLES.get(column, column)


def format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2f}"
    return "" if value is None else str(value)


def _list_nonempty_columns(table: Table) -> list[str]:
    columns = dict.fromkeys(column for row in table for column in row)
    return [column for column in columns if any(row.get(column) is not None for row in table)]


def _format_csv_cell(value: Any) -> str:
    return escape_csv_formula(value) if isinstance(value, str) else format_cell(value)


def format_csv(table: Table) -> str:
    frame = pd.DataFrame({name: _format_csv_cell(row[name]) for name in row} for row in table)
    return frame.rename(columns=escape_csv_formula).to_csv(index=False, lineterminator="\n")


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*|<\[\]]|(?<!\w)_)", r"\\\1", " ".join(text.split()))


def format_markdown(table: Table) -> str:
    columns = _list_nonempty_columns(table)
    rows = [columns, ["---"] * len(columns)]
    rows += [[format_cell(row.get(column)) for column in columns] for row in table]
    return "".join(f"| {' | '.join(map(escape_markdown, row))} |\n" for row in rows)


def _format_latex_cell(value: Any) -> str:
    text = " ".join(format_cell(value).split())
    text = text.translate(str.maketrans(_LATEX_ESCAPES)).replace("--", "-{}-")
    return text.replace("-", "$-$") if isinstance(value, float) else text


def _format_latex_row(values: Sequence[Any]) -> str:
    return " & ".join(map(_format_latex_cell, values)) + r" \\"


def format_latex(table: Table, caption: str) -> str:
    columns = _list_nonempty_columns(table)
    if not columns:
        return "% No run has finished.\n"
    alignment = "".join("l" if column in ("config", "scores") else "r" for column in columns)
    rows = [[row.get(column) for column in columns] for row in table]
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", _format_latex_row(columns)]
    lines += [r"\midrule", *map(_format_latex_row, rows), r"\bottomrule", r"\end{tabular}"]
    widths = [max(map(len, map(format_cell, cells))) for cells in zip(columns, *rows, strict=True)]
    if sum(width + 2 for width in widths) > MAX_UNSCALED_WIDTH:
        lines = [r"\resizebox{\linewidth}{!}{%", *lines, "}"]
    header = [r"% Needs \usepackage{booktabs,graphicx}", r"\begin{table}", r"\centering"]
    header.append(rf"\caption{{{_format_latex_cell(caption)}}}")
    return "\n".join([*header, *lines, r"\end{table}"]) + "\n"
