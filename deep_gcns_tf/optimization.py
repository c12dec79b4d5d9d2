"""Builds a recipe's optimizer and learning rate function, and rejects conflicting settings."""

import inspect
import math
import re
from collections.abc import Callable
from typing import Any

import keras
from keras.optimizers.schedules import LearningRateSchedule

from deep_gcns_tf.compat.fused_optimizers import select_optimizer_class
from deep_gcns_tf.compat.keras_internals import get_decay_exclusions, get_learning_rate
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.layers.loops.stacked import get_unstacked_path, is_stacked
from deep_gcns_tf.recipe import Recipe, Staircase

RateFunction = Callable[[int, int], float]  # Maps (step, total_steps) to the learning rate.
Optimization = tuple[keras.optimizers.Optimizer, RateFunction]

_PER_TENSOR_OPTIMIZERS = keras.optimizers.Adafactor, keras.optimizers.Lamb, keras.optimizers.Muon


def list_decay_exclusions(recipe: Recipe, optimizer: Any) -> tuple[str, ...]:
    """Returns the recipe's `exclude_from_weight_decay` patterns, then those of `optimizer`."""
    has_variables, patterns = get_decay_exclusions(_unwrap_optimizer(optimizer))
    if has_variables:
        raise InputError(
            "The optimizer excludes variables of another model from weight decay. Pass "
            "var_names to exclude_from_weight_decay instead of var_list."
        )
    return (*recipe.exclude_from_weight_decay, *patterns)


def make_optimizer(recipe: Recipe, model: keras.Model) -> Optimization:
    """Returns a new optimizer that is built for `model`, and the learning rate function."""
    outer = recipe.optimizer() if callable(recipe.optimizer) else recipe.optimizer
    template = _unwrap_optimizer(outer)
    config = template.get_config()
    if config.get("use_ema") and not config.get("ema_overwrite_frequency"):
        raise InputError("use_ema=True has no effect unless ema_overwrite_frequency is set.")
    if any(map(is_stacked, model.trainable_weights)):
        _check_elementwise(template)
    rate = _make_rate_function(recipe, template)
    config["learning_rate"] = 0.0  # A variable, which each step sets.
    config |= _resolve_weight_decay(recipe, template)

    optimizer = select_optimizer_class(template).from_config(config)
    undecayed_weights = [w for w in model.trainable_weights if w.ndim - is_stacked(w) < 2]
    patterns = list_decay_exclusions(recipe, template)
    has_decay = config.get("weight_decay") or config.get("adam_weight_decay")
    if patterns and recipe.weight_decay is None and not has_decay:
        raise InputError(
            f"exclude_from_weight_decay has no effect: {type(template).__name__} has no weight "
            "decay of its own. Set WEIGHT_DECAY."
        )
    for pattern in patterns:
        undecayed_weights += _select_weights(model, pattern, "exclude_from_weight_decay")
    optimizer.exclude_from_weight_decay(undecayed_weights)
    if outer is not template:
        optimizer = type(outer)(optimizer, outer.initial_scale, outer.dynamic_growth_steps)
    elif any(layer.compute_dtype == "float16" for layer in model.layers):
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(model.trainable_weights)
    return optimizer, rate


def _resolve_weight_decay(recipe: Recipe, optimizer: keras.Optimizer) -> dict[str, float | None]:
    """Returns the entries of the optimizer's config that `recipe.weight_decay` replaces."""
    if recipe.weight_decay is None:
        return {}
    own_decay = optimizer.weight_decay
    if own_decay not in (None, recipe.weight_decay, _get_default(optimizer, "weight_decay")):
        raise InputError(
            f"The optimizer's weight_decay={own_decay:g} conflicts with "
            f"Recipe.weight_decay={recipe.weight_decay:g}. Set only WEIGHT_DECAY."
        )
    # None skips the decay's operations, but AdamW rejects it.
    entries = {"weight_decay": recipe.weight_decay or (None if own_decay is None else 0.0)}
    # Muon has a second decay for the kernels that it leaves to Adam.
    adam_decay = getattr(optimizer, "adam_weight_decay", None)
    if adam_decay is not None and adam_decay == _get_default(optimizer, "adam_weight_decay"):
        entries["adam_weight_decay"] = recipe.weight_decay
    return entries


