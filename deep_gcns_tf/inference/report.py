"""Logs and stores a run's test metrics, with the data and weights that produced them."""

import errno

from deep_gcns_tf.datasets.selection import Selection, matches_patterns
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.runs import provenance
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.runs.migrations import format_1
from deep_gcns_tf.runs.provenance import Overlap
from deep_gcns_tf.tasks.task import Metrics
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.constants import TEST
from deep_gcns_tf.utils.formatting import format_names
from deep_gcns_tf.utils.logging import log

_READ_ONLY_ERRORS = errno.EACCES, errno.EPERM, errno.EROFS
_OVERLAP_WARNINGS = {
    "trained_on": "NOT HELD OUT, since training has seen the same as {}",
    "validated_on": "NOT HELD OUT from model selection, since validation has seen the same as {}",
    "unknown_provenance": "UNKNOWN whether held out, since {} does not record its training data",
}


def list_overlap_warnings(overlap: Overlap) -> list[str]:
    return [
        _OVERLAP_WARNINGS[key].format(format_names(names))
        for key, names in overlap._asdict().items()
        if names
    ]


def add_overlap_warnings(metrics: Metrics, overlap: Overlap) -> Metrics:
    """Returns `metrics` with a `protocol` that begins with any reason to distrust them."""
    protocol = "; ".join([*list_overlap_warnings(overlap), metrics["protocol"]])
    return metrics | {"protocol": protocol}


def _find_test_overlap(run: RunDirectory, test: Split, selection: Selection) -> Overlap:
    fingerprint = test.fingerprint()
    overlap = provenance.read_provenance(run, fingerprint).find_overlap(test, fingerprint)
    if run.fingerprints or run.record.imported_from or selection.path != run.selection.path:
        return overlap
    names = format_1.find_trained_examples(run.selection, selection, test.names)
    return Overlap(names, [], list(provenance.read_stored_provenance(run).unknown))


def report_metrics(
    run: RunDirectory,
    metrics: Metrics,
    test: Split,
    selection: Selection,
    weights: str,
    additional_metrics: dict[str, Metrics] | None = None,
) -> Metrics:
    """Writes `metrics.json`, and returns its contents. Earlier metrics stay in `evaluations/`."""
    selection = selection.resolve_directory_patterns(test.names, [TEST])
    overlap, additional = _find_test_overlap(run, test, selection), additional_metrics or {}
    results = [metrics, *(result for result in additional.values() if result is not metrics)]
    results = [add_overlap_warnings(result, overlap) for result in results]
    task = run.config.experiment.task
    tables = [f"{task.table(result)}\nProtocol: {result['protocol']}" for result in results]
    log.info("\n\n".join(tables))
    is_pattern_used = selection.test and matches_patterns(test.names[0], selection.test)
    held_out = f"{selection.test} of " if is_pattern_used else ""
    if selection.path:  # A custom source may generate its data.
        log.info(f"Data: {held_out}{selection.path}")
    log.info(f"Weights: {weights}")

    origin = {"data": selection.path, "test": selection.test, "weights": weights}
    metrics = results[0] | origin | overlap._asdict()
    metrics |= {key: add_overlap_warnings(result, overlap) for key, result in additional.items()}
    if not run.is_pretrained:
        _save_metrics(run, metrics)
    return metrics


def _save_metrics(run: RunDirectory, metrics: Metrics) -> None:
    try:
        _archive_metrics(run)  # The existing file may not have been archived yet.
        files.write_json(run.metrics_path, metrics)
        _archive_metrics(run)
    except OSError as error:
        if error.errno not in _READ_ONLY_ERRORS:
            raise
        log.warning(f"These scores are not saved, since {error.filename} is not writable.")


def _archive_metrics(run: RunDirectory) -> None:
    """Copies `metrics.json` to the next file in `evaluations/`, unless it equals the latest."""
    if not run.metrics_path.exists():
        return
    directory, text = run.path / "evaluations", run.metrics_path.read_text(encoding="utf-8")
    latest = max(directory.glob(f"{'[0-9]' * 4}.json"), default=None)
    if latest is None or latest.read_text(encoding="utf-8") != text:
        index = int(latest.stem) + 1 if latest else 1
        files.write_text(directory / f"{index:04}.json", text)
