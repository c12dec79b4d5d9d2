"""Selects the feature columns of a table with names: a CSV file or a DataFrame."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from deep_gcns_tf.errors import InputError, format_suggestion
from deep_gcns_tf.utils.formatting import format_names
from deep_gcns_tf.utils.logging import log

# The headers that pandas, R and Spark give to a row index.
_INDEX_NAME = (
    r"|unnamed[:_] ?[\d.]+|\.\.\.\d+|_c0|level_\d+|__index_level_\d+__|id"
    r"|((row|node|edge)[_ .]?)?(index|idx)|row[_ .]?(id|num|number)"
)
_IDENTIFIER_NAME = r"(.+[_ .]|node|edge|graph)id"


def normalize_column_name(name: object) -> str:
    return str(name).strip().lower()


def is_index_column(name: str, cells: pd.Series) -> bool:
    """Returns whether a column only numbers the rows, whose order often follows the labels."""
    is_identifier = re.fullmatch(_IDENTIFIER_NAME, name) and len(cells) > 1 and cells.is_unique
    return bool(re.fullmatch(_INDEX_NAME, name) or is_identifier)


def select_feature_names(
    source: object, frame: pd.DataFrame, candidates: Sequence[str], requested: Sequence[str] | None
) -> list[str]:
    """Returns `requested`, which must be among `candidates`, or else all but the index columns."""
    if requested is None:
        names = [name for name in candidates if not is_index_column(name, frame[name])]
        reason = "it is an index column"
    else:
        names = list(map(normalize_column_name, requested))
        reason = "the model does not take it"
        if missing := [name for name in names if name not in candidates]:
            raise InputError(
                f"{source} has no feature column `{missing[0]}`, but the model needs "
                f"{format_names(names)}.{format_suggestion(missing[0], candidates)}"
            )
    selected = set(names)
    if skipped := [f"`{name}`" for name in candidates if name not in selected]:
        log.info(f"{source}: not a feature, as {reason}: {format_names(skipped)}.")
    return names


def to_lossless_floats(table: np.ndarray) -> np.ndarray:
    """Returns float32 if that changes no value, and else float64, as a timestamp needs."""
    narrow = table.astype(np.float32, copy=False)
    return narrow if np.array_equal(narrow, table) else table.astype(np.float64, copy=False)
