"""The Python API for training and using runs. The commands are thin wrappers around it."""

import dataclasses
import functools
import numbers
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from deep_gcns_tf.callback import Callback
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.errors import InputError, format_suggestion
from deep_gcns_tf.experiment import Experiment
from deep_gcns_tf.export import model_files
from deep_gcns_tf.inference import pipeline
from deep_gcns_tf.inference.evaluation import Evaluator, run_additional_tests
from deep_gcns_tf.inference.labeller import Labeller, Prediction
from deep_gcns_tf.inference.registry import create_labeller, get_labeller_class
from deep_gcns_tf.inference.report import report_metrics
from deep_gcns_tf.runs import loading
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.runs.pretrained import find_pretrained_run
from deep_gcns_tf.tasks.task import Metrics
from deep_gcns_tf.training import devices
from deep_gcns_tf.training.trainer import Trainer
from deep_gcns_tf.utils import hardware
from deep_gcns_tf.utils.logging import deduplicate_messages, log

PathLike = str | Path


class Run:
    """A trained model, with the contents of its run directory. `train` and `load_run` return one.

    The options of its methods are the flags of the commands, such as `votes=3` or `scale=0.3048`.

    >>> run = dg.train("demo_graph.gin", run_dir="runs/example", max_steps=2)
    >>> run.class_names[0], run.model.output_shape
    ('community_0', (None, 5))
    """

    def __init__(self, run_dir: PathLike, epoch: int | None = None, arrays: Any = None) -> None:
        self._epoch = epoch
        self._directory, self._arrays = RunDirectory(Path(run_dir).expanduser()), arrays
        self._labellers: dict[str, Labeller] = {}

    @functools.cached_property
    def _loaded_model(self) -> loading.LoadedModel:
        devices.configure_devices(self.experiment.recipe.tf32)
        return loading.load_weights(self._directory, self._epoch)

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.model, self.experiment.task.for_schema(self._directory.record.schema))

    @property
    def _selection(self) -> Selection:
        return dataclasses.replace(self._directory.selection, arrays=self._arrays)

    @property
    def path(self) -> Path:
        return self._directory.path

    @property
    def experiment(self) -> Experiment:
        return self._directory.config.experiment

    @property
    def class_names(self) -> list[str]:
        return list(self._directory.record.schema.class_names)

    @property
    def weights(self) -> str:
        """A description of the step that the weights come from."""
        return self._loaded_model.description

    @property
    def model(self) -> keras.Model:
        return self._loaded_model.network.model

    @property
    def backbone(self) -> keras.Model:
        """A model that outputs each layer's `features_i` and `neighbors_i`."""
        return self._loaded_model.network.backbone

    def evaluate(self, data: Any = None, test: str | None = None, **options: Any) -> Metrics:
        """Evaluates on held-out data, by default the run's. Writes and returns `metrics.json`.

        A pretrained model requires `data`, scores all of it by default, and writes nothing.
        """
        if data is None and self._directory.is_pretrained:
            raise InputError("A pretrained model has no test data. Pass labeled clouds as --data.")
        default = self._selection.with_overrides(validation="")
        selection, task = default.with_overrides(data, test), self._evaluator.task
        selection.check_data_available()
        if selection == default and selection.arrays is default.arrays:
            options["as_is"] = True  # Training has evaluated this data, so it is never rejected.
        labeller = self._get_labeller(options)
        with deduplicate_messages():  # Each protocol and the input check read the test files.
            additional, _ = run_additional_tests(labeller, selection, task)
            split = labeller.load_test(selection)
        self._loaded_model.network.check_block_size(split.schema.num_points)
        main = labeller.main_test
        metrics = additional[main] if main else self._evaluator.evaluate(split).metrics
        return report_metrics(self._directory, metrics, split, selection, self.weights, additional)

    def predict(self, *arrays: Any, **fields_and_options: Any) -> Prediction:
        """Predicts labels for arrays that have the contents of an input file.

        For a cloud: `predict(positions, rgb=...)`, with (n, 3) raw coordinates and each channel by
        name. For a graph: `predict(edges=..., features=...)`, as in an `.npz` file.
        """
        fields: dict[str, Any] = {}
        options: dict[str, Any] = {}
        for name, value in fields_and_options.items():
            # A cloud can have a field with an option's name, such as `classification`.
            is_known = name in self._option_names and not isinstance(value, np.ndarray)
            is_option = is_known or np.isscalar(value)
            (options if is_option else fields)[name] = value
        return self._get_labeller(options).label_arrays(*arrays, **fields)

    def predict_files(
        self,
        input: PathLike,
        output: PathLike,
        format: str | None = None,
        png: bool = False,
        **options: Any,
    ) -> list[Path]:
        """Predicts labels for a file, or each file in a directory. Returns the output paths."""
        log.info(f"Weights: {self.weights}")
        request = pipeline.Request(Path(input), Path(output), format, png)
        return pipeline.label_files(self._get_labeller(options), request)

    def export(self, output: PathLike | None = None, format: str = "saved_model") -> Path:
        """Writes `model.keras`, `saved_model/` and `schema.json`, by default to `export/`.

        With `format="onnx"` it also writes `model.onnx`, after checking it in ONNX Runtime.
        """
        if not output and self._directory.is_pretrained:
            raise InputError("A pretrained model is read-only. Pass a directory as --output.")
        directory = Path(output or self.path / "export")
        log.info(f"Weights: {self.weights}")
        model_files.export_run(self._loaded_model, directory, format)
        return directory

    @functools.cached_property
    def _option_names(self) -> set[str]:
        fields = dataclasses.fields(get_labeller_class(self.experiment.source))
        return {field.name for field in fields} - {"source", "run"}

    def _get_labeller(self, options: dict[str, Any]) -> Labeller:
        """Returns a cached labeller: creating one can take longer than predicting a small cloud."""
        for name in options.keys() - self._option_names:
            source_name = type(self.experiment.source).__name__
            raise InputError(
                f"A run on {source_name} takes no --{name}. Leave it out."
                f"{format_suggestion(name, self._option_names)}"
            )
        key = repr(sorted(options.items()))
        if key not in self._labellers:
            self._labellers[key] = create_labeller(
                self._loaded_model, self._evaluator.predictor, self._selection, **options
            )
        return self._labellers[key]


