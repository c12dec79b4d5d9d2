"""Assigns a color to each class."""

import itertools
import re
from collections.abc import Sequence

import matplotlib
import numpy as np

from deep_gcns_tf.utils.constants import IGNORED

_TAB20 = np.array(matplotlib.colormaps["tab20"].colors)  # type: ignore[attr-defined]
_PALETTE = np.concatenate([_TAB20[::2], _TAB20[1::2]])

# By ASPRS code: a pattern for the class's name, and its color. The first match applies.
_CONVENTIONS = {
    1: (r"other|^un(cl|la|as|kn)|^no[nt]|default", "#b0b0b0"),
    3: (r"low.?veg|grass", "#b5e07a"),
    4: (r"med\w*.?veg|shrub|bush", "#66b84d"),
    5: (r"veg|\btree|forest", "#237a35"),
    2: (r"\bground|terrain", "#b08850"),
    6: (r"building|roof", "#e03c28"),
    9: (r"water", "#2f7fd8"),
}
_OTHER_COLORS = "darkviolet", "gold", "cyan", "hotpink", "black", "navy", "orange", "maroon"


def get_class_colors(labels: np.ndarray) -> np.ndarray:
    """Returns (n, 3) colors from 0 to 1, with black for unlabeled points."""
    return np.where(labels[:, None] == IGNORED, 0, _PALETTE[labels % len(_PALETTE)])


def _find_asprs_code(class_name: str) -> int | None:
    name = class_name.lower().replace("_", " ")
    matches = (code for code, (pattern, _) in _CONVENTIONS.items() if re.search(pattern, name))
    return next(matches, None)


def assign_outdoor_colors(
    class_names: Sequence[str], las_codes: Sequence[Sequence[int]] | None
) -> dict[str, str]:
    """Returns each class's conventional color, or else one that no convention uses.

    Args:
        class_names: They select the colors, if they are the usual English names.
        las_codes: Each class's LAS codes, if any. They select the colors of other names, unless
            a name shows that the dataset has its own numbering.
    """
    codes = list(map(_find_asprs_code, class_names))
    pairs = list(zip(codes, las_codes or (), strict=False))
    if pairs and all(code in (None, 1, *group) for code, group in pairs):
        codes = [code or group[0] for code, group in pairs]
    unused = {code: color for code, (_, color) in _CONVENTIONS.items()}
    others = itertools.cycle([*_OTHER_COLORS, *map(matplotlib.colors.to_hex, _TAB20[1::2])])
    colors = (unused.pop(code or 0, "") or next(others) for code in codes)
    return dict(zip(class_names, colors, strict=True))
