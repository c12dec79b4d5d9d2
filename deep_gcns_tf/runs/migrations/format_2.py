"""Preserves the behavior of runs of formats 1 and 2, where a fix changed what a setting means.

`list_bindings` applies both to a stored config and to a command that resumes it, so applying it
twice must give the same config as applying it once.
"""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import keras

from deep_gcns_tf import layers
from deep_gcns_tf.config.gin_state import BoundComponent
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.models.backbone import get_default_norm
from deep_gcns_tf.models.gcn import GCN
from deep_gcns_tf.models.pyramid import Pyramid
from deep_gcns_tf.models.stack import ConvolutionStack
from deep_gcns_tf.runs.migrations.format_2_tasks import migrate_task
from deep_gcns_tf.utils.constants import IN_MEMORY, SYNTHETIC

LAST_FORMAT_VERSION = 2

# The values of newer fields that reproduce the earlier behavior, by class or base class name.
_LEGACY_VALUES: dict[str, dict[str, Any]] = {
    "Experiment": {"reserve_held_out": False, "sum_regularizers": False},
    "Recipe": {"exclude_from_weight_decay": ()},
    "Graphs": {"legacy_reader": True, "sort_graph_ids": True},
    "ShapeSource": {"legacy_reader": True},
    "CloudSettings": {
        "skipped_checks": (
            "coordinates",
            "channels",
            "label_leak",
            "partial_labels",
            "predicted_labels",
        ),
        "train_on_noise": True,
    },
    "SceneSettings": {"outliers": "extreme", "skip_unlabeled_crops": False},
}

# Methods that format 3 renamed, by base class. An override would be ignored, and change results.
_RENAMED_METHODS = {
    "CloudSettings": "augment block cache_key channel_views crop_inputs digest factors features "
    "labels num_views offsets one_storey points read_room room scale_of_field schema_with "
    "sees_extent split usable values_of_classes yardstick",
    "ShapeSource": "class_numbers find sample",
    "Graphs": "divide prepare read",
    "ClassTask": "logits",
    "MLP": "activate activate_and_pool max_of_activated",
    "BatchNorm": "activate signs",
}


Binding = tuple[BoundComponent, str, Any]  # A component, one of its parameters, and the value.


def _has_base(component: BoundComponent, name: str) -> bool:
    return any(base.__name__ == name for base in getattr(component.target, "__mro__", ()))


def _iterate_components(value: Any) -> Iterator[BoundComponent]:
    if isinstance(value, BoundComponent):
        yield value
        for parameter in inspect.signature(value.target).parameters:
            yield from _iterate_components(value.get_argument(parameter))
    elif isinstance(value, list):
        for item in value:
            yield from _iterate_components(item)


def _migrate_weight_decay(recipe: BoundComponent) -> Iterator[Binding]:
    """Yields bindings under which 0 means the optimizer's decay, and Muon keeps its second one."""
    optimizer, decay = recipe.get_argument("optimizer"), recipe.get_argument("weight_decay")
    if not isinstance(optimizer, BoundComponent):
        yield recipe, "weight_decay", decay or None
        return
    has_own_decay = optimizer.get_argument("weight_decay") is not None
    if decay and (has_own_decay or optimizer.is_subclass(keras.optimizers.Muon)):
        yield optimizer, "weight_decay", decay
        decay = None
    yield recipe, "weight_decay", decay or None


def _migrate_learning_rate(recipe: BoundComponent) -> Iterator[Binding]:
    """Yields the default rate for an optimizer whose rate a Keras schedule replaced."""
    optimizer, schedule = recipe.get_argument("optimizer"), recipe.get_argument("schedule")
    if isinstance(optimizer, BoundComponent) and isinstance(schedule, BoundComponent):
        parameter = inspect.signature(optimizer.target).parameters.get("learning_rate")
        is_replaced = schedule.is_subclass(keras.optimizers.schedules.LearningRateSchedule)
        if is_replaced and parameter and isinstance(parameter.default, float):
            yield optimizer, "learning_rate", parameter.default


