"""The order of precedence of split assignment."""

import collections
import fnmatch
from unittest import mock

import numpy as np
import pytest

from deep_gcns_tf.datasets.selection import RandomOrder, Selection
from deep_gcns_tf.errors import InputError

IN_DIRECTORIES = ["train/a", "val/b", "test/c"]


@pytest.mark.parametrize(
    ("names", "test", "expected", "expected_rule"),
    [
        (IN_DIRECTORIES, "*A", "test validation -", "the names *A"),
        (IN_DIRECTORIES, "val/*", "train test -", "the names val/*"),
        (IN_DIRECTORIES, "", "train validation test", "the names test/*"),
        (IN_DIRECTORIES, "Area_5_*", "train validation test", "the names test/*"),
        (["a", "b", "c"], "", "validation test train", "the data's own split"),
        (["a", "b", "c"], "Area_5_*", "validation test train", "the data's own split"),
        (["a", "b", "Area_5_c"], "Area_5_*", "validation - test", "the names Area_5_*"),
        (["a", "b", "c"], "c", "validation - test", "the names c"),
    ],
)
def test_assign_splits_follows_precedence(names, test, expected, expected_rule):
    splits, rule = Selection("data", test).assign_splits(
        names,
        predefined_splits=np.array(["validation", "test", "train"]),
        random_order=RandomOrder(3, seed=0),
    )
    assert ([split or "-" for split in splits], rule) == (expected.split(), expected_rule)


@pytest.mark.parametrize(("example_count", "label_count"), [(1, 200), (100, 2)])
def test_assign_splits_falls_back_to_random_split(example_count, label_count):
    order = RandomOrder(example_count if example_count > 1 else label_count, seed=3)
    splits, rule = Selection("data", "").assign_splits(
        list(map(str, range(example_count))), [label_count] * example_count, random_order=order
    )
    assert collections.Counter(splits) == {"train": 140, "validation": 30, "test": 30}
    assert (splits[::2] == splits[1::2]).all() == (example_count > 1)
    assert rule == "a random 70/15/15 split (seed 3)"


def test_assign_splits_rejects_validation_pattern_without_test_split():
    with pytest.raises(InputError, match="no test split"):
        Selection("data", "", "a").assign_splits(["a", "b"], random_order=RandomOrder(2, seed=0))


def test_divide_excludes_test_names_from_validation():
    splits = Selection("data", "b1", "b*").divide(["b3", "a", "b1", "b2"])
    assert splits == {"train": ["a"], "validation": ["b3", "b2"], "test": ["b1"]}


@pytest.mark.parametrize(
    ("predefined", "expected"),
    [
        ("train train test", {"train": ["a"], "validation": ["b1"], "test": ["b2"]}),
        ("validation train test", {"train": [], "validation": ["b1"], "test": ["b2"]}),
    ],
)
def test_divide_applies_validation_pattern_to_predefined_splits(predefined, expected):
    selection = Selection("data", "", "b*")
    assert selection.divide(["a", "b1", "b2"], np.array(predefined.split())) == expected


def test_divide_keeps_rest_of_validation_directory_out_of_training():
    splits = Selection("data", "val/b").divide(["train/a", "val/b", "val/c"])
    assert splits == {"train": ["train/a"], "validation": ["val/c"], "test": ["val/b"]}


@pytest.mark.parametrize("reserve_held_out", [True, False])
def test_assign_splits_reserves_validation_directory_in_random_split(reserve_held_out):
    names = [f"{directory}/{index}" for directory in ("train", "val") for index in range(20)]
    selection = Selection("data", "", reserve_held_out=reserve_held_out)
    splits, _ = selection.assign_splits(names, random_order=RandomOrder(40, 0, names))
    assert (splits[20:] == "validation").all() == reserve_held_out
    assert (splits == "test").sum() == (3 if reserve_held_out else 6)


@pytest.mark.parametrize(
    ("names", "test", "validation", "predefined", "expected_train"),
    [
        (IN_DIRECTORIES, "*a", "", None, ["test/c"]),
        (IN_DIRECTORIES, "", "*a", None, ["val/b"]),
        ([*IN_DIRECTORIES, "val/d"], "*b", "", None, ["train/a", "test/c", "val/d"]),
        (["a", "b", "c"], "c", "", np.array(["validation", "test", "train"]), ["a", "b"]),
    ],
)
def test_divide_trains_on_held_out_splits_unless_reserved(
    names, test, validation, predefined, expected_train
):
    selection = Selection("data", test, validation, reserve_held_out=False)
    assert selection.divide(names, predefined)["train"] == expected_train


def test_divide_matches_literal_name_with_brackets():
    names = ["tile[1]", "tile1", "tile2"]
    assert Selection("data", "Tile[1]").divide(names)["test"] == ["tile[1]"]
    assert Selection("data", "tile[12]").divide(names)["test"] == ["tile1", "tile2"]


@pytest.mark.parametrize("suffix", ["_a", "_*"])
def test_divide_tests_each_name_at_most_once_for_listed_names(monkeypatch, suffix):
    def filter_names(names, pattern):
        return [name for name in names if fnmatch.fnmatchcase(name, pattern)]

    names = [f"{index}_a" for index in range(1000)]
    monkeypatch.setattr(fnmatch, "filter", filter_names)
    monkeypatch.setattr(fnmatch, "fnmatchcase", mock.Mock(wraps=fnmatch.fnmatchcase))
    patterns = ",".join(f"{index}{suffix}" for index in range(100))
    assert Selection("data", patterns).divide(names)["test"] == names[:100]
    assert fnmatch.fnmatchcase.call_count <= 100
