"""Describes a dataset's features and classes to a model."""

import dataclasses
from collections.abc import Iterable, Sequence

from deep_gcns_tf.errors import InputError

MAX_CLASSES = 1_000  # The confusion matrix grows quadratically with the class count.

Columns = tuple[int, Sequence[str] | None]  # A feature count, and the names if there are any.


@dataclasses.dataclass(frozen=True)
class Schema:
    """The properties of a dataset that a model depends on. A run stores them.

    >>> dg.Schema(["ground", "other"], num_channels=3, num_points=512).num_channels
    3
    """

    class_names: Sequence[str]
    num_channels: int
    num_points: int | None = None  # In a block.
    height: float | None = None  # A typical cloud's, to detect input in different units.
    feature_names: Sequence[str] | None = None
    feature_scales: Sequence[Sequence[float]] | None = None  # Each feature's center and scale.
    labels_whole_examples: bool = False  # Rather than their points or nodes.
    label_names: Sequence[str] | None = None  # For multi-label data. Each label is binary.
    categories: Sequence[Sequence[int]] | None = None  # Each feature's values; empty if numeric.
    feature_ranges: Sequence[Sequence[float]] | None = None  # To detect input in different units.
    # The same for the edges of an input graph.
    num_edge_channels: int = 0
    edge_feature_names: Sequence[str] | None = None
    edge_feature_scales: Sequence[Sequence[float]] | None = None
    edge_categories: Sequence[Sequence[int]] | None = None
    edge_feature_ranges: Sequence[Sequence[float]] | None = None
    has_computed_features: bool | None = None  # Whether a graph's are its degrees or geometry.
    up_axis: str | None = None  # The training files', if their layout determined it.
    metric: str | None = None  # A benchmark's official metric, such as "average_precision".
    label_column: str | None = None  # The table column of a graph dataset's single label.

    def check_features(self, count: int, names: Sequence[str] | None, source: str) -> None:
        """Rejects data whose features differ from those that the model was trained on."""
        _check_columns("features", (count, names), (self.num_channels, self.feature_names), source)

    def check_edge_features(self, count: int, names: Sequence[str] | None, source: str) -> None:
        expected = self.num_edge_channels, self.edge_feature_names
        _check_columns("edge features", (count, names), expected, source)


def _check_columns(kind: str, actual: Columns, expected: Columns, source: str) -> None:
    (count, names), (expected_count, expected_names) = actual, expected
    if count != expected_count or (names and expected_names and [*names] != [*expected_names]):
        received = f"the {kind} {names}" if names else f"{count or 'no'} {kind}"
        required = expected_names or expected_count
        raise InputError(f"{source} has {received}, but the model needs {required}.")


def resolve_class_names(
    labels: Iterable[str], class_names: Sequence[str] | None, source: str
) -> list[str]:
    """Returns `class_names`, which must cover `labels`, or else the sorted unique labels."""
    unique = set(labels)
    # The key sorts words before numbers, and 9 before 10.
    names = list(class_names or sorted(unique, key=lambda name: (len(name) * name.isdigit(), name)))
    if not names:
        raise InputError(f"{source} has no labels. Add labels, or check which column has them.")
    if len(names) < 2:
        raise InputError(f"{source} needs at least 2 classes, but has {len(names)}.")
    if len(names) > MAX_CLASSES and not class_names:
        raise InputError(
            f"{source} has {len(names):,} classes, over the limit of {MAX_CLASSES:,}. Merge "
            "the rare ones, or check that the labels are classes and not ids or measurements."
        )
    if unknown := sorted(unique - set(names)):
        raise InputError(
            f"{source} has the label {unknown[0]!r}, but the classes are {names}. Correct or "
            "remove the examples with that label, or add it to the class names of a new run."
        )
    return names
