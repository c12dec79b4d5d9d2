"""Upgrades a run of format 1 in memory. Its files change only when training resumes."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from deep_gcns_tf.datasets.selection import Selection, matches_patterns

MAIN_METRIC = "miou"  # Format 1 has no `progress.json` that names the metric.

# Format 1 omitted these from a stored config, so they must not follow the current defaults.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "PointClouds": {
        "train_stride": 0.5, "min_points": 100, "resample": False, "augmentation": None, "seed": 0,
    },
    "Augmentation": {"mirror": False, "scale": 0.0, "brightness": 0.0},
    "Graphs": {"name": None, "directed": False, "normalize_features": False, "seed": 0},
    "DeepGCN": {"fusion_units": 1024, "head_units": (512, 256)},
    "GCN": {"normalization": "symmetric", "fusion_units": None, "pooling": "mean"},
    "Recipe": {"keep_best": True, "stopping_window": None, "tf32": False},
    "Staircase": {"floor": 0.01},
    "Cosine": {"warmup": 0.05},
    "GIN": {"learn_epsilon": True},
    "GraphSAGE": {"normalize": False},
    "GraphConv": {"activation": "relu", "use_bias": False, "batch_norm": False, "dropout": 0.0},
}  # fmt: skip

_RENAMED = {
    "Experiment.architecture": "Experiment.backbone",
    "Recipe.label_smoothing": "deep_gcns_tf.Classification.label_smoothing",
    "Recipe.class_weights": "deep_gcns_tf.Classification.class_weights",
}

# Format 1 had no other task or optimizer, and no other convolution for graph datasets.
_IMPLIED = [
    "deep_gcns_tf.GCN.convolution = @deep_gcns_tf.GraphConv",
    "Experiment.task = @deep_gcns_tf.Classification()",
    "deep_gcns_tf.Classification.loss = @deep_gcns_tf.CrossEntropy()",
    "deep_gcns_tf.Recipe.optimizer = @keras.Adam",
    "keras.Adam.epsilon = 1e-08",
]

# Bindings that preserve the behavior of format 1 for graphs, where the current defaults differ.
_LEGACY_GRAPH_BINDINGS = [
    "Graphs.draw_by = 'row'",
    "Graphs.validation_folder = False",
    "Graphs.feature_scales = None",
    "Classification.scored_by = 'iou'",
]


def _has_reference(text: str, name: str) -> bool:
    return bool(re.search(rf"@([\w./]*[./])?{name}\b", text))


def _list_legacy_bindings(text: str) -> list[str]:
    return list(_LEGACY_GRAPH_BINDINGS) if _has_reference(text, "Graphs") else []


def upgrade_record(fields: dict[str, Any], read_config: Callable[[], str]) -> dict[str, Any]:
    """Returns the fields of `run.json` with those that format 1 lacks."""
    if fields["format_version"] != 1:
        return fields
    config_text = read_config()
    match = re.search(r"^(WHOLE_GRAPHS|\S*Graphs\.whole_graphs) = True", config_text, re.M)
    schema = fields["schema"] | {"labels_whole_examples": bool(match)}
    return fields | {"schema": schema, "kept_settings": _list_legacy_bindings(config_text)}


def upgrade_config(format_version: int, text: str) -> str:
    """Returns `config.gin` with the current setting names and the defaults of format 1."""
    if format_version != 1:
        return text
    for old, new in _RENAMED.items():
        text = re.sub(rf"^(deep_gcns_tf\.)?{old} =", f"{new} =", text, flags=re.M)
    text = re.sub(r"(?m)^(deep_gcns_tf\.)?GCN\.(whole_graphs|sparse_features) =.*", "", text)
    defaults = [
        f"deep_gcns_tf.{name}.{field} = {value!r}"
        for name, fields in _DEFAULTS.items()
        for field, value in fields.items()
        if _has_reference(text, name)
    ]
    return "\n".join([*_IMPLIED, *defaults, text, *_list_legacy_bindings(text), ""])


def upgrade_checkpoint(arrays: dict[str, Any]) -> dict[str, Any]:
    """Renames format 1's arrays. Detects them by name, since an upgraded run may contain some."""
    if "best_miou" not in arrays:
        return arrays
    renamed = {"best_miou": "best_score", "^adam/": "optimizer/"}
    if "model/head/0_kernel" in arrays:  # A GCN with fusion had its classifier outside its head.
        renamed |= {"/classifier/0_": "/head/7_", "/classifier/1_": "/head/8_"}
    for old, new in renamed.items():
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    return arrays


def find_trained_examples(trained: Selection, tested: Selection, names: Sequence[str]) -> list[str]:
    """Returns the `names` in the training split, by pattern: format 1 has no fingerprints."""
    if tested.path != trained.path or tested.test == trained.test:
        return []
    held_out = f"{trained.test},{trained.validation}"
    return [name for name in names if not matches_patterns(name, held_out)]
