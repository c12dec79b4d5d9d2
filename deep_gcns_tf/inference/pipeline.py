"""The prediction pipeline: `label_files` calls `Adapter.label_file`, which runs every step."""

import abc
import dataclasses
import functools
import numbers
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.inference.jobs import Request, plan_jobs
from deep_gcns_tf.inference.labeller import Labeller, Prediction
from deep_gcns_tf.inference.ood.detector import Detector
from deep_gcns_tf.transforms.coordinates import Axis
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.formatting import format_names
from deep_gcns_tf.utils.logging import log
from deep_gcns_tf.visualization import plots

Columns = dict[str, np.ndarray]
Panel = tuple[np.ndarray, dict[str, np.ndarray]]  # Positions, and their class ids by title.


class Result(NamedTuple):
    """The model's output, with a row for each point, node or whole example."""

    class_ids: np.ndarray  # IGNORED for a row without a prediction.
    confidence: np.ndarray  # The probability of that class, or 0.
    probabilities: np.ndarray  # (rows, classes). May be empty unless `keep_probabilities` is set.
    errors: Sequence[str] = ()  # A message for each example that failed and has no row.

    @classmethod
    def from_probabilities(cls, probabilities: np.ndarray) -> "Result":
        return cls(probabilities.argmax(axis=-1), probabilities.max(axis=-1), probabilities)

    def truncate_rows(self, row_count: int) -> "Result":
        rows = slice(row_count)
        return Result(self.class_ids[rows], self.confidence[rows], self.probabilities[rows])


@dataclasses.dataclass
class Adapter(Labeller, abc.ABC):
    """A labeller that runs the pipeline on one kind of data.

    Args:
        probabilities: Whether an output file gets a probability column for each class.
    """

    probabilities: bool = False

    def label_file(self, source: Path, target: Path, picture: Path | None) -> None:
        """Reads, checks, predicts and writes, with the steps that a subclass implements."""
        data = self.read_file(source, target, picture)
        inputs, result = self.predict_file(source, data)
        if picture:
            image = plots.render_png(self.draw_figure(data, inputs, result, source.name))
        del inputs  # Writing a large cloud needs its memory.
        self.write_file(target, data, result)
        if picture:
            files.write_bytes(picture, image)
        for message in result.errors:
            log.warning(message)
        if result.errors:
            raise InputError(f"{target} omits the {len(result.errors)} that failed. See above.")

    def predict_file(self, source: Path, data: Any) -> tuple[Any, Result]:
        """Returns the checked inputs and the result for `data`, which was read from `source`."""
        inputs = self.prepare_checked_inputs(data)
        return inputs, self.predict_classes(inputs, keep_probabilities=self.probabilities)

    def draw_figure(self, data: Any, inputs: Any, result: Result, title: str) -> Figure:
        """Draws the figure of `--png`."""
        panels = self.list_panels(inputs, result, title)
        return plots.draw_clouds(panels, self.run.schema.class_names)

    def label_arrays(self, *arrays: Any, **named: Any) -> Prediction:
        inputs = self.prepare_checked_inputs(self.read_arrays(arrays, named))
        result = self.predict_classes(inputs, keep_probabilities=True)
        for message in result.errors:
            log.warning(message)
        row_names = self.get_row_names(inputs)
        names = None if row_names is None else np.asarray(row_names)
        return Prediction(self.label_values[result.class_ids], result.probabilities, names)

    def get_row_names(self, inputs: Any) -> Sequence[Any] | np.ndarray | None:
        """Returns the name of each row of the result, or None if the rows have none."""
        return None

    @abc.abstractmethod
    def read_file(self, source: Path, target: Path, figure_path: Path | None) -> Any:
        """Reads `source`. Raises before any prediction if the outputs cannot represent it."""

    @abc.abstractmethod
    def read_arrays(self, arrays: Sequence[Any], named: dict[str, Any]) -> Any:
        """Reads the arguments of `Run.predict`, which are named as in an `.npz` file."""

    @abc.abstractmethod
    def prepare_checked_inputs(self, data: Any) -> Any:
        """Preprocesses `data` and, unless `as_is` is set, rejects it if out of distribution."""

    @abc.abstractmethod
    def predict_classes(self, inputs: Any, keep_probabilities: bool) -> Result:
        """Runs the model on the result of `prepare_checked_inputs`."""

    @abc.abstractmethod
    def list_panels(self, inputs: Any, result: Result, title: str) -> Sequence[Panel]:
        """Returns the point sets that `--png` draws."""

    @abc.abstractmethod
    def write_file(self, target: Path, data: Any, result: Result) -> None:
        """Writes `data` with the columns of `make_columns`."""

    @property
    def label_values(self) -> np.ndarray:
        """Each class's label, followed by that of IGNORED (-1) if a row can lack a prediction."""
        return np.array(self.run.schema.class_names)

    @property
    def probability_columns(self) -> list[str]:
        return [f"probability_{name}" for name in self.run.schema.class_names]

    def make_columns(self, result: Result, label_values: np.ndarray) -> Columns:
        """Returns the `prediction`, `confidence` and, if requested, probability columns."""
        columns = {"prediction": label_values[result.class_ids], "confidence": result.confidence}
        if self.probabilities and len(result.probabilities):
            columns |= zip(self.probability_columns, result.probabilities.T, strict=True)
        return columns


