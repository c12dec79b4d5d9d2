"""Builds an experiment and its callbacks from gin."""

import contextlib
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import gin
import keras

from deep_gcns_tf.callback import Callback
from deep_gcns_tf.compat import gin_internals
from deep_gcns_tf.compat.gin_internals import BindingKey
from deep_gcns_tf.config import (
    gin_files,
    gin_safety,
    gin_state,
    gin_writer,
    registry,
    usage,
    user_code,
)
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.experiment import Experiment
from deep_gcns_tf.network import Network
from deep_gcns_tf.optimization import Optimization, check_exclude_layers, make_optimizer

registry.register_built_in_components()

Migration = Callable[[gin_state.BoundComponent], list[str]]  # Maps an experiment to bindings.


class Config:
    """A resolved gin config, which is bound only for the duration of a call.

    `text`, `modules` and `settings` identify a run, so they exclude what only callbacks use.

    Args:
        text: Gin statements without includes.
        name: The name in messages and of the default run directory.
        run_directory: The run directory that stores `text`, if any.
        user_keys: The bindings that the user wrote, each of which must take effect.
        migration: Returns the bindings to append to `text`, for a run of an earlier format.
    """

    def __init__(
        self,
        text: str,
        name: str,
        run_directory: Path | None = None,
        user_keys: Collection[BindingKey] = (),
        migration: Migration | None = None,
    ) -> None:
        self.text, self.name, self._text_with_callbacks = text, name, ""
        self._user_keys = set(user_keys)
        self.callback_bindings: list[str] = []
        with gin_files.translate_gin_errors(f"The config {name}", text):
            self.modules = gin_safety.scan_names(text).modules
        if run_directory is not None:
            gin_safety.check_no_code_in_directory(run_directory, self.modules)
        with self._bind_text(text):
            gin_safety.check_references(self.modules)
            if not gin.get_bindings(Experiment, resolve_references=False):
                raise InputError("it sets up no experiment. Start it with: include 'base.gin'")
            if migration and (bindings := migration(gin_state.BoundComponent())):
                gin_files.parse_text("\n".join(bindings), f"The upgraded config {name}")
                self.text = text = gin_files.format_bound_config()
            usage.check_required_arguments()
            self.experiment: Experiment = gin.get_configurable(Experiment)()
            unused_fields = usage.index_by_selector(self.experiment.list_unused_fields())
            usage.check_fields(self._user_keys, unused_fields)
            if gin_state.remove_callbacks(self.modules):
                self._separate_callbacks(text)
            self.settings = gin_state.collect_settings(unused_fields)
            defaults = gin_state.format_default_bindings()
            self.targets = list(
                map(gin_internals.get_registered_callable, gin_state.list_used_selectors())
            )
        self.setting_values = {key: setting.value for key, setting in self.settings.items()}
        if defaults:  # A later release's defaults must not change a stored run.
            lines = [self.text.rstrip(), "", "# Left at their defaults:", *defaults, ""]
            self.text = "\n".join(lines)

    def _separate_callbacks(self, text: str) -> None:
        """Sets `text` from the gin state, from which the callbacks have been removed."""
        self.text, self._text_with_callbacks = gin_files.format_bound_config(), text
        self.modules = gin_safety.scan_names(self.text).modules
        with self._bind_text(text):
            statements = set(gin_files.format_bound_config().splitlines())
        self.callback_bindings = sorted(statements - set(self.text.splitlines()))

    @classmethod
    def load(
        cls,
        files: str | Path | Sequence[str],
        bindings: Sequence[str] = (),
        allow_unused: bool = False,
    ) -> "Config":
        """Parses gin files, given by path or by the name of a shipped config, then `bindings`.

        `allow_unused` accepts bindings without effect, for a config that is only inspected.
        """
        names = [files] if isinstance(files, str | Path) else files
        bindings = [bindings] if isinstance(bindings, str) else bindings
        name, resolver = Path(names[-1]).stem, gin_files.Resolver()
        with gin_internals.isolate_state():
            for file_name in names:
                resolver.parse_file(gin_files.find_config(file_name))
            resolver.parse_bindings(bindings)
            if not allow_unused:
                resolver.check_references(name)
            text = gin_files.format_bound_config()
        return cls(text, name, user_keys=() if allow_unused else resolver.user_bindings)

    @classmethod
    def from_experiment(cls, experiment: Experiment) -> "Config":
        text, user_keys = gin_writer.format_experiment(experiment)
        return cls(text, "experiment", user_keys=user_keys)

    def with_bindings(self, bindings: Sequence[str]) -> "Config":
        if not bindings:
            return self
        text, resolver = self._text_with_callbacks or self.text, gin_files.Resolver()
        with gin_internals.isolate_state():
            gin_files.parse_text(text, f"The config {self.name}")
            resolver.parse_bindings(bindings)
            resolver.check_references(self.name)
        user_keys = self._user_keys | resolver.user_bindings.keys()
        return Config("\n".join([text, *bindings, ""]), self.name, user_keys=user_keys)

    def with_migration(self, migration: Migration) -> "Config":
        """Returns this config as an earlier release interpreted it, when it ignored settings."""
        return Config(self._text_with_callbacks or self.text, self.name, migration=migration)

    def with_selection(self, selection: Selection) -> "Config":
        path, test, validation = selection.path, selection.test, selection.validation
        fields = {"data": path, "test": test, "validation": validation}
        changed = [name for name in fields if fields[name] != getattr(self.experiment, name)]
        return self.with_bindings([f"Experiment.{name} = {fields[name]!r}" for name in changed])

    def read_user_code(self) -> dict[str, str]:
        """Returns the user's source: whole modules, and the definitions of a script or notebook."""
        in_script = [target for target in self.targets if target.__module__ == registry.MAIN]
        return user_code.read_sources(self.modules) | user_code.read_definitions(in_script)

    @contextlib.contextmanager
    def _bind_text(self, text: str) -> Iterator[None]:
        with gin_internals.isolate_state():
            gin_files.parse_text(text, f"The config {self.name}")
            try:
                yield
            except (TypeError, ValueError) as error:
                if user_code.is_raised_by_user(error) and not isinstance(error, InputError):
                    raise
                # Gin and Keras add lines before and after the original message.
                message = re.sub(r"Exception encountered.*|\x1b\[\d+m", "", str(error))
                first_line = message.strip().split("\n")[0]
                raise InputError(f"In the config {self.name}: {first_line}") from error

    # Layers, optimizers and callbacks can have bindings, so they are created with the config bound.

    def build(self, schema: Schema | None = None) -> Network:
        schema = schema or self.experiment.source.schema(self.experiment.selection)
        with self._bind_text(self.text):
            network = self.experiment.build_unchecked(schema)
            unused_fields = self.experiment.list_unused_fields(schema, network)
            usage.check_fields(self._user_keys, usage.index_by_selector(unused_fields))
            usage.check_layer_arguments(self._user_keys)
            return network

    def make_optimizer(self, model: keras.Model) -> Optimization:
        with self._bind_text(self.text):
            optimizer, rate = make_optimizer(self.experiment.recipe, model)
            # A shipped config's patterns may name layers that only some of its models have.
            if any(key.parameter == "exclude_layers" for key in self._user_keys):
                check_exclude_layers(optimizer, model)
            return optimizer, rate

    def create_callbacks(self, extra_callbacks: Sequence[Callback] = ()) -> list[Callback]:
        """Returns new instances of the callbacks in `CALLBACKS`, then `extra_callbacks`."""
        with self._bind_text(self._text_with_callbacks):
            macro = f"{gin_state.CALLBACKS_MACRO}/{gin_state.MACRO_SELECTOR}"
            configured = gin.get_bindings(macro).get("value", [])
        _check_callbacks(configured, "CALLBACKS", "[@MyCallback()]")
        _check_callbacks(extra_callbacks, "callbacks", "[MyCallback()]")
        return [*configured, *extra_callbacks]


