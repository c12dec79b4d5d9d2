import numpy as np

import deep_gcns_tf as dg


def test_array_split_counts_each_class_and_missing_labels():
    labels = np.array([[0, 2, 2, -1], [-1, -1, 2, 0]])
    split = dg.ArraySplit(np.zeros((2, 4, 3)), labels, ["a", "b", "c"])
    assert split.count_labels().tolist() == [2, 0, 3, 3]
