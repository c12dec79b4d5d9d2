"""Finds and parses gin files, without changing the caller's gin state."""

import contextlib
import functools
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gin

from deep_gcns_tf.compat import gin_internals
from deep_gcns_tf.compat.gin_internals import BindingKey
from deep_gcns_tf.config import gin_safety, gin_state, registry, usage, user_code
from deep_gcns_tf.errors import InputError, format_suggestion, translate_read_errors

_PACKAGE = Path(__file__).parents[1]
# Inside the package once installed, and next to it in a checkout.
SHIPPED_CONFIGS = next(
    p / "gin_configs" for p in (_PACKAGE, _PACKAGE.parent) if (p / "gin_configs").is_dir()
)

_INCLUDE = re.compile(r"""^include\s+['"](.+?)['"].*$""", re.MULTILINE)
# A line of every stored config: gin's section header, or the statement that `gin_writer` writes.
_GENERATED_LINE = re.compile(
    r"^(# Parameters for [\w.]*Experiment:$|deep_gcns_tf\.Experiment\.backbone = )", re.MULTILINE
)
_MACRO_USE = re.compile(r"^([\w.]+) = %(\w+)", re.MULTILINE)
_BINDING_HINT = " Write NAME=value, with quotes around text and @ before a layer or class."


@functools.cache
def _describe_shipped_macros() -> dict[str, str]:
    """Returns, for each macro of the shipped configs, its first use in alphabetical order."""
    return {
        macro: f"{path.name} uses it for {target}"
        for path in sorted(SHIPPED_CONFIGS.glob("*.gin"), reverse=True)
        for target, macro in _MACRO_USE.findall(path.read_text(encoding="utf-8"))
    }


def find_config(name: str | Path, parent_directory: Path = Path()) -> Path:
    """Searches the including file's directory, the working directory, then the shipped configs."""
    for directory in parent_directory, Path(), SHIPPED_CONFIGS:
        for candidate in directory / name, directory / f"{name}.gin":
            if candidate.is_file():
                return candidate
    hint = format_suggestion(Path(name).name, [path.name for path in SHIPPED_CONFIGS.glob("*.gin")])
    raise InputError(f"There is no config {name}, here or in {SHIPPED_CONFIGS}.{hint}")


@contextlib.contextmanager
def translate_gin_errors(source: str, text: str, syntax_hint: str = "") -> Iterator[None]:
    """Converts an error from parsing `text` to one line that names `source` and the line number."""
    try:
        yield
    except Exception as error:  # Gin raises many types, and runs the config's imports.
        if user_code.is_raised_by_user(error):
            raise
        reason = (getattr(error, "msg", None) or str(error)).split("\n")[0]
        reason = re.sub(r"malformed node.*", "this is not a value", reason)
        match = re.search(r", line (\d+)", str(error))
        line = getattr(error, "lineno", None) or (match and match[1])
        location = f"{source} line {line}" if line and "\n" in text else source
        hint = _select_hint(error, syntax_hint)
        raise InputError(f"{location}: {reason.rstrip('.')}.{hint}") from error


def _select_hint(error: Exception, syntax_hint: str) -> str:
    if isinstance(error, ModuleNotFoundError):
        if str(error.name).endswith(".py"):
            return " Import the module without .py."
        return " Add its directory to PYTHONPATH, as in: export PYTHONPATH=."
    if str(error).startswith("No configurable matching"):
        return " Check its spelling. For a class of your own, import its module in the config."
    return "" if isinstance(error, ValueError | ImportError) else syntax_hint


def parse_text(text: str, source: str, syntax_hint: str = "") -> dict[BindingKey, Any]:
    """Registers the names that `text` uses, and adds its statements to the gin state.

    Returns:
        The value of each binding in `text`, with references as strings.
    """
    stream = io.StringIO(text)
    stream.name = source
    with translate_gin_errors(source, text, syntax_hint):
        names = gin_safety.scan_names(text)
        modules = [*gin_internals.list_imports(), *names.modules]
        registry.register_referenced_names(modules, names.selectors)
        gin.parse_config(stream)
    return {gin_internals.resolve_binding_key(item): item.value for item in names.bindings}


def format_bound_config() -> str:
    return re.sub(r"# =+\n", "", gin.config_str(max_line_length=1000))


