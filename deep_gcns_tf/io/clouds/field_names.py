"""Matches field names across the spellings and synonyms that files use."""

import itertools
import re
from collections.abc import Collection, Iterable

XYZ, RGB, NORMALS = ["x", "y", "z"], ["red", "green", "blue"], ["nx", "ny", "nz"]
UNNAMED_PREFIX = "column_"

_SYNONYMS = {
    "r": "red", "g": "green", "b": "blue",
    "diffusered": "red", "diffusegreen": "green", "diffuseblue": "blue",
    "rf": "red", "gf": "green", "bf": "blue",
    "i": "intensity", "normalx": "nx", "normaly": "ny", "normalz": "nz",
    "easting": "x", "northing": "y", "elevation": "z", "labels": "label",
}  # fmt: skip


def get_plan_axes(up: str) -> list[str]:
    """Returns the axes that point right, to the top and at the viewer, seen from above."""
    start = XYZ.index(up) + 1
    return XYZ[start:] + XYZ[:start]


def _strip_name(name: str) -> str:
    return re.sub(r"^scalar_|[(\[].*[)\]]|\W|_", "", name.strip().lower())


def canonicalize_name(name: str) -> str:
    """Returns one spelling for `Red`, `r` and `scalar_red`, or for `//X` and `x (m)`."""
    return _SYNONYMS.get(_strip_name(name), _strip_name(name))


def find_best_match(name: str, candidates: Iterable[str]) -> str | None:
    """Prefers an exact match, then another spelling, then a synonym."""

    def rank_match(key: str) -> tuple[bool, ...]:
        return key == name, key.lower() == name.lower(), _strip_name(key) == _strip_name(name)

    matches = [key for key in candidates if canonicalize_name(key) == canonicalize_name(name)]
    return max(matches, key=rank_match, default=None)


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    """Appends `_2`, `_3` and so on if `name` is in `used_names`."""
    candidates = itertools.chain([name], (f"{name}_{count}" for count in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in used_names)
