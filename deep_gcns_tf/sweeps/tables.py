"""Builds the tables that compare a sweep's results with the paper's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats

from deep_gcns_tf.datasets.clouds import s3dis
from deep_gcns_tf.sweeps.jobs import Job, group_by_row, group_jobs
from deep_gcns_tf.sweeps.plans import PAPER_SIX_FOLDS
from deep_gcns_tf.sweeps.table_formats import Table, format_cell, get_title
from deep_gcns_tf.tasks.metrics import ConfusionMetrics
from deep_gcns_tf.utils.constants import VALIDATION

ACCURACY_METRICS = "accuracy", "overall_accuracy"  # As the main metric, they need no second column.
MIN_ROWS_TO_CORRELATE = 10  # With fewer, chance alone often gives 0.6 or more.
_SUMMARY_TITLES = {"delta": "change", "paper_miou": "paper", "paper_delta": "paper's change"}


def _compute_mean_and_std(values: Sequence[float]) -> tuple[float | None, float | None]:
    mean = float(np.mean(values)) if values else None
    return mean, float(np.std(values, ddof=1)) if len(values) > 1 else None


def _list_results(jobs: Sequence[Job]) -> list[dict[str, Any]]:
    return [result for job in jobs if (result := job.result)]


def _join_statuses(jobs: Sequence[Job]) -> str:
    return "; ".join(dict.fromkeys(job.status for job in jobs))


def _build_ablation_row(jobs: Sequence[Job]) -> dict[str, Any]:
    job, experiment, results = jobs[0], jobs[0].config.experiment, _list_results(jobs)
    metric = next((job for job in jobs if job.result), job).metric
    mean, std = _compute_mean_and_std([result[metric] for result in results])
    # A mean over only some of the seeds would not be comparable with the other rows.
    validated = results if all(VALIDATION in result for result in results) else []
    validation, validation_std = _compute_mean_and_std([r[VALIDATION][metric] for r in validated])
    accuracies = [result["overall_accuracy"] for result in results if "overall_accuracy" in result]
    accuracy, accuracy_std = _compute_mean_and_std(accuracies)
    minutes, _ = _compute_mean_and_std([result["seconds"] / 60 for result in results])
    row = {
        "row": job.row.number,
        "group": job.row.group or None,
        "config": job.name,
        metric: mean,
        "spread": std,
        "delta": None,
        "paper_miou": None if job.row.bindings else experiment.paper_miou,
        "paper_delta": None,
    }
    if metric not in ACCURACY_METRICS:
        row |= {"accuracy": accuracy, "accuracy_spread": accuracy_std}
    row |= experiment.describe_backbone()
    row |= {"metric": metric, VALIDATION: validation, "validation_spread": validation_std}
    status = _join_statuses(jobs)
    return row | {"rank": None, "seeds": len(results), "minutes": minutes, "status": status}


def _add_deltas(rows: Table, column: str, delta_column: str) -> None:
    reference = rows[0][column]
    for row in rows:
        if None not in (row[column], reference):
            row[delta_column] = row[column] - reference


def _add_validation_ranks(rows: Table, higher_is_better: bool) -> None:
    validated = [row for row in rows if row[VALIDATION] is not None]
    scores = [-row[VALIDATION] if higher_is_better else row[VALIDATION] for row in validated]
    if len(scores) > 1:
        for row, rank in zip(validated, scipy.stats.rankdata(scores, "min"), strict=True):
            row["rank"] = int(rank)


def _get_dataset_key(job: Job) -> tuple[Any, ...]:
    """Returns the selection, `name` and `split_index`, since a directory can have several."""
    experiment = job.config.experiment
    fields = (getattr(experiment.source, field, None) for field in ("name", "split_index"))
    return experiment.selection, *fields


def build_ablation_table(jobs: Sequence[Job]) -> Table:
    """Averages each row over seeds, and compares the rows that have the same metric and data.

    `spread` is the standard deviation, `delta` is the difference from the first such row, and
    `rank` orders them by validation score.
    """
    rows = {group[0]: _build_ablation_row(group) for group in group_by_row(jobs)}
    for group in group_jobs(list(rows), lambda job: (rows[job]["metric"], _get_dataset_key(job))):
        comparable_rows = [rows[job] for job in group]
        _add_deltas(comparable_rows, comparable_rows[0]["metric"], "delta")
        _add_deltas(comparable_rows, "paper_miou", "paper_delta")
        _add_validation_ranks(comparable_rows, group[0].config.experiment.task.higher_is_better)
    return list(rows.values())


def describe_rank_correlation(table: Table) -> str | None:
    """Returns Spearman's correlation as text, if enough rows have a measured and a paper's mIoU."""
    rows = [row for row in table if None not in (row.get("miou"), row["paper_miou"])]
    measured, published = [row["miou"] for row in rows], [row["paper_miou"] for row in rows]
    if len(rows) < MIN_ROWS_TO_CORRELATE or len(set(measured)) == 1:
        return None
    rho = scipy.stats.spearmanr(measured, published).statistic
    return f"Rank correlation with the paper (Spearman, {len(rows)} rows): {rho:.2f}"


def _load_scores(jobs: Sequence[Job]) -> list[ConfusionMetrics]:
    return [ConfusionMetrics.from_json(result) for result in _list_results(jobs)]


def _list_metrics(scores: ConfusionMetrics) -> list[float]:
    return [scores.overall_accuracy, scores.miou, *scores.iou]


def _average_columns(rows: Sequence[Sequence[float]]) -> list[float]:
    return list(pd.DataFrame(rows).mean())  # Skips NaN, the IoU of an absent class.


def build_six_fold_table(jobs: Sequence[Job]) -> Table:
    """Lists each fold, then all folds pooled and averaged for the seeds that have finished all."""
    class_names = jobs[0].config.experiment.source.class_names  # type: ignore[attr-defined]
    table: Table = []

    def add_row(config: str, label: str, by_seed: Sequence[Sequence[float]], status: str) -> None:
        means = _average_columns(by_seed) if by_seed else [np.nan] * (2 + len(class_names))
        accuracy, miou, *iou = (None if np.isnan(mean) else float(mean) for mean in means)
        _, std = _compute_mean_and_std([metrics[1] for metrics in by_seed])
        row = {"config": config, "scores": label, "accuracy": accuracy, "miou": miou, "spread": std}
        table.append(row | dict(zip(class_names, iou, strict=True)) | {"status": status})

    for config_jobs in group_jobs(jobs, lambda job: job.row.config):
        config = config_jobs[0].config.name
        for fold in group_by_row(config_jobs):
            by_seed = list(map(_list_metrics, _load_scores(fold)))
            add_row(config, f"Area {fold[0].row.area}", by_seed, _join_statuses(fold))

        seed_groups = group_jobs(config_jobs, lambda job: job.seed)
        pooled, averaged = [], []
        for folds in map(_load_scores, seed_groups):
            if len(folds) == 6:
                confusion = np.sum([scores.confusion for scores in folds], axis=0)
                pooled.append(_list_metrics(ConfusionMetrics(confusion, class_names)))
                averaged.append(_average_columns([_list_metrics(scores) for scores in folds]))
        minutes = sum(result["seconds"] for result in _list_results(config_jobs)) / 60
        status = f"{len(pooled)} of {len(seed_groups)} seeds, {minutes:.1f} minutes"
        add_row(config, "pooled", pooled, status)
        add_row(config, "mean of folds", averaged, status)
        if tuple(class_names) == s3dis.CLASS_NAMES:
            add_row(config, "paper", [PAPER_SIX_FOLDS[config]], "full S3DIS")
    return table


def _format_mean_and_std(
    row: dict[str, Any], column: str, std_column: str = "spread"
) -> str | None:
    if row[column] is None:
        return None
    std = "" if row[std_column] is None else f" ± {format_cell(row[std_column])}"
    return format_cell(row[column]) + std


def summarize_ablations(table: Table, labels: dict[int, str]) -> Table:
    """Returns the main columns of the finished rows, which `labels` names by row number."""
    has_seeds = any(row["seeds"] > 1 for row in table)
    prefix = "test " if any(row[VALIDATION] is not None for row in table) else ""
    titles = {row["metric"]: prefix + get_title(row["metric"]) for row in table}
    return [
        {
            "row": row["row"],
            "config": labels[row["row"]],
            "rank": row["rank"],
            VALIDATION: _format_mean_and_std(row, VALIDATION, "validation_spread"),
            **dict.fromkeys(titles.values()),
            titles[row["metric"]]: _format_mean_and_std(row, row["metric"]),
            **{title: row[column] for column, title in _SUMMARY_TITLES.items()},
            "seeds": row["seeds"] if has_seeds else None,
        }
        for row in table
        if row["row"] in labels
    ]


def summarize_six_folds(table: Table, labels: dict[str, str]) -> Table:
    """Returns the main columns of the finished rows, which `labels` names by config."""
    summary = []
    for row in table:
        if row["config"] in labels and row["miou"] is not None:
            cells = {"miou": _format_mean_and_std(row, "miou"), "spread": None, "status": None}
            if row["scores"] != "paper":
                cells["config"] = labels[row["config"]]
            summary.append({get_title(column): value for column, value in (row | cells).items()})
    return summary
