"""Draws the paper's figures from a sweep's runs."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

from deep_gcns_tf.sweeps.jobs import Job, group_by_row
from deep_gcns_tf.sweeps.table_formats import Table, get_title
from deep_gcns_tf.sweeps.tables import ACCURACY_METRICS
from deep_gcns_tf.utils.colors import get_class_colors
from deep_gcns_tf.utils.constants import TEST, VALIDATION
from deep_gcns_tf.visualization import depth_profiles
from deep_gcns_tf.visualization.plots import add_legend, draw_clouds

LEGEND_COLUMNS = 4


def _read_smoothed_loss(jobs: Sequence[Job]) -> pd.Series:
    """Returns the loss averaged over `jobs` and over a window of a tenth of the run."""
    losses = [pd.read_csv(job.run_directory.history_path, index_col=0)["loss"] for job in jobs]
    loss = pd.concat(losses, axis=1).mean(axis=1)
    return loss.rolling(max(len(loss) // 10, 1), min_periods=1).mean()


def draw_loss_curves(jobs: Sequence[Job], table: Table) -> Figure:
    """Draws Figure 1: training loss by depth, without and with residual connections."""
    figure = Figure((10, 4.2), layout="constrained")
    panels = dict(zip(["plain", "residual"], figure.subplots(1, 2, sharey=True), strict=True))
    depths = sorted({row["layers"] for row in table})
    pairs = zip(table, group_by_row(jobs), strict=True)
    drawn_paths = set()  # Several rows may refer to one run.
    for row, row_jobs in sorted(pairs, key=lambda pair: pair[0]["layers"]):
        finished = [job for job in row_jobs if job.result]
        if finished and finished[0].path not in drawn_paths and row["connection"] in panels:
            drawn_paths.add(finished[0].path)
            color, label = f"C{depths.index(row['layers'])}", f"{row['layers']} layers"
            panels[row["connection"]].plot(_read_smoothed_loss(finished), color=color, label=label)
    for axes, preposition in zip(panels.values(), ["Without", "With"], strict=True):
        axes.set(title=f"{preposition} residual connections", xlabel="step")
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend()
    panels["plain"].set(ylabel="training loss (running mean)", ylim=(0, None))
    return figure


def _get_column(table: Table, name: str) -> np.ndarray:
    return np.array([row.get(name) for row in table], float)  # None becomes NaN.


def _add_score_columns(table: Table) -> tuple[Table, str]:
    """Returns the rows with their main metric as `test`, and a title that names those metrics."""
    title = " or ".join(dict.fromkeys(get_title(row["metric"]) for row in table))
    return [row | {TEST: row[row["metric"]]} for row in table], title


def _has_values(table: Table, column: str) -> bool:
    return not np.isnan(_get_column(table, column)).all()


def draw_ablation_bars(table: Table, labels: dict[int, str]) -> Figure:
    """Draws Figure 5: the scores of each row in `labels`, beside the paper's."""
    table, title = _add_score_columns([row for row in table if row["row"] in labels])
    series = [
        (VALIDATION, "validation_spread", "ours, validation", "C1"),
        (TEST, "spread", "ours, test", "C0"),
    ]
    if title == get_title("miou"):
        series.append(("paper_miou", "", "paper (unchanged config, full S3DIS, 100 epochs)", "0.7"))
    series = [item for item in series if _has_values(table, item[0])]

    names = [f"{row['row']}. {labels[row['row']]}" for row in table]
    width = max(8, 4 + 0.09 * max(map(len, names)))
    figure = Figure((width, 1.3 + 0.18 * max(len(series), 2) * len(table)), layout="constrained")
    axes, ticks = figure.subplots(), np.arange(len(table))
    height = 0.8 / max(len(series), 2)
    for index, (column, std_column, label, color) in enumerate(series):
        positions = ticks + height * (index - (len(series) - 1) / 2)
        stds = np.nan_to_num(_get_column(table, std_column))
        values, errors = _get_column(table, column), stds if stds.any() else None
        bars = axes.barh(positions, values, height, xerr=errors, label=label, color=color)
        axes.bar_label(bars, fmt="%#.3g", padding=2, size=7)
    if len(series) > 1:
        add_legend(figure, *axes.get_legend_handles_labels(), max_columns=len(series))
    axes.set_yticks(ticks, names, parse_math=False)
    axes.set(xlabel=title, ylim=(len(table) - 0.4, -0.6))
    axes.margins(x=0.08)
    return figure


