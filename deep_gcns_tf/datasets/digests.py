"""Short digests that identify an example's contents."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np

from deep_gcns_tf.utils.constants import IGNORED

DIGEST_SEPARATOR = " or "  # Between the alternative digests of one identity.


def compute_digest(*values: np.ndarray | str) -> str:
    """Returns a digest of numeric arrays and strings that depends on their order."""
    hasher = hashlib.sha256()
    for value in values:
        if isinstance(value, str):
            hasher.update(json.dumps(value).encode())
        else:
            hasher.update(str(value.shape).encode())
            hasher.update(np.ascontiguousarray(value).data)
    return hasher.hexdigest()[:16]


def compute_label_digest(labels: np.ndarray, class_names: Sequence[str]) -> str:
    """Returns a digest of each label's class name that does not depend on the class ids."""
    counts = np.bincount(labels[labels != IGNORED])
    class_ids = sorted(np.flatnonzero(counts).tolist(), key=class_names.__getitem__)
    sorted_ids = np.full(len(class_names) + 1, IGNORED, np.int16)  # IGNORED indexes the last.
    sorted_ids[class_ids] = np.arange(len(class_ids))
    return compute_digest(*(class_names[i] for i in class_ids), sorted_ids[labels])
