"""Assigns a dataset's examples to the training, validation and test splits."""

import bisect
import dataclasses
import fnmatch
import functools
import hashlib
import itertools
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.utils import constants
from deep_gcns_tf.utils.constants import IN_MEMORY, SPLIT_NAMES, SYNTHETIC, TEST, TRAIN, VALIDATION
from deep_gcns_tf.utils.logging import log_once

S3DIS_TEST = "Area_5_*"  # The shipped configs' default.
RANDOM_SPLIT_FRACTIONS = 0.7, 0.15, 0.15
UNASSIGNED = ""  # The split of a label that is neither trained on nor scored.
EMPTY_TRAIN_SPLIT_MESSAGE = (
    "All data is held out. Add a train/ directory, or narrow --test or --validation. "
    "A single cloud needs no --test."
)


def _parse_patterns(text: str) -> list[str]:
    return [pattern.strip() for pattern in text.split(",") if pattern.strip()]


class _NameIndex:
    """Finds names by pattern, in any case. A glob is tested only on names with its prefix."""

    def __init__(self, names: Sequence[str]) -> None:
        self.indices_by_key: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self.indices_by_key.setdefault(name.lower(), []).append(index)
        self.sorted_keys = sorted(self.indices_by_key)

    def find_indices(self, pattern: str) -> list[int]:
        """Returns the indices of the names equal to `pattern`, or else of its glob matches."""
        if (pattern := pattern.lower()) in self.indices_by_key:
            return self.indices_by_key[pattern]
        prefix = re.split(r"[*?[]", pattern)[0]
        start, end = (
            search(self.sorted_keys, prefix, key=lambda key: key[: len(prefix)])
            for search in (bisect.bisect_left, bisect.bisect_right)
        )
        keys = fnmatch.filter(self.sorted_keys[start:end], pattern)
        return [index for key in keys for index in self.indices_by_key[key]]


def matches_patterns(name: str, patterns: str) -> bool:
    """Returns whether `name` matches any of the comma-separated glob `patterns`, in any case."""
    return any(map(_NameIndex([name]).find_indices, _parse_patterns(patterns)))


def _get_directory_split(name: str) -> str | None:
    """Returns the split that the first directory in `name` stands for, as in `val/a`."""
    directory, separator, _ = name.partition("/")
    return constants.SPLIT_BY_DIRECTORY.get(directory.lower()) if separator else None


def is_filesystem_path(data: str) -> bool:
    return data not in ("", SYNTHETIC, IN_MEMORY)


def resolve_data_path(data: str) -> str:
    """Returns a value of `data` that does not depend on the working directory."""
    return str(Path(data).expanduser().absolute()) if is_filesystem_path(data) else data


@dataclasses.dataclass(frozen=True)
class RandomOrder:
    """A seeded order of `count` items."""

    count: int
    seed: int
    # With names, the row order has no effect, and a new row moves few items to another split.
    names: Collection[str] | None = None

    @functools.cached_property
    def ranks(self) -> np.ndarray:
        """Returns each item's index in the order."""
        if self.names is None:
            return np.random.default_rng(self.seed).permutation(self.count)
        keys = (f"{self.seed} {name}".encode() for name in self.names)
        hashes = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
        return np.frombuffer(hashes, "<u8").argsort().argsort()

    def draw_splits(self, is_validation: np.ndarray) -> np.ndarray:
        """Returns each item's split. If any `is_validation`, those replace the random ones."""
        ranks = self.ranks[~is_validation].argsort().argsort()
        quantiles = ranks / max(len(ranks) - 1, 1)
        split_ids = np.digitize(quantiles, np.cumsum(RANDOM_SPLIT_FRACTIONS)[:-1])
        choices = (TRAIN, TRAIN, TEST) if is_validation.any() else SPLIT_NAMES
        splits = np.full(self.count, VALIDATION)
        splits[~is_validation] = np.array(choices)[split_ids]
        return splits


