"""Distributes a sweep's shared bindings to the rows on which they have an effect."""

from collections.abc import Sequence

from deep_gcns_tf.config.config import Config
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.sweeps.plans import Row
from deep_gcns_tf.utils.logging import log


def _find_unused_overrides(row: Row, overrides: Sequence[str]) -> dict[str, InputError]:
    """Returns the error of each override that has no effect on `row`."""
    bindings = [*overrides, *row.bindings]
    try:
        Config.load(row.config, bindings)
        return {}
    except InputError:
        config, errors = Config.load(row.config, bindings, allow_unused=True), {}
    for binding in overrides:
        try:
            config.with_bindings([binding])  # Checks this binding alone, with the others applied.
        except InputError as error:
            errors[binding] = error
    return errors


def distribute_overrides(rows: Sequence[Row], overrides: Sequence[str]) -> dict[Row, list[str]]:
    """Returns the overrides that each row uses. Raises `InputError` for one that no row uses."""
    unused = {row: _find_unused_overrides(row, overrides) if overrides else {} for row in rows}
    for binding in overrides:
        row_numbers = [str(row.number) for row in rows if binding in unused[row]]
        if len(row_numbers) == len(rows):
            raise unused[rows[0]][binding]
        if row_numbers:
            log.info(f"{binding} has no effect on these rows: {', '.join(row_numbers)}.")
    return {row: [binding for binding in overrides if binding not in unused[row]] for row in rows}
