"""Finds the dataset that `--data` names, by the same rules for clouds, shapes and graphs.

Each kind of data lists its layouts in its `layouts.py`. A new one is a `load` function and a row.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.utils.constants import IN_MEMORY, SPLIT_BY_DIRECTORY, SYNTHETIC

Options = TypeVar("Options")
Dataset = TypeVar("Dataset")


class Layout(NamedTuple):
    """One way to arrange a dataset on disk."""

    description: str  # For error messages.
    find: Callable[[Path], Any]  # Returns the matching files or names, or a false value.
    load: Callable[[Path, Any, Any], Any]  # Takes the path, the result of `find` and the options.
    # Whether to look in a directory's subdirectories even though `find` may match the directory.
    is_wrapper: Callable[[Path], bool] = lambda directory: False


@dataclasses.dataclass(frozen=True)
class DatasetKind(Generic[Options, Dataset]):
    """The layouts of one kind of data, in order of precedence, and its sources without files."""

    name: str
    layouts: Sequence[Layout]
    load_arrays: Callable[[Any, Options], Dataset]
    generate_data: Callable[[Options], Dataset]
    hint: str = "Or try --data=synthetic."

    def discover_dataset(self, selection: Selection, options: Options) -> Dataset:
        """Returns the dataset that `selection` names: in memory, synthetic or on disk."""
        selection.check_data_available()
        if not selection.path:
            raise InputError(f"No data is named. Pass `data`, or --data, with the {self.name}.")
        if selection.path == IN_MEMORY:
            return self.load_arrays(selection.arrays, options)
        if selection.path == SYNTHETIC:
            return self.generate_data(options)
        path, layout, entries = self.locate_dataset(Path(selection.path))
        return layout.load(path, entries, options)

    def locate_dataset(self, path: Path) -> tuple[Path, Layout, Any]:
        """Returns the dataset's root, its layout, and the result of that layout's `find`.

        The root is `path` or else, as in an unpacked archive, the only subdirectory that matches.
        """
        for layout in self.layouts:
            if path.exists() and not layout.is_wrapper(path) and (entries := layout.find(path)):
                return path, layout, entries
        matches = []
        for directory in list_subdirectories(path):
            for layout in self.layouts:
                if entries := layout.find(directory):
                    matches.append((directory, layout, entries))
                    break
        if len(matches) == 1:
            return matches[0]
        if matches:
            roots = ", ".join(str(directory) for directory, _, _ in matches)
            raise InputError(f"{path} contains several datasets. Pass one as --data: {roots}.")
        problem = f"contains no {self.name}" if path.exists() else "does not exist"
        if path.is_file():
            problem = "is a file (unpack it, if it is an archive)"
        expected = "; ".join(layout.description for layout in self.layouts)
        raise InputError(f"{path} {problem}. Pass as --data one of: {expected}. {self.hint}")


def list_subdirectories(directory: Path) -> list[Path]:
    """Returns the subdirectories, except hidden ones and archive metadata such as `__MACOSX`."""
    return [path for path in sorted(directory.glob("[!._]*")) if path.is_dir()]


def is_split_directory(name: str) -> bool:
    return name.lower() in SPLIT_BY_DIRECTORY


def get_relative_name(file: Path, root: Path) -> str:
    """Returns an example's name: `test/a` for `<root>/test/a.ply`."""
    return file.relative_to(root).with_suffix("").as_posix()


def index_files(
    files: Iterable[Path], root: Path, get_name: Callable[[Path, Path], str] = get_relative_name
) -> dict[str, Path]:
    """Returns `files` by example name, in the same order. Rejects two files with one name."""
    index: dict[str, Path] = {}
    for file in files:
        name = get_name(file, root)
        if index.setdefault(name, file) != file:
            raise InputError(f"{index[name]} and {file} are both named {name!r}. Rename one.")
    return index
