"""Tests the tables of a sweep's report."""

from types import SimpleNamespace

import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.sweeps import figures, tables
from deep_gcns_tf.sweeps.plans import Row


class FinishedJob(SimpleNamespace):
    __hash__, __eq__ = object.__hash__, object.__eq__


def make_job(row_number, test, validation=None, metric="miou", data="rooms", graphs=None):
    source, backbone = (graphs, dg.GCN()) if graphs else (dg.PointClouds(), dg.DeepGCN())
    experiment = dg.Experiment(source, backbone, data=data)
    result = {metric: test, "seconds": 60}
    if validation is not None:
        result["validation"] = {metric: validation}
    config, row = SimpleNamespace(experiment=experiment), Row(row_number, "", "a")
    return FinishedJob(row=row, name="a", config=config, metric=metric, result=result, status="")


def test_build_ablation_table_ranks_by_validation_and_not_by_test():
    jobs = [make_job(1, 90, 50), make_job(2, 10, 70), make_job(2, 20, 80), make_job(3, 50, 60)]
    table = tables.build_ablation_table(jobs)
    assert [(row["validation"], row["rank"]) for row in table] == [(50, 3), (75, 1), (60, 2)]
    assert table[1]["validation_spread"] == pytest.approx(10 / 2**0.5)
    summary = tables.summarize_ablations(table, dict.fromkeys([1, 2, 3], "a"))
    assert (summary[1]["validation"], summary[1]["test mIoU"]) == ("75.00 ± 7.07", "15.00 ± 7.07")
    (axes,) = figures.draw_ablation_bars(table, dict.fromkeys([1, 2, 3], "a")).axes
    assert [bar.get_width() for bar in axes.patches] == [50, 75, 60, 90, 15, 50]


def test_build_ablation_table_compares_only_rows_with_same_metric_and_data():
    jobs = [
        make_job(1, 50, 50),
        make_job(2, 99, 99, metric="roc_auc"),
        make_job(3, 98, 98, data="other"),
        make_job(4, 60, 40),
    ]
    table = tables.build_ablation_table(jobs)
    assert [row["delta"] for row in table] == [0, 0, 0, 10]
    assert [row["rank"] for row in table] == [1, None, None, 2]


@pytest.mark.parametrize("fields", [{"name": "citeseer"}, {"split_index": 1}])
def test_build_ablation_table_separates_datasets_and_splits_of_one_directory(fields):
    scores = [(dg.Graphs(), 80), (dg.Graphs(**fields), 70), (dg.Graphs(), 75)]
    jobs = [make_job(i, score, score, graphs=graphs) for i, (graphs, score) in enumerate(scores)]
    table = tables.build_ablation_table(jobs)
    assert [(row["delta"], row["rank"]) for row in table] == [(0, 1), (0, None), (-5, 2)]


def test_build_ablation_table_omits_validation_that_some_seeds_lack():
    (row,) = tables.build_ablation_table([make_job(1, 50, 50), make_job(1, 60)])
    assert (row["miou"], row["validation"]) == (55, None)
