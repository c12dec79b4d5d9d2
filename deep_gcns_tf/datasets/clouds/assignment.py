"""Assigns clouds to splits: by pattern, by their publisher's split, or by region."""

from typing import NamedTuple

import numpy as np

from deep_gcns_tf.datasets.clouds import regions
from deep_gcns_tf.datasets.clouds.layouts import CloudDataset
from deep_gcns_tf.datasets.clouds.s3dis_hdf5 import Release
from deep_gcns_tf.datasets.clouds.settings import CloudSettings
from deep_gcns_tf.datasets.clouds.stored_cloud import Clouds
from deep_gcns_tf.datasets.selection import Selection, matches_patterns
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.utils.constants import SPLIT_NAMES, TEST, TRAIN, VALIDATION
from deep_gcns_tf.utils.formatting import format_names
from deep_gcns_tf.utils.logging import log_once


class Assignment(NamedTuple):
    clouds: CloudDataset  # A spatial hold-out replaces the only cloud with its regions.
    names: dict[str, list[str]]  # By split.
    test_rule: str = ""  # Opens the test protocol, unless a pattern or a directory defines it.


def assign_clouds(
    clouds: CloudDataset, selection: Selection, settings: CloudSettings
) -> Assignment:
    """Returns the clouds of each split."""
    if isinstance(clouds, Release):
        return Assignment(clouds, selection.divide(clouds.names))
    names = list(clouds)
    test = selection.resolve_directory_patterns(names).test
    if len(names) == 1 and (not test or test.lower() == f"{names[0]}/{TEST}".lower()):
        return _assign_regions(clouds, selection, settings)

    published, rule = [cloud.published_split for cloud in clouds.values()], ""
    if not test and VALIDATION in published and TEST not in published:
        # These benchmarks withhold their test labels, so papers report the validation split.
        published = [TEST if split == VALIDATION else split for split in published]
        rule = "the dataset's own validation split"
    has_split = None not in published and (test or TEST in published)
    names_by_split = selection.divide(names, np.array(published) if has_split else None)
    return Assignment(clouds, _exclude_rescans(names_by_split, clouds), rule)


def _assign_regions(clouds: Clouds, selection: Selection, settings: CloudSettings) -> Assignment:
    ((name, stored),) = clouds.items()
    if selection.validation and not matches_patterns(f"{name}/{VALIDATION}", selection.validation):
        raise InputError(
            f"--validation={selection.validation} matches no region of the only cloud in "
            f"{selection.path}. Pass --validation={name}/{VALIDATION}."
        )
    strips = regions.divide_cloud(stored, settings, bool(selection.validation))
    by_name: Clouds = {f"{name}/{strip.split}": strip for strip in strips}
    names = {s: [f"{name}/{s}"] if f"{name}/{s}" in by_name else [] for s in SPLIT_NAMES}
    rule = f"a spatial hold-out of {1 - regions.TEST_START:.0%} of the only cloud"
    return Assignment(by_name, names, rule)


def _exclude_rescans(names: dict[str, list[str]], clouds: Clouds) -> dict[str, list[str]]:
    """Removes the training clouds whose site is also in a held-out cloud."""
    sites = {clouds[name].site for name in names[VALIDATION] + names[TEST]} - {None}
    if rescans := [name for name in names[TRAIN] if clouds[name].site in sites]:
        log_once(f"Training omits other scans of held-out scenes: {format_names(rescans)}.")
    return names | {TRAIN: [name for name in names[TRAIN] if clouds[name].site not in sites]}
