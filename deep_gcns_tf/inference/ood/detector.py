"""The interface of out-of-distribution detectors, and the rule that rejects a test set."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from deep_gcns_tf.datasets.source import DataSource
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.errors import InputError


class Detector(abc.ABC):
    """Rejects input on which a run's model would be confidently wrong."""

    @abc.abstractmethod
    def fit_and_save_statistics(self, train: Split) -> None:
        """Computes the reference statistics of `train`, and writes them to the run directory."""

    @abc.abstractmethod
    def load_or_fit_statistics(self, source: DataSource) -> None:
        """Restores the reference statistics, or computes them if the run has no valid ones."""

    @abc.abstractmethod
    def check_inputs(self, inputs: Any) -> None:
        """Raises `OutOfDistributionError` with what differs, or with its cause if that is known."""


def check_test_set(stored: Sequence[Any], check: Callable[[Any], object], sample_size: int) -> None:
    """Raises if `check` rejects at least half of a sample. A few atypical examples are normal.

    Each of `stored` has a `read` method, whose result `check` rejects with `InputError`.
    """
    if not stored:
        return
    indices, errors = sample_stratified_items(np.arange(len(stored)), sample_size), []
    for index in indices:
        try:
            check(stored[index].read())
        except InputError as error:
            errors.append(error)
    if len(errors) >= len(indices) / 2:
        raise errors[0]


def sample_split(split: Split, count: int, is_augmented: bool = False) -> Any:
    """Returns the model inputs of up to `count` examples from across `split`."""
    indices = sample_stratified_items(np.arange(len(split)), count).tolist()
    return split.batch(indices, np.random.default_rng(0) if is_augmented else None).inputs


def sample_stratified_items(items: np.ndarray, count: int) -> np.ndarray:
    """Draws an item from each of up to `count` strata. A fixed stride could alias with a grid."""
    rng, strata = np.random.default_rng(0), np.array_split(items, min(count, len(items)))
    return np.array([rng.choice(stratum) for stratum in strata])