def _make_rate_function(recipe: Recipe, optimizer: keras.Optimizer) -> RateFunction:
    """Returns the learning rate function. Raises InputError if two settings conflict."""
    schedule, optimizer_rate = recipe.schedule, get_learning_rate(optimizer)
    default_rate = _get_default(optimizer, "learning_rate") or optimizer_rate
    rate: Any = recipe.learning_rate or optimizer_rate
    if isinstance(rate, type):
        raise InputError(
            f"LEARNING_RATE must be an instance, not a class. Add () after {rate.__name__}."
        )
    if isinstance(rate, LearningRateSchedule) and schedule != Staircase():
        raise InputError(
            "A Keras schedule as the learning rate conflicts with Recipe.schedule. Pass it as "
            "Recipe.schedule instead."
        )
    if isinstance(schedule, LearningRateSchedule):
        rate = schedule
    if not (_is_same_rate(optimizer_rate, rate) or _is_same_rate(optimizer_rate, default_rate)):
        field = "schedule" if rate is schedule else "learning_rate"
        raise InputError(
            f"The optimizer's learning_rate={_format_rate(optimizer_rate)} conflicts with "
            f"Recipe.{field}={_format_rate(rate)}. Set only Recipe.{field}."
        )
    factor = recipe.fine_tuning_factor if recipe.initial_weights else 1.0
    if isinstance(rate, LearningRateSchedule):
        return lambda step, total_steps: factor * float(rate(step))
    # Keras calls a function without arguments.
    takes_step = callable(rate) and bool(inspect.signature(rate).parameters)

    def compute_rate(step: int, total_steps: int) -> float:
        initial = rate(step) if takes_step else rate() if callable(rate) else rate
        return factor * float(initial) * schedule.factor(step, total_steps)

    return compute_rate


def _unwrap_optimizer(optimizer: Any) -> Any:
    is_wrapper = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return optimizer.inner_optimizer if is_wrapper else optimizer


def _check_elementwise(optimizer: keras.Optimizer) -> None:
    """Raises InputError if `optimizer` would treat the layers of a stacked weight as one tensor."""
    name = "clipnorm" if optimizer.clipnorm else type(optimizer).__name__
    if optimizer.clipnorm or isinstance(optimizer, _PER_TENSOR_OPTIMIZERS):
        raise InputError(
            f"{name} depends on each weight's shape or norm, which STACK_WEIGHTS changes. Set "
            "STACK_WEIGHTS=False, or use Adam or SGD, with global_clipnorm if you clip."
        )


def _get_default(optimizer: keras.Optimizer, name: str) -> Any:
    """Returns the default of a constructor parameter, which a subclass may inherit, or None."""
    for base in type(optimizer).__mro__:
        parameter = inspect.signature(base.__init__).parameters.get(name)  # type: ignore[misc]
        if parameter and parameter.default is not parameter.empty:
            return parameter.default
    return None


def _is_same_rate(rate: Any, other: Any) -> bool:
    if callable(rate) or callable(other):
        return rate is other
    return math.isclose(rate, other, rel_tol=1e-6)


def _format_rate(rate: Any) -> str:
    return getattr(rate, "__name__", type(rate).__name__) if callable(rate) else f"{rate:g}"


def _select_weights(model: keras.Model, pattern: str, setting: str) -> list[keras.Variable]:
    """Returns the weights whose name or path matches. Raises InputError if there are none."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise InputError(f"{setting} has the invalid pattern {pattern!r}: {error}.") from None
    weights = model.trainable_weights
    matches = [w for w in weights if search(w.name) or search(get_unstacked_path(w))]
    if not matches:
        raise InputError(
            f"{setting} has the pattern {pattern!r}, which matches no weight. Use part of a path, "
            f"such as {weights[0].path!r}."
        )
    return matches


def check_exclude_layers(optimizer: keras.Optimizer, model: keras.Model) -> None:
    """Raises InputError if a pattern in Muon's `exclude_layers` matches no weight of `model`."""
    optimizer = _unwrap_optimizer(optimizer)
    setting = f"{type(optimizer).__name__.removeprefix('Fused')}.exclude_layers"
    patterns = getattr(optimizer, "exclude_layers", None) or []
    if isinstance(patterns, str):  # Muon would take each character for a pattern.
        raise InputError(f"{setting} must be a list. Write [{patterns!r}].")
    for pattern in patterns:
        _select_weights(model, pattern, setting)