def _check_callbacks(value: object, name: str, example: str) -> None:
    if not (isinstance(value, list | tuple) and all(isinstance(item, Callback) for item in value)):
        raise InputError(
            f"{name} must be a list of deep_gcns_tf.Callback instances, such as {example}. "
            f"Received {value!r}."
        )
    hooks = [member for member in vars(Callback) if member.startswith("on_")]
    for callback in value:
        for member in dir(callback):
            if (
                member.startswith("on_")
                and member not in hooks
                and callable(getattr(callback, member))
            ):
                raise InputError(
                    f"{type(callback).__name__}.{member} would never be called. Rename it, to one "
                    f"of {', '.join(hooks)} if it is a hook."
                )
        for hook_name in *hooks, "needs_weights":
            _check_hook_signature(callback, hook_name)


def _check_hook_signature(callback: Callback, hook_name: str) -> None:
    """Rejects a hook that would fail only at its first call, after an epoch or the whole run."""
    parameter_names = list(inspect.signature(getattr(Callback, hook_name)).parameters)
    try:
        signature = inspect.signature(getattr(callback, hook_name), follow_wrapped=False)
        signature.bind(*parameter_names[1:])
    except TypeError as error:
        raise InputError(
            f"{type(callback).__name__}.{hook_name} must take the parameters "
            f"({', '.join(parameter_names)}): {error}."
        ) from None
