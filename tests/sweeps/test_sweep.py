"""Tests the `sweep` command."""

import csv
import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from deep_gcns_tf.runs import lock
from deep_gcns_tf.sweeps import report, subprocesses, tables
from deep_gcns_tf.sweeps.report import _save_with_caption
from tests.fast_training import (
    LINEAR_HEAD_BINDINGS,
    fast_training,  # noqa: F401
)
from tests.helpers import (
    make_gin_flags,
    read_metrics,
    run_cli,
    run_cli_expect_error,
    run_cli_expect_success,
)

BLOCK_FLAGS = make_gin_flags(*LINEAR_HEAD_BINDINGS)


@pytest.fixture
def report_figures(monkeypatch):
    """Restores the saving of a report's figures, which `fast_training` disables."""
    monkeypatch.setattr(report, "_save_with_caption", _save_with_caption)


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_sweep_continues_after_failure_and_skips_finished_runs(rooms, tmp_path):
    (tmp_path / "=wide.gin").write_text("include 'resgcn7.gin'\nDILATIONS = 100\n")
    flags = [f"--data={rooms}", f"--run_dir={tmp_path}", "--max_steps=2", *BLOCK_FLAGS]
    command = ["sweep", tmp_path / "=wide.gin", "resgcn7", *flags]
    assert run_cli(*command).code == 2
    rejected_row, finished_row = read_csv(tmp_path / "sweep.csv")
    assert rejected_row["config"] == "'=wide" and rejected_row["status"].startswith("refused: ")
    assert "dilation 100" in rejected_row["status"]
    metrics = read_metrics(tmp_path / "resgcn7/seed_0")
    assert (finished_row["miou"], finished_row["paper_miou"]) == (f"{metrics['miou']:.2f}", "48.95")
    text = (tmp_path / "sweep.md").read_text()
    assert all(
        condition in text for condition in ("NUM_POINTS=64", "--max_steps=2", "30 blocks of 64")
    )

    modified_ns = (tmp_path / "resgcn7/seed_0/run.json").stat().st_mtime_ns
    run_cli_expect_success(*command, "--rows=2")
    assert (tmp_path / "resgcn7/seed_0/run.json").stat().st_mtime_ns == modified_ns
    states = [
        line.split()[1] for line in run_cli_expect_success("status", tmp_path).splitlines()[1:]
    ]
    assert states == ["failed", "finished"]


def test_sweep_reuses_table1_runs_for_figure1(rooms, tmp_path, in_process_jobs, report_figures):
    flags = [f"--data={rooms}", f"--run_dir={tmp_path}", "--max_steps=2", *BLOCK_FLAGS]
    run_cli_expect_success("sweep", "table1", "--rows=1", "--seeds=0-1", *flags)
    assert "[1/" not in run_cli_expect_success("sweep", "figure1", "--rows=1", *flags)
    for suffix in "png", "pdf":
        assert all((tmp_path / f"figure{number}.{suffix}").exists() for number in (1, 4, 5))
    table = read_csv(tmp_path / "table1.csv")
    mious = [json.loads(path.read_text())["miou"] for path in tmp_path.glob("*/*/metrics.json")]
    assert float(table[0]["miou"]) == pytest.approx(sum(mious) / 2, abs=0.01)
    assert float(table[0]["spread"]) == pytest.approx(abs(mious[0] - mious[1]) / 2**0.5, abs=0.01)
    assert (len(table), table[3]["paper_delta"], table[3]["status"]) == (
        20,
        "-12.18",
        "not started",
    )


def test_sweep_table2_pools_and_averages_folds(rooms, tmp_path, in_process_jobs):
    flags = [f"--data={rooms}", f"--run_dir={tmp_path}", "--max_steps=2"]
    run_cli_expect_success("sweep", "table2", "--rows=7-12", *flags, *BLOCK_FLAGS)
    folds = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("*/*/metrics.json"))]
    assert [fold["test"] for fold in folds] == [f"Area_{area}_*" for area in range(1, 7)]
    rows = {(row["config"], row["scores"]): row for row in read_csv(tmp_path / "table2.csv")}
    pooled = np.sum([fold["confusion"] for fold in folds], axis=0)
    floor = 100 * pooled[1, 1] / (pooled[1].sum() + pooled[:, 1].sum() - pooled[1, 1])
    assert float(rows["dgcnn", "pooled"]["floor"]) == pytest.approx(floor, abs=0.01)
    mean = np.mean([fold["miou"] for fold in folds])
    assert float(rows["dgcnn", "mean of folds"]["miou"]) == pytest.approx(mean, abs=0.01)
    assert (rows["resgcn28", "pooled"]["miou"], rows["resgcn28", "paper"]["miou"]) == (
        "",
        "60.00",
    )


