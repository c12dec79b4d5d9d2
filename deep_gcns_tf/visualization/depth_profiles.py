"""Reads, writes and plots depth profiles: a run's statistics for each layer."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from deep_gcns_tf.errors import translate_read_errors
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.utils import files

PROFILES_FILE = "depth.csv"
MAX_PROFILES = 6
TITLES = {
    "gradient_norm": "Gradient norm",
    "effective_rank": "Effective rank of the features",
    "receptive_field": "Distance to neighbors (S3DIS: m)",
}

# A row for each layer, and a column for each statistic that the run has.
Profile: TypeAlias = pd.DataFrame
Profiles = dict[int, Profile]  # By step, in order.


class Curve(NamedTuple):
    label: str
    profile: Profile
    color: Any
    linestyle: str = "-"


class _MinorTickFormatter(ticker.LogFormatter):
    """Labels the same ticks as `LogFormatter`, which rounds a value below 1 to one digit."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def read_profiles(run: RunDirectory) -> Profiles:
    path = run.tensorboard_directory / PROFILES_FILE
    if not path.exists():
        return {}
    with translate_read_errors(path, "a run's depth profiles"):
        table = pd.read_csv(path, index_col=["step", "layer"])
        return {step: table.loc[step].dropna(axis=1, how="all") for step in table.index.unique(0)}


def write_profiles(run: RunDirectory, profiles: Profiles) -> None:
    table = pd.concat(profiles, names=["step", "layer"])
    csv = table.to_csv(float_format="%.6g", lineterminator="\n")
    files.write_text(run.tensorboard_directory / PROFILES_FILE, csv)


def subsample_profiles(profiles: Profiles) -> Profiles:
    """Returns at most MAX_PROFILES: the first, the last, and evenly spaced ones between."""
    steps = sorted(profiles)
    while len(steps) > MAX_PROFILES:
        gaps_if_dropped = np.subtract(steps[2:], steps[:-2])
        del steps[1 + gaps_if_dropped.argmin()]
    return {step: profiles[step] for step in steps}


def list_statistics(curves: Sequence[Curve]) -> list[str]:
    return [name for name in TITLES if any(name in curve.profile for curve in curves)]


def plot_profiles(panels: Iterable[Axes], curves: Sequence[Curve]) -> list[Line2D]:
    """Fills a panel for each of the curves' statistics, and returns a legend's handles."""
    handles = {}
    for axes, name in zip(panels, list_statistics(curves), strict=True):
        for label, profile, color, linestyle in curves:
            if name in profile:
                style = {"color": color, "linestyle": linestyle, "marker": ".", "markersize": 4}
                (handles[label],) = axes.plot(profile[name], label=label, **style)
        if name == "gradient_norm" and axes.dataLim.ymax > 0:
            axes.set_yscale("log", nonpositive="mask")
            # Plain text, since typesetting exponents takes longer than the rest of the figure.
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(_MinorTickFormatter())
        else:
            axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set_title(TITLES[name], size=10, y=1)
        axes.set_xlabel("layer")
        axes.grid(alpha=0.3)
    return [handles[curve.label] for curve in curves]


def draw_profile_history(profiles: Profiles) -> Figure:
    """Plots one curve for each step. Later steps are darker."""
    colors = matplotlib.colormaps["viridis"](np.linspace(0, 0.85, len(profiles)))[::-1]
    curves = [
        Curve(f"step {step:,}", profile, color)
        for (step, profile), color in zip(profiles.items(), colors, strict=True)
    ]
    panel_count = len(list_statistics(curves))
    height = 2.2 * panel_count + 0.5
    figure = Figure((3.5, height))  # As narrow as TensorBoard's cards.
    # Fixed margins, since a layout engine draws everything twice.
    margins = {"left": 0.2, "right": 0.96, "bottom": 1 / height, "top": 1 - 0.3 / height}
    panels = figure.subplots(panel_count, squeeze=False, gridspec_kw={**margins, "hspace": 0.55})
    handles = plot_profiles(panels.ravel(), curves)
    figure.legend(handles=handles, loc="lower center", ncols=3, frameon=False, fontsize=7)
    return figure