def _escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")


def draw_metric_curves(jobs: Sequence[Job], table: Table, label_suffix: str) -> Figure:
    """Plots metrics against the first varied setting, one curve per value of the remaining ones."""
    table, metric_title = _add_score_columns(table)
    curves: dict[str, Table] = {}
    for row, (job, *_) in zip(table, group_by_row(jobs), strict=True):
        setting, value = job.row.bindings[0].split("=", 1)
        label = " ".join([job.config.name + label_suffix, *job.row.bindings[1:]])
        curves.setdefault(label, []).append(row | {"x": _escape_mathtext(value)})

    panels = [(f"test {metric_title}", TEST, "spread")]
    if _has_values(table, VALIDATION):
        panels.insert(0, (f"validation {metric_title}", VALIDATION, "validation_spread"))
    elif jobs[0].metric not in ACCURACY_METRICS and _has_values(table, "accuracy"):
        panels.insert(0, ("test overall accuracy", "accuracy", "accuracy_spread"))
    figure = Figure((10, 4.2 + 0.25 * (len(curves) // LEGEND_COLUMNS)), layout="constrained")
    for index, (title, column, std_column) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), index)
        for rows in curves.values():
            x, errors = [row["x"] for row in rows], np.nan_to_num(_get_column(rows, std_column))
            axes.errorbar(x, _get_column(rows, column), errors, fmt="o-")
        axes.set(xlabel=setting, ylabel=title)
        axes.grid(alpha=0.3)
    lines = [line for line, *_ in axes.containers]
    add_legend(figure, lines, list(curves), LEGEND_COLUMNS)
    return figure


def draw_predictions(jobs: Sequence[Job], labels: dict[int, str]) -> Figure | None:
    """Draws Figure 4: colors, ground truth, and each model's prediction for the same points."""
    runs = {textwrap.fill(labels[job.row.number], 40): job.run_directory for job in jobs}
    runs = {label: run for label, run in runs.items() if run.scenes_path.exists()}
    if not runs:
        return None
    scenes_by_label = {label: run.read_scenes() for label, run in runs.items()}
    first_label, rows = next(iter(runs)), []
    for index, reference in enumerate(scenes_by_label[first_label]):
        panels = {} if reference.colours is None else {reference.name: reference.colours}
        panels["truth"] = reference.labels
        for label, scenes in scenes_by_label.items():
            if index < len(scenes) and np.array_equal(scenes[index].positions, reference.positions):
                panels[label] = scenes[index].predictions
        rows.append((reference.positions, panels))
    figure = draw_clouds(rows, runs[first_label].record.schema.class_names)
    for points in figure.findobj(PathCollection):
        points.set_rasterized(True)  # Otherwise a PDF stores each point as a vector object.
    return figure


def draw_depth_profiles(jobs: Sequence[Job], labels: dict[int, str]) -> Figure | None:
    """Plots each finished row's last profile, averaged over seeds. Plain networks are dashed."""
    profiles_by_label: dict[str, list[depth_profiles.Profile]] = {}
    styles = {}
    for job in jobs:
        if job.result and (profiles := depth_profiles.read_profiles(job.run_directory)):
            label = f"{job.row.number}. {labels[job.row.number]}"
            profiles_by_label.setdefault(label, []).append(profiles[max(profiles)])
            is_plain = job.config.experiment.backbone.describe().get("connection") == "plain"
            styles[label] = "--" if is_plain else "-"
    if not styles:
        return None

    colors = get_class_colors(np.arange(len(styles)))  # Distinct for all 20 rows of Table 1.
    curves = [
        depth_profiles.Curve(label, pd.concat(frames).groupby("layer").mean(), color, styles[label])
        for (label, frames), color in zip(profiles_by_label.items(), colors, strict=True)
    ]
    figure = Figure((11, 3.8 + 0.25 * (len(curves) // LEGEND_COLUMNS)), layout="constrained")
    panels = figure.subplots(1, len(depth_profiles.list_statistics(curves)), squeeze=False)
    handles = depth_profiles.plot_profiles(panels.ravel(), curves)
    add_legend(figure, handles, list(styles), LEGEND_COLUMNS)
    return figure