def test_describe_rank_correlation_matches_formula_and_requires_ten_rows():
    measured = [2, 1, *range(3, 11), None]
    table = [{"miou": miou, "paper_miou": index} for index, miou in enumerate(measured)]
    expected = 1 - 6 * 2 / (10 * 99)
    assert tables.describe_rank_correlation(table).endswith(f"10 rows): {expected:.2f}")
    assert tables.describe_rank_correlation(table[1:]) is None


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["table1", "--rows=21"], "--rows"),
        (["table2", "--test=Area_1_*"], "six areas"),
        (["table3", "--data=/no/such/directory"], "does not exist"),
        (["resgcn7", "--data=/no/such/directory", "--dry_run"], "does not exist"),
        (["table3", "--gin_param=NUM_LAYER=3"], "NUM_LAYERS"),
    ],
)
def test_sweep_rejects_invalid_input_before_writing(tmp_path, args, message):
    assert message in run_cli_expect_error("sweep", *args, f"--run_dir={tmp_path}")
    assert not list(tmp_path.iterdir())


def test_sweep_vary_trains_each_value(tmp_path, in_process_jobs, report_figures):
    flags = f"--run_dir={tmp_path}", "--max_steps=2"
    run_cli_expect_success(
        "sweep", "demo_graph", "--vary=NUM_LAYERS=1,3", "--vary=NUM_FILTERS=4", *flags
    )
    table = read_csv(tmp_path / "sweep.csv")
    actual = [(row["layers"], row["filters"], row["status"]) for row in table]
    assert actual == [("1", "4", "finished"), ("3", "4", "finished")]
    assert (tmp_path / "sweep_curves.png").exists()
    assert all(row["validation"] and row["rank"] for row in table)
    assert report.RANK_NOTE in (tmp_path / "sweep.md").read_text()


def read_report_files(directory):
    names = "sweep.md", "sweep.csv", "sweep.tex", "sweep.sweep.json"
    return {name: (directory / name).read_text() for name in names}


def test_sweep_persists_flags_and_preserves_report(tmp_path, in_process_jobs):
    command = "sweep", "demo_graph", f"--run_dir={tmp_path}"
    flags = "--max_steps=2", "--vary=NUM_LAYERS=1,2", *make_gin_flags("NUM_FILTERS=4")
    run_cli_expect_success(*command, *flags, "--rows=1", "--seeds=3")
    assert "not started" in run_cli_expect_success("status", tmp_path).splitlines()[2]
    assert "--vary=NUM_LAYERS=1,2" in run_cli_expect_success(*command)
    table = read_csv(tmp_path / "sweep.csv")
    assert [(row["filters"], row["steps"], row["seed_list"]) for row in table] == [
        ("4", "2", "3")
    ] * 2

    expected_files = read_report_files(tmp_path)
    run_cli_expect_success(*command, "--report_only")
    assert "NUM_FILTERS" in run_cli_expect_error(*command, *make_gin_flags("NUM_FILTERS=5"))
    assert "past the 1 requested" in run_cli_expect_error(*command, "--max_steps=1")
    assert "report is unchanged" in run_cli_expect_error(*command, "--max_steps=9", "--report_only")
    failing_command = "sweep", "gcn_cora", "--data=synthetic", f"--run_dir={tmp_path}"
    assert "did not finish" in run_cli_expect_error(
        *failing_command, *make_gin_flags("GROUP_SIZE=9")
    )
    assert read_report_files(tmp_path) == expected_files


def test_sweep_separates_reports_and_flags_by_configs(tmp_path, in_process_jobs):
    run_flag = f"--run_dir={tmp_path}"
    run_cli_expect_success("sweep", "demo_graph", run_flag, "--max_steps=2")
    expected_files = read_report_files(tmp_path)
    other_command = "sweep", "base_graph", run_flag
    output = run_cli_expect_success(*other_command, "--data=synthetic", "--max_steps=1")
    assert "sweep_2.md" in output
    assert read_report_files(tmp_path) == expected_files
    assert "--max_steps=2" in run_cli_expect_success(
        "sweep", "demo_graph", run_flag, "--report_only"
    )
    assert "--max_steps=1" in run_cli_expect_success(*other_command, "--report_only")


