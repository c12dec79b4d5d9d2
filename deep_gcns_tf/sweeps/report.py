"""Writes a sweep's tables, figures, and the conditions under which it ran."""

import csv
import textwrap
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from deep_gcns_tf.errors import translate_read_errors
from deep_gcns_tf.sweeps import figures, table_formats, tables
from deep_gcns_tf.sweeps.jobs import Job, deduplicate_jobs, group_by_row, group_jobs
from deep_gcns_tf.sweeps.plans import FIGURE4_CONFIGS
from deep_gcns_tf.sweeps.table_formats import Table, escape_markdown, format_cell, format_markdown
from deep_gcns_tf.utils import files
from deep_gcns_tf.utils.constants import TEST, VALIDATION
from deep_gcns_tf.visualization import plots

MAX_MODELS_DRAWN = 4
NO_VALUES = "none"
CAPTION_CHARACTERS_PER_INCH = 13
CAPTION_LINE_INCHES = 0.16
PAPER_CAVEAT = "The paper's scores are for the unchanged configs, after 100 epochs on full S3DIS."
RANK_NOTE = "Ranks are by validation score, among rows with the same metric and data."
NO_VALIDATION_NOTE = (
    "These are test scores, so a value that is selected by them has no held-out score. To select "
    "one, pass --validation."
)
_OVERLAP_NOTES = {  # By split and key of its metrics.
    (TEST, "trained_on"): "NOT HELD OUT",
    (TEST, "validated_on"): "NOT HELD OUT from model selection",
    (TEST, "unknown_provenance"): "UNKNOWN whether held out",
    (VALIDATION, "trained_on"): "NOT HELD OUT",
}


def _collect_conditions(jobs: Sequence[Job], overrides: Sequence[str]) -> dict[str, list[str]]:
    """Returns the unique values of each property that distinguishes a scaled-down sweep."""
    finished = [(job.run_directory.record, result) for job in jobs if (result := job.result)]
    conditions = {
        "data": [job.config.experiment.data for job in jobs],
        "test": [job.config.experiment.test for job in jobs],
        "training_set": [record.examples["train"].size for record, _ in finished],
        "protocol": [result["protocol"] for _, result in finished],
        "steps": [str(result["steps"]) for _, result in finished],
        "overrides": list(overrides),
        "seed_list": [str(job.seed) for job in jobs],
    }
    return {name: list(dict.fromkeys(values)) for name, values in conditions.items()}


def _join_values(values: Sequence[str]) -> str:
    return "; ".join(values) or NO_VALUES


def _format_label(name: str, job: Job, overrides: Sequence[str]) -> str:
    """Marks `name` if overrides apply, since it then no longer describes the config."""
    if not overrides:
        return name
    changes = [f"{column} {format_cell(value)}" for column, value in job.overridden_columns.items()]
    return f"{name}* ({', '.join(changes)})" if changes else f"{name}*"


def _describe_duplicate_rows(jobs: Sequence[Job]) -> list[str]:
    runs = [group for group in group_jobs(jobs, lambda job: job.path) if len(group) > 1]
    groups = dict.fromkeys(", ".join(str(job.row.number) for job in run) for run in runs)
    return [f"Rows {group} have the same settings, and share one run." for group in groups]


def _describe_overlaps(jobs: Sequence[Job]) -> list[str]:
    """Returns a sentence for each reason that the scores of some rows may not be held out."""
    results = [(job.row.number, result) for job in jobs if (result := job.result)]
    sentences = []
    for (split_name, key), note in _OVERLAP_NOTES.items():
        rows = dict.fromkeys(
            str(number)
            for number, result in results
            if (result if split_name == TEST else result.get(split_name, {})).get(key)
        )
        if rows:
            subject = f"{split_name.capitalize()} scores of row{'s' * (len(rows) > 1)}"
            sentences.append(f"{subject} {', '.join(rows)}: {note}.")
    return sentences


def _format_caption(conditions: dict[str, list[str]], finished_jobs: Sequence[Job]) -> str:
    """Describes the conditions, since a figure or table may be copied out of its report."""
    datasets = dict.fromkeys(Path(job.config.experiment.data).name for job in finished_jobs)
    clauses = [*datasets, _join_values(conditions["training_set"])]
    if len(conditions["steps"]) <= 1:
        clauses.append(f"{_join_values(conditions['steps'])} steps")
    if len(conditions["test"]) == 1 and (test := conditions["test"][0]):
        clauses.append(f"tested on {test}")
    sentences = [f"Ours: {', '.join(clauses)}.", *_describe_overlaps(finished_jobs)]
    if conditions["overrides"]:
        sentences.append(f"Overrides (*): {_join_values(conditions['overrides'])}.")
    return " ".join(sentences + _describe_duplicate_rows(finished_jobs))


