"""Encodes node or edge features for the model, as scaled numbers or as categories."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse

from deep_gcns_tf.datasets.graphs.feature_ranges import (
    MIN_TRAINING_COUNT,
    FeatureRange,
    iterate_nonzero_columns,
)
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.errors import InputError, OutOfDistributionError, format_suggestion
from deep_gcns_tf.io.graphs.graph import ColumnMetadata
from deep_gcns_tf.transforms import scaling
from deep_gcns_tf.transforms.scaling import Scales, Table

MAX_CATEGORIES = 1_000  # In one categorical column.
MAX_INFERRED_CATEGORIES = 128  # Covers the chemical elements. A column with more is numeric.
MAX_EXACT_INTEGER = 2**24  # Above it, float32 cannot represent every integer.

Values = Sequence[Sequence[int]]  # Each column's categories; empty for a numeric column.
Categories = Literal["integers"] | Sequence[str] | Values | None


class Encoding(NamedTuple):
    """The scale, or the categories, of each feature column."""

    scales: Scales | None = None
    categories: Values | None = None
    ranges: Sequence[Sequence[float]] | None = None  # Each column's `FeatureRange`, or empty.

    @classmethod
    def fit(
        cls,
        tables: Sequence[Table],
        training_indices: Iterable[int],
        columns: ColumnMetadata,
        scales: Literal["robust"] | Scales | None,
        categories: Categories,
    ) -> Self:
        """Fits scales to the training tables, and categories, like classes, to all `tables`."""
        training = [tables[index] for index in training_indices]
        values = _find_categories(tables, columns, categories)
        if isinstance(scales, str):
            scales = list(scaling.fit_scales(training))
            for index in _list_categorical_columns(values):
                scales[index] = scaling.IDENTITY_SCALE
        for setting in filter(None, [scales, values]):
            if len(setting) != training[0].shape[1]:
                raise InputError(
                    f"Scales or categories are set for {len(setting)} features, but the data has "
                    f"{training[0].shape[1]}."
                )
        return cls(scales, values)

    @classmethod
    def from_schema(cls, schema: Schema) -> tuple[Self, Self]:
        """Returns the encodings of the nodes and of the edges."""

        def to_pairs(stored: Sequence[Sequence[float]] | None) -> Scales | None:
            return [(center, scale) for center, scale in stored] if stored else None

        return (
            cls(to_pairs(schema.feature_scales), schema.categories, schema.feature_ranges),
            cls(
                to_pairs(schema.edge_feature_scales),
                schema.edge_categories,
                schema.edge_feature_ranges,
            ),
        )

    def encode_table(self, table: Table) -> Table:
        categorical = _list_categorical_columns(self.categories)
        if self.scales is None or len(categorical) == table.shape[1]:
            return table
        scaled = scaling.apply_scales(table, self.scales)
        if categorical:
            scaled[:, categorical] = table[:, categorical]  # Scaling clips.
        return scaled

    def fit_ranges(self, tables: Sequence[Table]) -> Self:
        """Returns a copy with the range of each numeric feature that has enough values."""
        categorical = set(_list_categorical_columns(self.categories))
        if len(categorical) == tables[0].shape[1]:
            return self
        ranges: list[list[float]] = []
        for index, values in enumerate(iterate_nonzero_columns(tables)):
            _, scale = self.scales[index] if self.scales else scaling.IDENTITY_SCALE
            is_skipped = index in categorical or len(values) < MIN_TRAINING_COUNT
            ranges.append([] if is_skipped else list(FeatureRange.fit(values, scale)))
        return self._replace(ranges=ranges)

    def check_units(
        self, tables: Sequence[Table], columns: ColumnMetadata, source: str, are_independent: bool
    ) -> None:
        """Rejects a numeric feature whose values do not fit its training range.

        Args:
            tables: The unencoded features.
            columns: Their names.
            source: The plural subject of the message, such as "The nodes of a.npz".
            are_independent: Whether the rows are a sample of the data, not of a few graphs.
        """
        if not (self.ranges and tables):
            return
        for index, values in enumerate(iterate_nonzero_columns(tables)):
            bounds = FeatureRange(*self.ranges[index]) if self.ranges[index] else None
            if bounds and not bounds.accepts_values(values, are_independent):
                low, high = np.percentile(values, [5, 95])
                raise OutOfDistributionError(
                    f"{source} have values of {low:.6g} to {high:.6g} in "
                    f"{_format_column(columns, index)}, unlike the training data's "
                    f"{bounds.low:.6g} to {bounds.high:.6g}. Convert it to the training data's "
                    "units, or pass --as_is."
                )

    def find_unknown_categories(
        self, tables: Sequence[Table], columns: ColumnMetadata
    ) -> dict[int, str]:
        """Returns a description of a value outside the categories, by index in `tables`."""
        if not (self.categories and tables):
            return {}
        table, descriptions = np.concatenate(tables), {}
        table_indices = np.repeat(np.arange(len(tables)), [len(rows) for rows in tables])
        for index in _list_categorical_columns(self.categories):
            rows = np.flatnonzero(~np.isin(table[:, index], self.categories[index]))
            for row in rows[np.unique(table_indices[rows], return_index=True)[1]]:
                description = f"{table[row, index]:g} in {_format_column(columns, index)}"
                descriptions[int(table_indices[row])] = description
        return descriptions


def _format_column(columns: ColumnMetadata, index: int) -> str:
    return f"`{columns.names[index]}`" if columns.names else f"column {index}"


def _list_categorical_columns(values: Values | None) -> list[int]:
    return [index for index, categories in enumerate(values or []) if categories]


def _find_categories(
    tables: Sequence[Table], columns: ColumnMetadata, setting: Categories
) -> Values | None:
    if setting and not isinstance(setting[0], str):
        return setting  # type: ignore[return-value]
    indices: Sequence[int]
    if is_inferred := setting == "integers":
        indices = [] if scipy.sparse.issparse(tables[0]) else range(tables[0].shape[1])
    elif setting is None:
        indices = columns.categorical_indices
    else:
        indices = [_find_column(str(name), columns) for name in setting]
    if not indices:
        return None

    table = np.concatenate(tables)
    values: list[list[int]] = [[] for _ in range(table.shape[1])]
    limit = MAX_INFERRED_CATEGORIES if is_inferred else MAX_CATEGORIES
    for index in indices:
        unique = np.sort(pd.unique(table[:, index])).astype(np.float64)
        if len(unique) <= limit and np.all((unique % 1 == 0) & (abs(unique) < MAX_EXACT_INTEGER)):
            values[index] = unique.astype(int).tolist()
        elif not is_inferred:
            raise InputError(
                f"A categorical feature must have at most {MAX_CATEGORIES:,} distinct integers "
                f"below 2**24, but {_format_column(columns, index)} does not. Edit CATEGORIES."
            )
    return values if any(values) else None


def _find_column(name: str, columns: ColumnMetadata) -> int:
    names = list(columns.names or [])
    if name.lower() not in names:
        available = f"are {', '.join(names)}" if names else "have no names"
        raise InputError(
            f"`{name}` is listed as a categorical feature, but the features {available}. List one "
            f"of them, or use 'integers'.{format_suggestion(name, names)}"
        )
    return names.index(name.lower())