@dataclasses.dataclass(frozen=True)
class Selection:
    """The path of the data, and comma-separated patterns for the names that are held out.

    >>> dg.Selection("scans", test="b*").divide(["a", "b1", "b2"])
    {'train': ['a'], 'validation': [], 'test': ['b1', 'b2']}
    """

    path: str
    test: str
    validation: str = ""
    arrays: Any = dataclasses.field(default=None, repr=False, compare=False)  # If IN_MEMORY.
    # Whether the dataset's own validation and test splits stay out of training despite a pattern.
    reserve_held_out: bool = True

    def with_overrides(
        self, data: Any = None, test: str | None = None, validation: str | None = None
    ) -> Self:
        """Returns a copy with each argument that is not None. `data` is a path, or arrays."""
        changes: dict[str, Any] = {"test": test, "validation": validation}
        changes = {name: value for name, value in changes.items() if value is not None}
        if isinstance(data, str | Path):
            changes |= {"path": resolve_data_path(str(data)), "arrays": None}
        elif data is not None:
            changes |= {"path": IN_MEMORY, "arrays": data}
        return dataclasses.replace(self, **changes)

    def check_data_available(self) -> None:
        if self.path == IN_MEMORY and self.arrays is None:
            raise InputError("The run's data was in memory. Pass it, or other data, as `data`.")

    def resolve_directory_patterns(
        self, names: Sequence[str], directory_splits: Sequence[str] = SPLIT_NAMES
    ) -> Self:
        """Returns a copy whose unset or default `test` matches `test/`, or is "" if unmatched."""
        if self.test not in ("", S3DIS_TEST):
            return self
        test_names = (name for name in names if _get_directory_split(name) == TEST)
        patterns = sorted({f"{name.partition('/')[0].lower()}/*" for name in test_names})
        if patterns and TEST in directory_splits:
            return dataclasses.replace(self, test=",".join(patterns))
        has_match = self.test and _NameIndex(names).find_indices(self.test)
        return self if has_match else dataclasses.replace(self, test="")

    def divide(
        self, names: Sequence[str], predefined_splits: np.ndarray | None = None
    ) -> dict[str, list[str]]:
        """Returns the names in each split, as `assign_splits` assigns them."""
        splits, _ = self.assign_splits(names, predefined_splits=predefined_splits)
        return {split: list(itertools.compress(names, splits == split)) for split in SPLIT_NAMES}

    def assign_splits(
        self,
        names: Sequence[str],
        label_counts: Sequence[int] | int = 1,
        directory_splits: Sequence[str] = SPLIT_NAMES,
        predefined_splits: np.ndarray | None = None,
        random_order: RandomOrder | None = None,
    ) -> tuple[np.ndarray, str]:
        """Returns the split of each label, and a description of the rule that assigned it.

        The order of precedence is: the patterns `test` and `validation`, directories such as
        `test/`, the dataset's predefined splits, and a random split. A pattern replaces the
        dataset's split of its name, whose other labels become UNASSIGNED.

        Args:
            names: The examples' names.
            label_counts: The number of labels in each example.
            directory_splits: The splits that a directory name can select.
            predefined_splits: The split of each label, or UNASSIGNED, if the dataset stores it.
            random_order: The order of the examples, or of a single example's labels.
        """
        test = self.resolve_directory_patterns(names, directory_splits).test
        by_directory = [_get_directory_split(name) for name in names]
        splits = np.array([s if s in directory_splits else TRAIN for s in by_directory], object)
        has_rule = predefined_splits is not None or test or self.test or self.validation
        if random_order and not has_rule:
            is_reserved = (splits == VALIDATION) & self.reserve_held_out
            splits = random_order.draw_splits(np.broadcast_to(is_reserved, random_order.count))
            fractions = "85/15" if is_reserved.any() else "70/15/15"
            rule = f"a random {fractions} split (seed {random_order.seed})"
            return splits.repeat(label_counts if len(names) > 1 else 1), rule

        if predefined_splits is None or TEST in splits:
            splits = splits.repeat(label_counts)
        else:
            splits = np.array(predefined_splits, object)
        if test or predefined_splits is None:
            is_test = self._match_test_names(test or self.test, names).repeat(label_counts)
            if not self.reserve_held_out:
                keeps_validation = predefined_splits is None and not self.validation
                keeps_validation &= VALIDATION not in splits[is_test]
                splits[(splits != VALIDATION) | (not keeps_validation)] = TRAIN
            _replace_split(splits, TEST, is_test, self.path)
        if self.validation:
            is_candidate = np.ones(len(names), bool)
            is_candidate[np.arange(len(names)).repeat(label_counts)[splits == TEST]] = False
            is_validation = is_candidate.copy()
            candidates = list(itertools.compress(names, is_candidate))
            is_validation[is_candidate] = self._match_names(VALIDATION, self.validation, candidates)
            _replace_split(splits, VALIDATION, is_validation.repeat(label_counts), self.path)
        return splits, f"the names {test}" if test else "the data's own split"

    def _match_test_names(self, patterns: str, names: Sequence[str]) -> np.ndarray:
        if not (is_test := self._match_names(TEST, patterns, names)).any():
            held_out = [name for name in names if _get_directory_split(name) == VALIDATION]
            example = f"'{held_out[0].partition('/')[0]}/*'" if held_out else names[-1]
            raise InputError(
                f"{self.path} has no test split. Pass a name such as --test={example} or a "
                "pattern with *, or move the test examples to a directory test/."
            )
        return is_test

    def _match_names(self, split: str, patterns: str, names: Sequence[str]) -> np.ndarray:
        """Returns a mask of the `names` that match. Rejects a pattern that matches none."""
        name_index, mask = _NameIndex(names), np.zeros(len(names), bool)
        for pattern in _parse_patterns(patterns):
            if not (indices := name_index.find_indices(pattern)):
                examples = ", ".join(dict.fromkeys([*names[:2], *names[-1:]]))
                raise InputError(
                    f"--{split}={pattern} matches none of the {len(names)} names available in "
                    f"{self.path}. They look like: {examples}."
                )
            mask[indices] = True
        return mask


def _replace_split(splits: np.ndarray, name: str, mask: np.ndarray, path: str) -> None:
    """Makes `mask` the split `name`, in place. Its other labels become UNASSIGNED."""
    if (is_displaced := (splits == name) & ~mask).any():
        log_once(f"--{name} omits part of the {name} split of {path}. That part is not used.")
    splits[is_displaced], splits[mask] = UNASSIGNED, name