def _migrate_convolution(
    backbone: BoundComponent, experiment: BoundComponent, schema: Schema
) -> Iterator[Binding]:
    """Yields bindings that leave out the settings that did not reach the convolution."""
    convolution, norm = backbone.get_argument("convolution"), backbone.get_argument("norm")
    is_bound = isinstance(convolution, BoundComponent)
    target = convolution.target if is_bound else convolution
    is_gcn = backbone.is_subclass(GCN)
    if is_gcn and target is layers.GraphConv and backbone.get_argument("batch_norm") and not norm:
        norm, connection = "batch", backbone.get_argument("connection")
        if isinstance(connection, BoundComponent) and hasattr(connection.target, "has_norm"):
            yield connection, "norm", None
    if norm == "batch" and (is_gcn or get_default_norm(target) != "batch"):
        yield backbone, "norm", "auto"
    if not (is_bound and convolution.is_subclass(layers.GraphConv)):
        return
    if is_gcn and target.__name__ == "GraphConv":  # The backbone's values always won.
        yield convolution, "normalization", "symmetric"
        yield convolution, "batch_norm", False
    elif is_gcn:  # A subclass received neither.
        yield backbone, "batch_norm", False
        yield from _move_normalization_to_head(backbone, experiment.get_argument("task"), schema)


def _move_normalization_to_head(
    gcn: BoundComponent, task: Any, schema: Schema
) -> Iterator[Binding]:
    normalization = gcn.get_argument("normalization")
    if normalization == "symmetric" or not isinstance(task, BoundComponent):
        return
    yield gcn, "normalization", "symmetric"
    has_other_head = schema.labels_whole_examples or gcn.get_argument("fusion_units")
    if not (has_other_head or task.get_argument("head")):
        head = BoundComponent("deep_gcns_tf.ConvolutionHead")
        yield task, "head", head
        yield head, "normalization", normalization
        yield head, "dropout", gcn.get_argument("dropout")


def _migrate_up_axis(source: BoundComponent, stored_up: str | None) -> Iterator[Binding]:
    """Yields one axis for all files: `up` if the run has it, or else the earlier default."""
    up = source.get_argument("up") or "z"
    yield source, "up", up if up == stored_up else source.get_argument("mesh_up") or up
    yield source, "mesh_up", None


def _migrate_graph_columns(source: BoundComponent, schema: Schema, data: str) -> Iterator[Binding]:
    """Yields the stored classes and features, which would now be inferred differently."""
    # Tables without feature columns had two degree features.
    is_table = data not in (IN_MEMORY, SYNTHETIC) and not data.lower().endswith(".npz")
    has_degree_features = is_table and schema.num_channels == 2
    stored = {
        "class_names": schema.class_names,
        "feature_columns": schema.feature_names or ([] if has_degree_features else None),
        "edge_feature_columns": schema.edge_feature_names,
    }
    for field, names in stored.items():
        if names is not None and source.get_argument(field) is None:
            yield source, field, list(names)


def _iterate_bindings(
    experiment: BoundComponent, schema: Schema, stored_up: str | None
) -> Iterator[Binding]:
    recipe = experiment.get_argument("recipe")
    for component in _iterate_components(experiment):
        for name, values in _LEGACY_VALUES.items():
            if _has_base(component, name):
                yield from ((component, field, value) for field, value in values.items())
        if component == recipe:
            yield from _migrate_weight_decay(component)
            yield from _migrate_learning_rate(component)
        elif component.is_subclass(ConvolutionStack) or component.is_subclass(Pyramid):
            yield from _migrate_convolution(component, experiment, schema)
        elif _has_base(component, "ClassTask"):
            yield from migrate_task(component, schema)
        elif _has_base(component, "Graphs"):
            yield from _migrate_graph_columns(component, schema, experiment.get_argument("data"))
        elif _has_base(component, "ShapeSource"):
            yield from _migrate_up_axis(component, stored_up)


def _has_parameter(component: BoundComponent, name: str) -> bool:
    parameters = inspect.signature(component.target).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _format_value(value: Any) -> str:
    if not isinstance(value, BoundComponent):
        return repr(value)
    return f"@{value.name}()" if inspect.isclass(value.target) else f"@{value.name}"


def list_bindings(
    experiment: BoundComponent, schema: Schema, stored_up: str | None = None
) -> list[str]:
    """Returns the bindings under which `experiment` behaves as it did in formats 1 and 2.

    `stored_up` is the up axis of the run that `experiment` resumes.
    """
    return [
        f"{component.name}.{parameter} = {_format_value(value)}"
        for component, parameter, value in _iterate_bindings(experiment, schema, stored_up)
        if _has_parameter(component, parameter)
    ]


def check_overrides(format_version: int, targets: Iterable[Any]) -> None:
    """Raises InputError if one of the classes in `targets` overrides a renamed method."""
    for target in filter(inspect.isclass, targets if format_version <= LAST_FORMAT_VERSION else ()):
        for base in target.__mro__[1:]:
            for name in _RENAMED_METHODS.get(base.__name__, "").split():
                if isinstance(value := getattr(target, name, None), property) or callable(value):
                    raise InputError(
                        f"{target.__name__}.{name} overrides a method that {base.__name__} has "
                        "renamed. Rename it in your module and in the run's copy under code/."
                    )
