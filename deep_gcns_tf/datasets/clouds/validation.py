"""Rejects labeled clouds by their cached metadata, so that a warm cache gives the same errors."""

from collections.abc import Sequence

import numpy as np

from deep_gcns_tf.datasets.cache import Metadata
from deep_gcns_tf.datasets.clouds.settings import Check, CloudSettings
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.utils.formatting import format_names
from deep_gcns_tf.utils.logging import log

UNIT_TOLERANCE = 1e-3  # Relative. US survey feet and international feet are within it.


def check_clouds(entries: Sequence[Metadata], settings: CloudSettings) -> None:
    """Raises InputError for the first problem of one cloud, or between two."""
    for entry in entries:
        for check, problem in entry["problems"].items():
            _reject_problem(check, f"{entry['source']}: {problem}", settings)
    _reject_problem("coordinates", _find_mixed_units(entries, settings), settings)
    _reject_problem("channels", _find_unmeasured_field(entries, settings), settings)
    fractions = {entry["source"]: entry.get("predicted_fraction") for entry in entries}
    if names := [f"{value:.1%} in {source}" for source, value in fractions.items() if value]:
        log.warning(
            f"Labels that equal a model's `prediction` count as true: {format_names(names)}. "
            "Use only points whose labels you have checked."
        )


def _reject_problem(check: Check, problem: str | None, settings: CloudSettings) -> None:
    """Raises InputError if there is a `problem`, unless `settings` skips its `check`."""
    if problem and check not in settings.skipped_checks:
        setting = f"{type(settings).__name__}.skipped_checks"
        value = [*settings.skipped_checks, check]
        raise InputError(
            f"{problem} If this is intended, train with {setting} = {value}, or evaluate with "
            "--as_is."
        )


def _find_mixed_units(entries: Sequence[Metadata], settings: CloudSettings) -> str | None:
    stated = [entry for entry in entries if entry.get("units")]
    if settings.units and not settings.scale:  # Each cloud is converted.
        return None
    for entry in stated:
        if not np.allclose(entry["units"], stated[0]["units"], rtol=UNIT_TOLERANCE):
            return (
                f"{entry['source']} states {np.round(entry['units'], 4).tolist()} meters per "
                f"horizontal and vertical unit, but {stated[0]['source']} states "
                f"{np.round(stated[0]['units'], 4).tolist()}. To convert all to meters, set "
                f"{type(settings).__name__}.units = (1.0, 1.0) and no `scale`."
            )
    return None


def _find_unmeasured_field(entries: Sequence[Metadata], settings: CloudSettings) -> str | None:
    """Finds a field that is all zero in one cloud, but mostly nonzero in most of the others."""
    for name in settings.scaled_fields:
        empty = [entry for entry in entries if name in entry["zero_fields"]]
        others = [entry["offsets"][name] for entry in entries if name not in entry["zero_fields"]]
        if empty and others and (center := np.median(others)):
            return (
                f"{empty[0]['source']}: its `{name}` is all zero instead of about {center:g}, as "
                "in the other clouds. Export it again, or remove that channel from CHANNELS."
            )
    return None