def test_sweep_merges_seeds_and_skips_locked_runs(tmp_path, mock_subprocesses):
    for seed in 1, 0:
        with lock.Lock(tmp_path / f"demo_graph/seed_{seed}"):
            output = run_cli_expect_success(
                "sweep", "demo_graph", f"--run_dir={tmp_path}", f"--seeds={seed}"
            )
        assert "another process is training it" in output
    (row,) = read_csv(tmp_path / "sweep.csv")
    assert (row["seed_list"], row["status"]) == ("0; 1", "not started")


def test_sweep_deduplicates_rows_and_captions_overrides(
    rooms, tmp_path, in_process_jobs, report_figures, monkeypatch
):
    saved_figures = []
    monkeypatch.setattr(
        report.plots, "save_figure", lambda figure, path: saved_figures.append((figure, path))
    )
    flags = f"--data={rooms}", f"--run_dir={tmp_path}", "--max_steps=1"
    output = run_cli_expect_success("sweep", "resgcn7", "resgcn14", *flags, *BLOCK_FLAGS)
    assert len(list(tmp_path.glob("*/*/run.json"))) == 1 and "Rows 1, 2 have the same" in output
    assert [row["paper_miou"] for row in read_csv(tmp_path / "sweep.csv")] == ["48.95", "49.90"]
    figures = {path.name: figure for figure, path in saved_figures}
    for name in "sweep_bars.pdf", "sweep_rooms.png", "sweep_depth.pdf":
        assert "NUM_LAYERS=1" in figures[name].get_suptitle()
    ticks = [tick.get_text() for tick in figures["sweep_bars.pdf"].axes[0].get_yticklabels()]
    assert ticks[1].startswith("2. resgcn14* (") and ticks[1].endswith("layers 1)")
    assert r"NUM\_LAYERS=1" in (tmp_path / "sweep.tex").read_text()


def test_sweep_report_lists_each_planned_pyramid(rooms, tmp_path):
    flags = f"--data={rooms}", f"--run_dir={tmp_path}", "--vary=NUM_BLOCKS=1,2", "--report_only"
    run_cli_expect_success("sweep", "pyramid_small", *flags)
    table = read_csv(tmp_path / "sweep.csv")
    assert [(row["conv"], row["blocks"], row["status"]) for row in table] == [
        ("MaxDifference", "1", "not started"),
        ("MaxDifference", "2", "not started"),
    ]


def test_sweep_records_crash_regardless_of_its_message(tmp_path, monkeypatch):
    script = "import sys; sys.exit('Error: Another process is using it.')"  # Exits with 1.
    monkeypatch.setattr(subprocesses, "PROGRAM", [sys.executable, "-c", script])
    assert run_cli("sweep", "demo_graph", f"--run_dir={tmp_path}").code == 2
    (row,) = read_csv(tmp_path / "sweep.csv")
    assert row["status"].startswith("failed: exit code 1")


def test_sweep_reports_each_config_by_its_own_metric(molecules, tmp_path, in_process_jobs):
    data = shutil.copytree(molecules, tmp_path / "data")
    labels = pd.read_csv(data / "graphs.csv").rename(columns={"gold": "label"})
    labels[["graph", "label"]].to_csv(data / "graphs.csv", index=False)
    bindings = make_gin_flags("NUM_LAYERS=1", "NUM_FILTERS=4", "GROUP_SIZE=8")
    flags = f"--data={data}", "--max_steps=2", *bindings
    configs = "deepergcn_small", "gcn_whole_graphs"
    run_cli_expect_success("sweep", *configs, f"--run_dir={tmp_path}", *flags)
    table = read_csv(tmp_path / "sweep.csv")
    assert [row["metric"] for row in table] == ["roc_auc", "overall_accuracy"]
    for config, row in zip(configs, table, strict=True):
        result = json.loads((tmp_path / config / "seed_0/run.json").read_text())["result"]
        assert row[row["metric"]] == f"{result[row['metric']]:.2f}"
        assert row["validation"] == f"{result['validation'][row['metric']]:.2f}"
    assert "| test ROC-AUC | test overall accuracy |" in (tmp_path / "sweep.md").read_text()
    assert not any(table[0].get(column) for column in ("dynamic", "neighbors"))
