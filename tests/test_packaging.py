"""The metadata that decides where the project installs. `.ci/run` tests real installs."""

import re
import tomllib

from packaging.specifiers import SpecifierSet
from packaging.version import VERSION_PATTERN

from tests.helpers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_pyproject_classifiers_match_requires_python():
    accepted = SpecifierSet(PROJECT["requires-python"]).filter(f"3.{i}" for i in range(100))
    assert re.findall(r"Python :: (3\.\d+)", str(PROJECT["classifiers"])) == list(accepted)


def test_pyproject_lists_no_requirements_for_version_like_extra():
    """Otherwise pip 24.2, which Python 3.13.0 bundles, crashes on the extra's marker."""
    for name, requirements in PROJECT["optional-dependencies"].items():
        assert not (requirements and re.fullmatch(VERSION_PATTERN, name, re.VERBOSE)), name
