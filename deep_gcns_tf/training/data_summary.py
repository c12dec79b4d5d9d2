"""Describes the features and labels that a run is about to train on."""

import textwrap
from collections.abc import Sequence

import numpy as np

from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.datasets.source import DataSource
from deep_gcns_tf.utils.formatting import format_columns

LINE_WIDTH = 100
UNLABELED = "(unlabeled)"


def format_features(source: DataSource, schema: Schema) -> str:
    """Lists the model's input features, and those of the edges if there are any."""
    names = source.input_names(schema)
    has_names = names != DataSource.input_names(source, Schema([], schema.num_channels))
    lines = [_format_names("Features", len(names), names if has_names else None, schema.categories)]
    if count := schema.num_edge_channels:
        edge_names, categories = schema.edge_feature_names, schema.edge_categories
        lines.append(_format_names("Edge features", count, edge_names, categories))
    return "\n".join(lines)


def _format_names(
    title: str, count: int, names: Sequence[str] | None, categories: Sequence[Sequence[int]] | None
) -> str:
    category_counts = [len(values) for values in categories or [[]] * count]
    if not names:
        return f"{title}: {count:,} unnamed, {np.count_nonzero(category_counts):,} categorical"
    entries = [
        f"{name} ({category_count} categories)" if category_count else name
        for name, category_count in zip(names, category_counts, strict=True)
    ]
    text = f"{title}: {', '.join(entries)}"
    return textwrap.fill(text, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def format_label_counts(counts: dict[str, np.ndarray], schema: Schema) -> str:
    """Returns a table of `Split.count_labels`, with a column for each split in `counts`."""
    class_names = [*schema.class_names, UNLABELED]
    has_several_labels = next(iter(counts.values())).ndim > 1
    title = f"Label ({' / '.join(class_names)})" if has_several_labels else "Class"
    row_names = (schema.label_names or ["label"]) if has_several_labels else class_names
    rows = [
        [name, *(" / ".join(f"{n:,}" for n in np.ravel(cell)) for cell in cells)]
        for name, *cells in zip(row_names, *counts.values(), strict=True)
    ]
    return format_columns([[title, *counts], *rows])
