"""Writes a run's model in the formats that other programs load."""

import dataclasses
import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.export.input_spec import make_input_spec
from deep_gcns_tf.export.onnx_model import make_checked_onnx_model
from deep_gcns_tf.export.signatures import make_call_function, make_signatures
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.runs.loading import LoadedModel
from deep_gcns_tf.runs.provenance import Provenance, read_provenance
from deep_gcns_tf.utils import files, output_ledger
from deep_gcns_tf.utils.constants import EXPORT_FORMATS
from deep_gcns_tf.utils.logging import log

FORMAT_VERSION = 2
MODEL_FILE, SCHEMA_FILE, SAVED_MODEL_DIRECTORY = "model.keras", "schema.json", "saved_model"
ONNX_FILE = "model.onnx"
METADATA_MEMBER = "deep_gcns_tf.json"  # Keras ignores it, and omits it when it saves the model.


class ModelMetadata(NamedTuple):
    """What fine-tuning needs to know about a model. None marks what its file does not record."""

    schema: Schema | None
    input_names: list[str] | None
    provenance: Provenance


def export_run(loaded: LoadedModel, directory: Path, format: str) -> None:
    """Writes the Keras model, the SavedModel, `schema.json` and, by `format`, the ONNX model."""
    if format not in EXPORT_FORMATS:
        raise InputError(f"format must be one of {', '.join(EXPORT_FORMATS)}. Received {format!r}.")
    run, model, onnx_path = loaded.run, loaded.network.model, directory / ONNX_FILE
    output_paths = [directory / name for name in (MODEL_FILE, SCHEMA_FILE, SAVED_MODEL_DIRECTORY)]
    # Only exports write these to the default directory, so they need no ledger there.
    if directory != run.path / "export" or (directory / output_ledger.LEDGER_FILE).exists():
        output_ledger.check_outputs_replaceable(output_paths, "--output")
    output_ledger.check_outputs_replaceable([onnx_path], "--output")
    # This comes first, so that a failure leaves the previous export intact.
    onnx_contents = make_checked_onnx_model(loaded) if format == "onnx" else None
    if onnx_path.exists():
        onnx_path.unlink()
        if not onnx_contents:
            log.info(f"Removed the previous {ONNX_FILE}. To write it again, pass --format=onnx.")
    try:
        with files.write_atomically(directory / MODEL_FILE) as temporary_path:
            model.save(temporary_path)
            _append_model_metadata(temporary_path, run)
        description = _describe_run(run) | {"weights": loaded.description}
        files.write_json(directory / SCHEMA_FILE, description)
        _write_saved_model(run, model, directory / SAVED_MODEL_DIRECTORY)
        if onnx_contents:
            files.write_bytes(onnx_path, onnx_contents)
    finally:
        output_ledger.record_outputs([*output_paths, onnx_path])
    names = [MODEL_FILE, f"{SAVED_MODEL_DIRECTORY}/", *([ONNX_FILE] if onnx_contents else [])]
    log.info(f"Wrote {', '.join(names)} and {SCHEMA_FILE} to {directory}")


def _describe_run(run: RunDirectory) -> dict[str, Any]:
    schema = run.record.schema
    source = run.config.experiment.source.as_trained(schema)
    settings = dataclasses.asdict(source) | dataclasses.asdict(schema)
    if hasattr(source, "preprocessing_steps"):  # `input` lists the steps that inference needs.
        del settings["transforms"]
    return {"format_version": FORMAT_VERSION, "input": make_input_spec(source, schema), **settings}


def _append_model_metadata(model_path: Path, run: RunDirectory) -> None:
    """Stores the metadata inside the `.keras` archive, so that it follows copies of the file."""
    schema = run.record.schema
    fields = {
        "schema": dataclasses.asdict(schema),
        "input_names": run.config.experiment.source.input_names(schema),
        "provenance": read_provenance(run).to_json(),
    }
    with zipfile.ZipFile(model_path, "a") as archive:
        archive.writestr(METADATA_MEMBER, json.dumps(fields))


def read_model_metadata(model_path: Path) -> ModelMetadata:
    """Returns what a `.keras` file, or an older export's `schema.json` beside it, records."""
    with translate_read_errors(model_path, "a Keras model"), zipfile.ZipFile(model_path) as archive:
        if METADATA_MEMBER in archive.namelist():
            fields = json.loads(archive.read(METADATA_MEMBER))
            provenance = Provenance.from_json(**fields["provenance"])
            return ModelMetadata(Schema(**fields["schema"]), fields["input_names"], provenance)
    path, unknown = model_path.with_name(SCHEMA_FILE), Provenance(unknown=(str(model_path),))
    if model_path.name != MODEL_FILE or not path.exists():
        return ModelMetadata(None, None, unknown)
    with translate_read_errors(path, "an export's schema"):
        fields = json.loads(path.read_bytes())
        input_names = [column["name"] for column in fields.get("input", {}).get("columns", [])]
        names = {key: fields.get(key) for key in ("label_names", "edge_feature_names")}
        schema = Schema(fields["class_names"], len(input_names), **names)
        return ModelMetadata(schema, input_names or None, unknown)


def _write_saved_model(run: RunDirectory, model: keras.Model, target: Path) -> None:
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.__call__ = module.serve = make_call_function(model)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as temporary:
        tf.saved_model.save(module, f"{temporary}/new", make_signatures(run, model))
        shutil.rmtree(target, ignore_errors=True)
        Path(temporary, "new").rename(target)