def _convert_integer(name: str, value: Any, minimum: int) -> int:
    """Returns a Python or NumPy integer as an `int`, which Keras and JSON require."""
    if not isinstance(value, numbers.Integral):
        raise InputError(f"{name} is {value!r}, but must be an integer.")
    if int(value) < minimum:
        raise InputError(f"{name} is {value}, but must be at least {minimum}.")
    if int(value) >= 2**32:  # The limit of NumPy's global seed.
        raise InputError(f"{name} is {value}, but must be below 2**32.")
    return int(value)


def load_run(run_dir: PathLike, epoch: int | None = None) -> Run:
    """Opens a run with the weights of `epoch`, or else the best on validation or the latest."""
    run = Run(run_dir, epoch)
    run.model  # noqa: B018  Loads the model now, so that errors are raised here.
    return run


def load_pretrained(name: str) -> Run:
    """Opens a model that is installed with the package, as a read-only run.

    >>> dg.load_pretrained("airborne").class_names
    ['other', 'ground', 'vegetation', 'building']
    """
    return load_run(find_pretrained_run(name))


def train(
    config: Experiment | PathLike | Sequence[str],
    data: Any = None,
    test: str | None = None,
    validation: str | None = None,
    run_dir: PathLike | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    bindings: Sequence[str] = (),
    profile: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """Trains in a run directory, or resumes the run that it contains.

    Args:
        config: An experiment, or the name or path of a gin file.
        data: A path, "synthetic", or arrays in memory. None uses the config's, as do the next two.
        test: Comma-separated patterns for the names that are held out.
        validation: The same, for the data that selects the best epoch.
        run_dir: By default `runs/<the config's name>`.
        max_steps: The run's length, which overrides the recipe's epochs.
        seed: The seed of the initial weights, the data order and every random draw.
        bindings: Overrides of the config's settings, such as "NUM_LAYERS=7".
        profile: Whether to capture a profile of three steps.
        callbacks: Callbacks to run after those of the config's `CALLBACKS`.
    """
    seed = _convert_integer("seed", seed, minimum=0)
    max_steps = None if max_steps is None else _convert_integer("max_steps", max_steps, minimum=1)
    if isinstance(config, Experiment):
        loaded = Config.from_experiment(config).with_bindings(bindings)
    else:
        loaded = Config.load(config, bindings)
    selection = loaded.experiment.selection.with_overrides(data, test, validation)
    run = RunDirectory(Path(run_dir or f"runs/{loaded.name}").expanduser())
    loaded, arrays = loaded.with_selection(selection), selection.arrays
    Trainer(loaded, run, seed, max_steps, arrays, callbacks).train(profile)
    return Run(run.path, arrays=arrays)


def build_model(config: PathLike, bindings: Sequence[str] = ()) -> keras.Model:
    """Builds an untrained model from a gin file, such as "resgcn28.gin", and `bindings`."""
    hardware.prepare_cuda()
    return Config.load(config, bindings).build().model


def load_model(run_dir: PathLike) -> keras.Model:
    """Loads a run's model: that of its best validation epoch if it has one, else its latest."""
    hardware.prepare_cuda()
    return loading.load_weights(RunDirectory(run_dir)).network.model