@dataclasses.dataclass
class PointAdapter(Adapter):
    """The options and the out-of-distribution detector that clouds and shapes have in common.

    Args:
        scale: The factor from a cloud's coordinates to the model's units. None uses the units that
            each file states. It has no effect on shapes, which are normalized.
        up: The axis that points up. None is that of the training data.
        columns: The column names, for files without a header.
        votes: The number of samplings to average. None is the config's value for shapes, else 1.
    """

    source_overrides: ClassVar[Sequence[str]]  # The options that replace a setting of the source.

    scale: float | None = None
    up: Axis | None = None
    columns: Sequence[str] | None = None
    votes: int | None = None

    def __post_init__(self) -> None:
        if self.votes is not None:
            if not isinstance(self.votes, numbers.Integral) or self.votes < 1:
                raise InputError(f"votes must be an integer of at least 1, but is {self.votes!r}.")
            self.votes = int(self.votes)
        options = {name: getattr(self, name) for name in self.source_overrides}
        overrides = {name: value for name, value in options.items() if value is not None}
        self.trained_source = self.source
        self.source = dataclasses.replace(self.source, **overrides)

    @abc.abstractmethod
    def create_detector(self) -> Detector:
        """Returns a detector that is not fitted yet."""

    @functools.cached_property
    def detector(self) -> Any:
        detector = self.create_detector()
        detector.load_or_fit_statistics(self.trained_source)
        return detector

    def remember_training(self, train: Split) -> None:
        self.create_detector().fit_and_save_statistics(train)

    def describe(self) -> list[str]:
        return [f"Up axis: {self.source.up} (--up sets another)"]

    @staticmethod
    def merge_arrays(arrays: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        """Returns a copy of `named` with the positional argument, if any, as `positions`."""
        if len(arrays) > 1:
            raise InputError(
                f"predict takes one positional array, the positions, but received {len(arrays)}. "
                "Pass the others by name, as in rgb=... or faces=..."
            )
        return {"positions": arrays[0]} | named if arrays else dict(named)


def escape_texts(texts: Iterable[object]) -> np.ndarray:
    """Returns CSV cells that a spreadsheet does not evaluate as formulas."""
    return np.array([files.escape_csv_formula(str(text)) for text in texts], object)


def write_table(target: Path, heading: str, row_names: Iterable[object], columns: Columns) -> None:
    """Writes a CSV file whose first column, `heading`, identifies each row."""
    table = pd.DataFrame({heading: escape_texts(row_names)} | columns)
    with files.write_atomically(target) as temporary_path:
        table.to_csv(temporary_path, index=False)


def format_error(name: object, error: Exception) -> str:
    """Returns a message that names the input, as an `InputError` already does."""
    return str(error) if isinstance(error, InputError) else f"{name}: {error!r}"


def label_files(labeller: Labeller, request: Request) -> list[Path]:
    """Calls `label_file` on each input, continuing after a failure. Returns the output paths."""
    if not request.input.exists():
        raise InputError(f"{request.input} does not exist. Check --input.")
    jobs = plan_jobs(request, *labeller.list_inputs(request.input))
    for line in labeller.describe():
        log.info(line)
    labeller.index_inputs([job.source for job in jobs])
    failed_names, skipped_names = [], []
    for job in jobs:
        try:
            dependencies = request.input.is_dir() and labeller.digest_dependencies(job.source)
            if not job.run_if_outdated(labeller.label_file, dependencies or None):
                skipped_names.append(job.source.name)
        except Exception as error:  # No fault in one file may block the others.
            if len(jobs) == 1:
                raise
            log.warning(format_error(job.source, error))
            failed_names.append(job.source.name)
    if skipped_names:
        counts, names = f"{len(skipped_names):,} of {len(jobs):,}", format_names(skipped_names)
        log.info(f"Skipped {counts} files, whose outputs are up to date: {names}.")
    if failed_names:
        names = ", ".join(failed_names)
        raise InputError(f"{len(failed_names)} of {len(jobs)} files failed: {names}. See above.")
    return [job.target for job in jobs]
