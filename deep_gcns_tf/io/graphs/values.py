"""Normalizes the ids and labels of graph data, and recognizes missing labels."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from deep_gcns_tf.io.graphs.graph import UNLABELED

# What pandas, R, databases and spreadsheets write for no value. Case matters: Na is sodium.
_MISSING_MARKERS = {"NA", "<NA>", "NaN", "nan", "NAN", "\\N", "?"}
_CASELESS_MISSING_MARKERS = {"n/a", "#n/a", "null", "unlabeled", "unlabelled"}
_MISSING_AMONG_NUMBERS = {"na", "none", "unknown", "missing", "-", "."}  # Valid among words.
_NEGATIVE_SENTINELS = {"-1", "-100", "-999", "-9999"}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_BINARY_LABELS = {
    **dict.fromkeys(["0", "no", "n", "false", "f"], "0"),
    **dict.fromkeys(["1", "yes", "y", "true", "t"], "1"),
    "": UNLABELED,
}


def normalize_names(values: Any) -> np.ndarray:
    """Converts values to stripped NFC strings, with an empty string for a missing value."""
    codes, uniques = pd.factorize(values)
    texts = [unicodedata.normalize("NFC", str(value).strip()) for value in uniques]
    return np.array([*texts, UNLABELED], object)[codes]


def _strip_zero_fraction(text: str) -> str:
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", text):
        text = str(float(text))
    return text.removesuffix(".0") if re.fullmatch(r"-?\d+\.0", text) else text


def normalize_labels(values: Any) -> np.ndarray:
    """Maps 3, 3.0 and 3e+00 to one string, since pandas and NumPy often save integers as floats."""
    codes, uniques = pd.factorize(normalize_names(values))
    return np.array([_strip_zero_fraction(text) for text in uniques], object)[codes]


def normalize_ids(values: Any) -> np.ndarray:
    """Normalizes as `normalize_labels` does, and also maps 3.000 to 3."""
    codes, uniques = pd.factorize(normalize_labels(values))
    return np.array([re.sub(r"^(-?\d+)\.0*$", r"\1", text) for text in uniques], object)[codes]


def normalize_classes(values: Any, class_names: Collection[str] | None) -> np.ndarray:
    """Normalizes as `normalize_ids` does, except for the spellings in `class_names`."""
    codes, uniques = pd.factorize(normalize_labels(values))
    is_listed = pd.Index(uniques).isin(class_names or ())
    return np.where(is_listed, uniques, normalize_ids(uniques))[codes]


def list_fractions(labels: Collection[str]) -> list[str]:
    """Returns the labels that are numbers but not integers."""
    return [label for label in labels if _NUMBER.fullmatch(label) and float(label) % 1]


def find_missing_markers(
    labels: Collection[str], class_names: Collection[str] | None = None
) -> set[str]:
    """Returns those of the unique `labels` that mean "no label" and are not in `class_names`."""
    markers = {
        label
        for label in labels
        if label in _MISSING_MARKERS or label.lower() in _CASELESS_MISSING_MARKERS
    }
    classes = set(labels) - markers - {UNLABELED}
    ambiguous = {label for label in classes if label.lower() in _MISSING_AMONG_NUMBERS}
    others = classes - ambiguous
    if others and all(map(_NUMBER.fullmatch, others)):
        markers |= ambiguous
    elif "None" in classes and not any(label.istitle() for label in others):
        markers.add("None")  # Python's, and not the first of None, Mild and Severe.

    negatives = {label for label in others if label[0] == "-" and _NUMBER.fullmatch(label)}
    is_signed_binary = others == {"-1", "1"}
    if not is_signed_binary and (class_names or negatives <= _NEGATIVE_SENTINELS):
        markers |= negatives & _NEGATIVE_SENTINELS
    return markers - set(class_names or ())


def parse_binary_labels(values: Any) -> np.ndarray:
    """Maps each value to "0", "1" or UNLABELED, or to None if it is not binary."""
    codes, uniques = pd.factorize(normalize_ids(values))
    markers = find_missing_markers(uniques)
    labels = [
        UNLABELED if text in markers else _BINARY_LABELS.get(text.lower()) for text in uniques
    ]
    return np.array(labels, object)[codes]
