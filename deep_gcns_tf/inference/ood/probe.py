"""The interface that compares model inputs with the training data."""

import abc
from typing import Any, NamedTuple

import numpy as np

from deep_gcns_tf.datasets.clouds.settings import CloudSettings
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.inference.labeller import TrainedModel
from deep_gcns_tf.inference.prepared_cloud import Predict, PreparedCloud

Statistics = dict[str, Any]  # Arrays and scalars, by their key in `training_data.json`.


class Difference(NamedTuple):
    """How a sample differs from the training data."""

    distance: float  # In standard deviations of the training data.
    description: str  # The largest difference, in the user's terms.
    is_scale_like: bool  # False if density alone, or height alone, could explain it.


def select_colored_examples(examples: np.ndarray, colors: np.ndarray | None) -> np.ndarray:
    """Omits the examples that color dropout made black, so that a dark scan stays atypical."""
    if colors is None or not colors.any():
        return examples
    return examples[colors.reshape(len(examples), -1).any(axis=1)]


class Probe(abc.ABC):
    """Computes and compares the statistics of a run's blocks or crops."""

    def __init__(self, run: TrainedModel, settings: CloudSettings) -> None:
        self.run, self.settings = run, settings
        self.predict: Predict = run.predict  # A probe that runs the model shares its function.

    @abc.abstractmethod
    def fit_reference(self, train: Split) -> Statistics:
        """Returns the statistics of augmented training examples."""

    @abc.abstractmethod
    def compare_examples(self, examples: Any, reference: Statistics) -> Difference:
        """Compares a batch of model inputs with the result of `fit_reference`."""

    def compare_cloud(self, prepared: PreparedCloud, reference: Statistics) -> Difference:
        return self.compare_examples(prepared.sample, reference)

    @abc.abstractmethod
    def get_positions(self, examples: Any) -> np.ndarray:
        """Returns a batch's (examples, points, 3) positions, in reference lengths."""

    @abc.abstractmethod
    def compute_signature(self) -> str:
        """Returns a digest of the weights that the statistics depend on."""

    def get_moving_statistics(self) -> Statistics | None:
        """Returns the moving statistics of batch norm, which every checkpoint contains."""
        return None
