"""The base of the dataclasses that a config fills in."""

import dataclasses
import functools
import types
import typing
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import pydantic

from deep_gcns_tf.errors import InputError

Count = Annotated[int, pydantic.Field(ge=1)]
Positive = Annotated[float, pydantic.Field(gt=0)]
NonNegative = Annotated[float, pydantic.Field(ge=0)]
Fraction = Annotated[float, pydantic.Field(ge=0, le=1)]
Rate = Annotated[float, pydantic.Field(ge=0, lt=1)]
NotEmpty = pydantic.Field(min_length=1)
Counts = Annotated[Sequence[Count], NotEmpty]

_EXPECTATION_PREFIX = "Input should be "
_MESSAGES = {  # Pydantic's messages, in a config's terms.
    "Input should be callable": "Input should be a name after @, without quotes",
    "Input should be an instance of Sequence": "Input should be a list",
    "'str' instances are not allowed as a Sequence value": "Input should be a list",
}


class UsageContext(NamedTuple):
    """The properties of an experiment that determine whether a component's field applies.

    None means that the property is unknown until the model is built.
    """

    has_input_graph: bool
    has_task_head: bool  # The task's head replaces the backbone's default head.
    labels_whole_examples: bool | None
    has_nested_features: bool | None
    has_scheduled_momentum: bool | None


@functools.cache  # Creating them takes much longer than validating.
def _make_validators(cls: type) -> dict[str, pydantic.TypeAdapter[Any]]:
    options = pydantic.ConfigDict(strict=True, arbitrary_types_allowed=True)
    hints = typing.get_type_hints(cls, include_extras=True)
    adapter: Any = pydantic.TypeAdapter
    names = (field.name for field in dataclasses.fields(cls))
    return {name: adapter(types.GenericAlias(tuple, hints[name]), config=options) for name in names}


def _accepts_none(validator: pydantic.TypeAdapter[Any]) -> bool:
    try:
        return validator.validate_python((None,)) == (None,)
    except pydantic.ValidationError:
        return False


def _describe_errors(error: pydantic.ValidationError, value: Any, accepts_none: bool) -> str:
    """Returns what `value` should be. A union has an error for each alternative but None."""
    item_errors = [entry for entry in error.errors() if entry["input"] is not value]
    errors, alternatives = item_errors or error.errors(), []
    invalid_value = errors[0]["input"]
    for entry in errors:
        message = _MESSAGES.get(entry["msg"], entry["msg"])
        if not message.startswith(_EXPECTATION_PREFIX):
            return message.removeprefix("Value error, ")
        if entry["input"] is invalid_value:
            alternatives.append(message.removeprefix(_EXPECTATION_PREFIX))
    if accepts_none and not item_errors:
        alternatives.append("None")
    subject = f"its item {invalid_value!r}" if item_errors else "it"
    is_class = isinstance(invalid_value, type) and "instance of" in errors[0]["msg"]
    hint = ". To create an instance, add () after its name" if is_class else ""
    return f"{subject} should be {', or '.join(dict.fromkeys(alternatives))}{hint}"


@dataclasses.dataclass(frozen=True)
class Settings:
    """Validates every field against its annotation on construction.

    Pydantic's own dataclasses would convert the values, and would not check a user's subclass that
    is a plain dataclass.
    """

    def __post_init__(self) -> None:
        for name, validator in _make_validators(type(self)).items():  # type: ignore[arg-type]
            value = getattr(self, name)
            if isinstance(value, np.generic):
                value = value.item()
                object.__setattr__(self, name, value)
            try:
                validator.validate_python((value,))
            except pydantic.ValidationError as error:
                reason = _describe_errors(error, value, _accepts_none(validator))
                raise InputError(f"{type(self).__name__}.{name} is {value!r}: {reason}.") from None

    def find_unused_fields(self, context: UsageContext) -> dict[str, str]:
        """Returns the fields that have no effect, each with the reason and what to set instead.

        Setting such a field is an error, unless its value is inherited from a shipped config, or
        the reason is empty, as for a value that disables the feature.
        A field of a nested component is named as in `augmentation.tint`.
        """
        return {}

    def list_non_default_fields(self) -> list[str]:
        def is_default(value: Any, default: Any) -> bool:
            if isinstance(value, type):  # Gin passes a subclass with the same name.
                return value.__qualname__ == getattr(default, "__qualname__", None)
            return (tuple(value) if isinstance(value, list) else value) == default

        fields = dataclasses.fields(self)
        return [f.name for f in fields if is_default(getattr(self, f.name), f.default) is not True]


def expand_per_layer(setting: Any, num_layers: int) -> list[Any]:
    """Returns one value per layer, repeating a scalar or the last value of a list."""
    values = list(setting) if isinstance(setting, Sequence) else [setting]
    return [values[min(i, len(values) - 1)] for i in range(num_layers)]
