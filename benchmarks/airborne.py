"""Compares an airborne model with PDAL's ground filter. It needs `pdal` on PATH."""

import argparse
import json
import math
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import laspy
import numpy as np

from benchmarks.table import print_header, print_row
from deep_gcns_tf.cli.main import import_tensorflow_quietly

import_tensorflow_quietly()

import deep_gcns_tf as dg  # noqa: E402
from benchmarks.common import DEEP_GCNS, run_process  # noqa: E402
from benchmarks.startup import print_prediction_times  # noqa: E402

OTHER, GROUND, BUILDING = 1, 2, 6
SCORED_CODES = 1, 2, 3, 4, 5, 6
LARGE_POINT_COUNT = 10**7
# SMRF rejects a file in which only some return numbers are 0.
RETURN_FIXES = [f"{name} = 1 WHERE {name} == 0" for name in ("ReturnNumber", "NumberOfReturns")]
RESET_CLASSES = {"type": "filters.assign", "value": ["Classification = 0", *RETURN_FIXES]}
SMRF = {"type": "filters.smrf", "where": "Classification != 7"}


def make_pdal_command(source: Path, target: Path, filters: Sequence[dict]) -> list[str]:
    path = target.with_suffix(".json")
    writer = {"type": "writers.las", "filename": str(target), "forward": "all"}
    path.write_text(json.dumps([str(source), RESET_CLASSES, *filters, writer]))
    return ["pdal", "pipeline", str(path)]


def classify_with_smrf(path: Path) -> np.ndarray:
    """Returns the codes from `filters.outlier` and `filters.smrf`, with their default settings."""
    with tempfile.TemporaryDirectory() as directory:
        target = Path(directory, "smrf.las")
        command = make_pdal_command(path, target, [{"type": "filters.outlier"}, SMRF])
        subprocess.run(command, check=True)
        source, result = laspy.read(path), laspy.read(target)
    # PDAL reorders the points.
    source_order, result_order = (np.lexsort([t.X, t.Y, t.Z]) for t in (source, result))
    return np.asarray(result.classification)[result_order[source_order.argsort()]]


def read_tile(path: Path) -> dict[str, np.ndarray]:
    """Returns a tile's fields, with its codes as `truth`, which no model reads."""
    tile = laspy.read(path)
    names = "x", "y", "z", "intensity", "return_number", "number_of_returns"
    return {name: np.array(tile[name]) for name in names} | {"truth": np.array(tile.classification)}


def compute_iou(truth: np.ndarray, predicted: np.ndarray, code: int) -> float:
    is_scored = np.isin(truth, SCORED_CODES)
    is_true, is_predicted = truth[is_scored] == code, predicted[is_scored] == code
    return float(100 * np.sum(is_true & is_predicted) / max(np.sum(is_true | is_predicted), 1))


def measure_accuracy(run: dg.Run, paths: Sequence[Path]) -> None:
    """Scores every point of codes 1 to 6 against the survey's codes. Outliers count as errors."""
    columns = "Ground IoU", "Without returns", "SMRF", "Building IoU", "Without returns"
    print_header("Tile", *columns)
    for path in paths:
        tile = read_tile(path)
        truth = tile.pop("truth")
        labels = run.predict(tile).labels
        plain_labels = run.predict({key: tile[key] for key in tile if "return" not in key}).labels
        results = labels, plain_labels, classify_with_smrf(path)
        ground = [compute_iou(truth, result, GROUND) for result in results]
        print_row(path.stem, *ground, *(compute_iou(truth, r, BUILDING) for r in results[:2]))