def _draw_figures(
    name: str, jobs: Sequence[Job], table: Table, labels: dict[int, str], label_suffix: str
) -> dict[str, Figure | None]:
    """Returns the figures by file stem."""
    finished = [job for job in jobs if job.result]
    if not finished or name == "table2":
        return {}
    depth = {f"{name}_depth": figures.draw_depth_profiles(deduplicate_jobs(finished), labels)}
    if name == "figure1":
        return {"figure1": figures.draw_loss_curves(jobs, table)} | depth
    bars = figures.draw_ablation_bars(table, labels)
    models = [row_jobs[0] for row_jobs in group_by_row(finished)]
    if name == "table1":
        by_name = {job.name: job for job in models}
        compared = [by_name[config] for config in FIGURE4_CONFIGS if config in by_name]
        return {"figure5": bars, "figure4": figures.draw_predictions(compared, labels)} | depth
    curves = figures.draw_metric_curves(jobs, table, label_suffix) if jobs[0].row.bindings else None
    predictions = figures.draw_predictions(deduplicate_jobs(models)[:MAX_MODELS_DRAWN], labels)
    return {f"{name}_bars": bars, f"{name}_curves": curves, f"{name}_rooms": predictions} | depth


def _save_with_caption(figure: Figure, caption: str, stem: Path) -> None:
    lines = textwrap.wrap(caption, int(CAPTION_CHARACTERS_PER_INCH * figure.get_figwidth()))
    figure.set_figheight(figure.get_figheight() + CAPTION_LINE_INCHES * len(lines))
    figure.suptitle("\n".join(lines), size=9, color="0.3", parse_math=False)
    for suffix in ".png", ".pdf":
        plots.save_figure(figure, stem.with_suffix(suffix))


def write_report(name: str, jobs: Sequence[Job], overrides: Sequence[str], directory: Path) -> str:
    """Writes `<name>.md`, `.csv`, `.tex` and the figures, and returns the Markdown."""
    finished = [job for job in jobs if job.result]
    labels = {job.row.number: _format_label(job.name, job, overrides) for job in finished}
    if name == "table2":
        table = tables.build_six_fold_table(jobs)
        by_config = {job.config.name: job for job in finished}
        configs = {key: _format_label(key, job, overrides) for key, job in by_config.items()}
        summary = tables.summarize_six_folds(table, configs)
    else:
        table = tables.build_ablation_table(jobs)
        summary = tables.summarize_ablations(table, labels)
    values = _collect_conditions(jobs, overrides)
    conditions = {key: _join_values(values[key]) for key in values}
    caption = _format_caption(values, finished)
    table_caption = caption
    if any(row.get("paper") for row in summary):
        table_caption += f" {PAPER_CAVEAT}"
    if any(row.get("rank") for row in summary):
        table_caption += f" {RANK_NOTE}"
    elif jobs[0].row.bindings and not any(row[VALIDATION] for row in summary):
        table_caption += f" {NO_VALIDATION_NOTE}"

    lines = [f"# {name}", ""]
    for key, text in conditions.items():
        if key != "test" or text != NO_VALUES:  # Without --test, the protocol names the split.
            lines.append(f"- {key.replace('_', ' ').capitalize()}: {escape_markdown(text)}")
    if summary:
        lines += ["", "## Results", "", format_markdown(summary)]
        lines.append(escape_markdown(table_caption))
    unique_row_numbers = {job.row.number for job in deduplicate_jobs(finished)}
    unique_rows = [row for row in table if row.get("row") in unique_row_numbers]
    if correlation := tables.describe_rank_correlation(unique_rows):
        lines += ["", correlation]
    lines += ["", "## All rows", "", format_markdown(table)]
    for stem, figure in _draw_figures(name, jobs, table, labels, "*" if overrides else "").items():
        if figure is not None:
            _save_with_caption(figure, caption, directory / stem)
            lines += [f"![]({stem}.png)", ""]

    report = "\n".join(lines)
    files.write_text(directory / f"{name}.md", report)
    files.write_text(directory / f"{name}.tex", table_formats.format_latex(summary, table_caption))
    csv_text = table_formats.format_csv([row | conditions for row in table])
    files.write_text(directory / f"{name}.csv", csv_text)
    return report


def has_results(name: str, directory: Path) -> bool:
    """Returns whether the report `name` in `directory` includes a finished run."""
    path = directory / f"{name}.csv"
    if not path.exists():
        return False
    with translate_read_errors(path, "a sweep's table"):
        rows = csv.DictReader(path.read_text(encoding="utf-8").split("\n"))
        return any(row.get("steps") != NO_VALUES for row in rows)