@functools.cache
def _list_shipped_bindings() -> list[tuple[BindingKey, Any]]:
    texts = (_INCLUDE.sub("", path.read_text("utf-8")) for path in SHIPPED_CONFIGS.glob("*.gin"))
    bindings = (item for text in texts for item in gin_safety.scan_names(text).bindings)
    return [(gin_internals.resolve_binding_key(item), item.value) for item in bindings]


def _is_inherited(key: BindingKey, value: Any) -> bool:
    """Returns whether a binding repeats a shipped config or the parameter's default."""
    if (key, value) in _list_shipped_bindings():
        return True
    if key.selector == gin_state.MACRO_SELECTOR:
        return False
    defaults = gin_state.get_defaults(key.selector)
    if isinstance(default := defaults.get(key.parameter), type):
        return value == f"@{gin_internals.get_selector(default)}"
    return (key.parameter, value) in defaults.items()


def _is_run_config(path: Path) -> bool:
    """Returns whether `path` is the config in a run directory, which the user did not write."""
    return path.name == "config.gin" and path.with_name("run.json").exists()


class Resolver:
    """Parses files and bindings into the gin state, and records which of them the user wrote.

    Shipped files bind settings for several components, so only the user's must take effect.
    """

    def __init__(self) -> None:
        self.user_bindings: dict[BindingKey, Any] = {}
        # Those whose class or macro was in use at the end of their file are removed, so that a
        # later file or binding may replace the component.
        self._unverified: set[BindingKey] = set()

    def parse_file(self, path: Path, including: Sequence[Path] = ()) -> None:
        """Parses a file. Gin's `include` neither searches its directory nor detects a cycle."""
        if path.resolve() in including:
            raise InputError(
                f"{path} includes itself. Rename it, or correct its include statement."
            )
        with translate_read_errors(path, "a gin file"):
            text = path.read_text(encoding="utf-8-sig")
        is_shipped = path.resolve().parent == SHIPPED_CONFIGS.resolve()
        is_copy = (SHIPPED_CONFIGS / path.name).exists() or _GENERATED_LINE.search(text)
        lines_before = 0
        for i, chunk in enumerate(_INCLUDE.split(text)):
            if i % 2:
                self.parse_file(find_config(chunk, path.parent), [*including, path.resolve()])
                continue
            bindings = parse_text("\n" * lines_before + chunk + "\n", str(path))
            lines_before += chunk.count("\n")
            if is_shipped:
                self._check_not_overridden(bindings, path)
                if not including:  # The user may have added or edited this file.
                    self._unverified |= bindings.keys()
            elif not _is_run_config(path):
                self._add_user_bindings(
                    {k: v for k, v in bindings.items() if not (is_copy and _is_inherited(k, v))}
                )
        if self._unverified:
            self._unverified -= usage.select_reachable(self._unverified)

    def parse_bindings(self, bindings: Sequence[str]) -> None:
        for binding in bindings:
            self._add_user_bindings(parse_text(binding, f"The binding `{binding}`", _BINDING_HINT))

    def _add_user_bindings(self, bindings: dict[BindingKey, Any]) -> None:
        self.user_bindings |= bindings
        self._unverified |= bindings.keys()

    def _check_not_overridden(self, bindings: dict[BindingKey, Any], path: Path) -> None:
        for key in sorted(bindings.keys() & self.user_bindings.keys()):
            if bindings[key] != self.user_bindings[key]:
                raise InputError(
                    f"{usage.format_key(key)} has no effect: {path.name} sets it again. Set it "
                    "after the include statement, or in a later file."
                )

    def check_references(self, name: str) -> None:
        """Raises InputError for an undefined macro, or a user's binding that nothing refers to."""
        bindings = gin_internals.get_all_bindings()
        if "backbone" not in bindings.get(("", gin_state.EXPERIMENT_SELECTOR), {}):
            self._unverified.clear()  # An incomplete config has a more basic error.
        referenced = set(gin_state.iterate_referenced_names(bindings))
        defined = [bound[1:] for bound in gin_state.list_bound_names() if bound.startswith("%")]
        for macro in sorted(other[1:] for other in referenced if other.startswith("%")):
            if macro not in defined:
                hint = format_suggestion(macro, defined)
                raise InputError(f"The config uses %{macro} but never sets it.{hint}")
        try:
            usage.check_reachable(self._unverified, _describe_shipped_macros())
        except InputError as error:
            raise InputError(f"In the config {name}: {error}") from None
