"""Merges predictions into the `classification` field of a LAS output."""

import numpy as np

from deep_gcns_tf.datasets.clouds.checks import UNCLASSIFIED_CODES
from deep_gcns_tf.datasets.clouds.settings import CloudSettings
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.field_names import make_unique_name
from deep_gcns_tf.utils.constants import IGNORED
from deep_gcns_tf.utils.logging import log


def merge_classification(
    cloud: Cloud, class_ids: np.ndarray, predicted_codes: np.ndarray, settings: CloudSettings
) -> np.ndarray:
    """Returns `predicted_codes`, except where a point retains its code.

    It does if it has no prediction, as withheld points and noise do, or if its code belongs to the
    predicted class or is one of the ignored labels.
    """
    field_name = cloud.find_field("classification")
    previous = np.nan_to_num(cloud.get_field(field_name)) if field_name else 0
    is_retained = class_ids == IGNORED
    for class_id, codes in enumerate(settings.class_values if field_name else ()):
        is_retained |= (class_ids == class_id) & np.isin(previous, codes)
    if settings.ignored_labels and cloud.find_field(settings.label_field):
        is_ignored = np.isin(cloud.get_field(settings.label_field), settings.ignored_labels)
        is_retained |= is_ignored & ~np.isin(previous, UNCLASSIFIED_CODES)
    return np.where(is_retained, previous, predicted_codes)


def back_up_classification(cloud: Cloud, codes: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the input's classification as a column, if `codes` replace any point's class."""
    if not cloud.find_field("classification"):
        return {}
    previous = cloud.get_field("classification")
    if not (count := np.sum(~np.isin(previous[previous != codes], UNCLASSIFIED_CODES))):
        return {}
    name = make_unique_name("input_classification", cloud.fields)
    log.info(f"{cloud.source}: {count:,} points change class. `{name}` has the input's codes.")
    return {name: previous}
