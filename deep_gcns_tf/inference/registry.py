"""Selects the labeller for a run's kind of data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from deep_gcns_tf.datasets.clouds.block_source import PointClouds
from deep_gcns_tf.datasets.clouds.scene_source import Scenes
from deep_gcns_tf.datasets.graphs.source import Graphs
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.datasets.shapes.source import Parts, Shapes
from deep_gcns_tf.datasets.source import DataSource
from deep_gcns_tf.inference.cloud_labeller import CloudLabeller
from deep_gcns_tf.inference.graphs import GraphLabeller
from deep_gcns_tf.inference.labeller import Labeller, TrainedModel
from deep_gcns_tf.inference.parts import PartLabeller
from deep_gcns_tf.inference.scene_labeller import SceneLabeller
from deep_gcns_tf.inference.shapes import ShapeLabeller
from deep_gcns_tf.runs.loading import LoadedModel

LABELLERS: dict[type, type[Labeller]] = {
    PointClouds: CloudLabeller,
    Scenes: SceneLabeller,
    Shapes: ShapeLabeller,
    Parts: PartLabeller,
    Graphs: GraphLabeller,
    DataSource: Labeller,
}


def get_labeller_class(source: DataSource) -> type[Labeller]:
    """Returns the class that `source` names, or else that of its nearest built-in base."""
    return source.labeller or next(filter(None, map(LABELLERS.get, type(source).__mro__)))


def create_labeller(
    loaded: LoadedModel, predict: Callable[[Any], np.ndarray], selection: Selection, **options: Any
) -> Labeller:
    """Creates a run's labeller. `selection` is that of its training data."""
    schema, experiment = loaded.run.record.schema, loaded.run.config.experiment
    trained = TrainedModel(
        schema=schema,
        predict=predict,
        model=loaded.network.model,
        features=loaded.network.features.final,
        decode=experiment.task.decode,
        selection=selection,
        folder=loaded.run.path,
        steps=loaded.steps,
        is_pretrained=loaded.run.is_pretrained,
    )
    source = experiment.source.as_trained(schema)
    return get_labeller_class(source)(source, trained, **options)
