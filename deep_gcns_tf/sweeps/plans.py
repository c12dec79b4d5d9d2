"""The runs that make up each of the paper's tables and figures."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from deep_gcns_tf.errors import InputError


class Row(NamedTuple):
    number: int  # As printed in the table, from 1.
    group: str
    config: str
    area: int | None = None  # The test area, in six-fold cross-validation.
    bindings: tuple[str, ...] = ()  # From `--vary`.


def _make_rows(groups: dict[str, str]) -> list[Row]:
    pairs = [(group, name) for group, names in groups.items() for name in names.split()]
    return [Row(number, *pair) for number, pair in enumerate(pairs, 1)]


TABLE1 = _make_rows(
    {
        "Reference": "resgcn28",
        "Dilation": "resgcn28_no_stochastic resgcn28_no_dilation plaingcn28",
        "Fixed k-NN": "resgcn28_fixed_knn plaingcn28_fixed_knn",
        "Connections": "densegcn28 plaingcn28_dilated plaingcn56_dilated plaingcn14_dilated "
        "plaingcn7_dilated",
        "Neighbors": "resgcn28_k8 resgcn28_k4",
        "Depth": "resgcn56 resgcn14 resgcn7",
        "Width": "resgcn28w resgcn28_k32_f32 resgcn28_f32 resgcn28_f16",
    }
)
TABLE3 = _make_rows(
    {"Variants": "resgcn28 plaingcn28 resgraphsage28 resgraphsage28_normalized resgin28 resmrgcn28"}
)
TABLE2 = [
    Row(6 * index + area, "Six folds", config, area)
    for index, config in enumerate(["resgcn28", "dgcnn"])
    for area in range(1, 7)
]
FIGURE1 = [TABLE1[number - 1] for number in (1, 8, 9, 10, 11, 14, 15, 16)]
PLANS = {"table1": TABLE1, "table2": TABLE2, "table3": TABLE3, "figure1": FIGURE1}

FIGURE4_CONFIGS = "plaingcn28", "resgcn28", "densegcn28"

# Overall accuracy (Table 2), then mIoU and each class's IoU (Table 4).
PAPER_SIX_FOLDS = {
    "resgcn28": (85.9, 60.0, 93.1, 95.3, 78.2, 33.9, 37.4, 56.1, 68.2, 64.9, 61.0, 34.6, 51.5, 51.1, 54.4),  # noqa: E501
    "dgcnn": (84.1, 56.3, 92.7, 93.6, 77.5, 32.0, 36.3, 52.5, 63.7, 61.1, 60.2, 20.5, 47.7, 42.7, 51.5),  # noqa: E501
}  # fmt: skip


def choose_plan(names: list[str], varied: Sequence[list[str]] = ()) -> tuple[str, list[Row]]:
    """Returns the name and rows of a paper's sweep, or of the grid of `names` and `varied`."""
    if len(names) == 1 and names[0].lower() in PLANS and not varied:
        return names[0].lower(), PLANS[names[0].lower()]
    if PLANS.keys() & set(names):
        raise InputError(f"{', '.join(PLANS)} take no other names or --vary. Received {names}.")
    configs = [config for name in names for config in name.split(",") if config]
    if not configs:
        raise InputError(f"Pass a config or one of {', '.join(PLANS)}. Received {names}.")
    if len({Path(config).stem for config in configs}) < len(configs):
        raise InputError(f"Configs need distinct file names, which name their runs: {configs}.")
    grid = itertools.product(configs, itertools.product(*varied))
    rows = [Row(i, "", config, bindings=bindings) for i, (config, bindings) in enumerate(grid, 1)]
    return "sweep", rows


def list_config_names(rows: Sequence[Row]) -> list[str]:
    return sorted({Path(row.config).stem for row in rows})