def list_changes(tile: dict[str, np.ndarray]) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Yields changed copies of a tile. A point that becomes noise gets the truth 7."""
    rng, z, count = np.random.default_rng(0), tile["z"], len(tile["z"])
    yield "Unchanged", tile
    for gradient in 0.3, 0.6:
        yield (
            f"Tilted by {gradient:.0%}",
            tile | {"z": z + gradient * (tile["x"] - tile["x"].min())},
        )
    for noise_count, low, high in (200, -15, -15), (400, -30, -5), (60, 25, 60):
        is_noise = rng.permutation(count) < noise_count
        noisy = {"z": z + is_noise * rng.uniform(low, high, count)}
        noisy["truth"] = np.where(is_noise, 7, tile["truth"])
        yield f"{noise_count} points moved by {low} to {high} m", tile | noisy
        yield "The same, with a noise code", tile | noisy | {"classification": 7 * is_noise}
    rows = rng.permutation(count)[: count // 10]
    yield "A tenth of its points", {name: values[rows] for name, values in tile.items()}
    yield "With z negated", tile | {"z": -z}
    yield "With y up", tile | {"y": z, "z": -tile["y"]}
    for unit, meters in ("feet", 0.3048), ("millimeters", 0.001):
        yield f"In {unit}", tile | {axis: tile[axis] / meters for axis in "xyz"}
    heights = np.where(tile["truth"] == BUILDING, z - np.median(z[tile["truth"] == GROUND]), 0)
    yield "Buildings stretched to 63 m", tile | {"z": z + heights * (63 / heights.max() - 1)}


def measure_robustness(run: dg.Run, paths: Sequence[Path]) -> None:
    """Scores changed copies of one tile. Vegetation counts as other, as it does in AHN."""
    print_header("Change", "Accuracy", "Ground IoU", "Building IoU")
    for name, tile in list_changes(read_tile(paths[0])):
        truth = tile["truth"]
        try:
            labels = run.predict({key: tile[key] for key in tile if key != "truth"}).labels
        except dg.InputError as error:
            print_row(name, error, "", "")
            continue
        merged = [np.where(np.isin(codes, (3, 4, 5)), OTHER, codes) for codes in (truth, labels)]
        accuracy = float(100 * np.equal(*merged)[np.isin(truth, SCORED_CODES)].mean())
        print_row(name, accuracy, *(compute_iou(truth, labels, c) for c in (GROUND, BUILDING)))


def write_large_tile(source: Path, target: Path) -> None:
    """Writes mirrored copies of a tile on a square grid."""
    tile = laspy.read(source)
    side = math.ceil(math.sqrt(LARGE_POINT_COUNT / len(tile.points)))
    records = np.resize(tile.points.array, LARGE_POINT_COUNT)
    cells = np.divmod(np.arange(LARGE_POINT_COUNT) // len(tile.points), side)
    for axis, cell in zip("XY", cells, strict=True):
        offsets, width = records[axis] - tile[axis].min(), np.ptp(tile[axis]) + 1
        records[axis] = (
            tile[axis].min() + cell * width + np.where(cell % 2, width - offsets, offsets)
        )
    records = laspy.PackedPointRecord(records, tile.point_format)
    laspy.LasData(tile.header, records).write(target)


def measure_speed(run: dg.Run, paths: Sequence[Path]) -> None:
    """Times 10 million points from LAZ to LAZ, with start-up, twice and interleaved."""
    print_header("Copies of", "Program", "Seconds", "Peak, GB")
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "in.laz"), Path(directory, "out.laz")
        files = f"--input={source}", f"--output={target}"
        commands = {
            "`deep-gcns predict`": [*DEEP_GCNS, "predict", f"--run_dir={run.path}", *files],
            "`filters.smrf` alone": make_pdal_command(source, target.with_stem("smrf"), [SMRF]),
        }
        for path in paths:
            write_large_tile(path, source)
            results = [[run_process(command) for command in commands.values()] for _ in range(2)]
            for name, figures in zip(commands, np.transpose(results, (1, 2, 0)), strict=True):
                print_row(path.stem, name, *figures)


def measure_startup(run: dg.Run, paths: Sequence[Path]) -> None:
    """Times each tile from LAZ to LAZ with start-up, without and with XLA's cached programs."""
    print_prediction_times(f"--run_dir={run.path}", paths, repeats=2)


if __name__ == "__main__":
    tables = {
        "accuracy": measure_accuracy,
        "robustness": measure_robustness,
        "speed": measure_speed,
        "startup": measure_startup,
    }
    parser = argparse.ArgumentParser("python -m benchmarks.airborne", description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("tiles", nargs="+", type=Path, help="classified LAS or LAZ files")
    parser.add_argument("--run_dir", help="by default the pretrained model")
    args = parser.parse_args()
    model = dg.load_run(args.run_dir) if args.run_dir else dg.load_pretrained("airborne")
    tables[args.table](model, args.tiles)
