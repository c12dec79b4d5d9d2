"""Prints Markdown tables. It imports no TensorFlow, which a GPU host may lack."""

from typing import Any

import numpy as np


def _format_cell(cell: Any) -> str:
    if isinstance(cell, np.ndarray):
        return f"{cell.mean():.3g} ± {cell.std(ddof=1):.2g}"
    return f"{cell:.3g}" if isinstance(cell, float) else str(cell)


def print_row(*cells: Any) -> None:
    print(f"| {' | '.join(map(_format_cell, cells))} |", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))
