"""The predict command on airborne tiles, with a small pyramid."""

import laspy
import numpy as np
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.inference import model_digest, scene_labeller
from deep_gcns_tf.runs import pretrained
from tests.docs.helpers import run_page
from tests.fast_training import (
    PYRAMID_BINDINGS,
    fast_training,  # noqa: F401
)
from tests.helpers import run_cli_expect_error
from tests.inference.test_survey import ORIGIN, cut_tile, make_landscape, write_tile

BINDINGS = [*PYRAMID_BINDINGS, "CHANNELS=['pulse_returns']"]


def write_row(directory):
    """Writes three tiles in a row, so that the outer two are not neighbors."""
    for column, name in enumerate("abc"):
        tile = cut_tile(column, 0)
        codes = np.where(tile[:, 2] > 0.6 * tile[:, 0] + 1, 5, 2)
        write_tile(directory / f"{name}.laz", tile, classification=codes)
    return directory


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trains until it predicts ground. An output of unclassified points fails another check."""
    directory = tmp_path_factory.mktemp("survey")
    data, run_directory = write_row(directory / "tiles"), directory / "airborne"
    return dg.train("pyramid_lidar.gin", data, "c", None, run_directory, 20, bindings=BINDINGS)


def test_predict_gives_same_result_when_it_compiles_in_background(run, monkeypatch):
    expected = run.predict(cut_tile(0, 0), as_is=True).probabilities
    monkeypatch.setattr(scene_labeller, "LARGE_POINT_COUNT", 1)
    np.testing.assert_array_equal(run.predict(cut_tile(0, 0), as_is=True).probabilities, expected)


def test_predict_files_labels_tile_as_if_merged_with_its_buffer(run, tmp_path):
    tiles = write_row(tmp_path / "tiles")
    run.predict_files(tiles, tmp_path / "out", png=True, as_is=True)
    tile, output = laspy.read(tiles / "a.laz"), laspy.read(tmp_path / "out/a.laz")
    for name in tile.point_format.dimension_names:
        np.testing.assert_array_equal(output[name], tile[name])

    width, own = 0.5 * np.sqrt(512 / np.pi) / 2, cut_tile(0, 0)
    neighbor = cut_tile(1, 0)
    distances = neighbor[:, 0] - own[:, 0].max()
    merged = np.vstack([own, neighbor[distances <= width]])
    expected, alone = (
        run.predict(points, as_is=True).probabilities[: len(own)].max(axis=1)
        for points in (merged, own)
    )
    np.testing.assert_allclose(output.confidence, expected, atol=1e-5)
    assert not np.allclose(output.confidence, alone, atol=1e-5)


def test_predict_files_skips_tiles_unless_result_would_differ(run, tmp_path, log_messages):
    tiles = write_row(tmp_path / "tiles")

    def list_written_tiles(**options):
        log_messages.clear()
        run.predict_files(tiles, tmp_path / "out", as_is=True, **options)
        return "".join(line[-5] for line in log_messages if line.startswith("Wrote"))

    assert list_written_tiles() == "abc"
    assert list_written_tiles() == ""
    write_tile(tiles / "c.laz", cut_tile(2, 0)[::2])
    assert list_written_tiles() == "bc"
    (tiles / "a.laz").unlink()
    assert list_written_tiles() == "b"
    assert list_written_tiles(votes=2) == "bc"
    assert list_written_tiles(votes=2) == ""
    run.model.weights[-1].assign_add(np.full(run.model.weights[-1].shape, 0.01))
    assert list_written_tiles(votes=2) == "bc"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(model_digest, "compute_package_digest", lambda: "another version")
        assert list_written_tiles(votes=2) == "bc"


def test_pretrained_model_sets_classification_and_retains_input_codes(run, tmp_path, monkeypatch):
    positions, source = cut_tile(0, 0), tmp_path / "tile.laz"
    codes, withheld = np.resize([7, 18, 9, 23, 0, 0, 0], len(positions)), np.zeros(len(positions))
    withheld[:50] = 1
    write_tile(source, positions, classification=codes, withheld=withheld)
    run.predict_files(source, tmp_path / "by_user.laz", as_is=True)
    np.testing.assert_array_equal(laspy.read(tmp_path / "by_user.laz").classification, codes)

    monkeypatch.setattr(pretrained, "PRETRAINED_DIRECTORY", run.path.parent.resolve())
    model = dg.load_pretrained(run.path.name)
    for name in "out.laz", "out.ply":
        model.predict_files(source, tmp_path / name, as_is=True)
    output = laspy.read(tmp_path / "out.laz")
    is_retained = np.isin(codes, [7, 18, 9]) | (withheld == 1) | (output.prediction == -1)
    assert (
        set(np.asarray(output.classification)[~is_retained]) <= {1, 2, 5, 6}
        and is_retained.mean() < 0.5
    )
    np.testing.assert_array_equal(
        output.classification, np.where(is_retained, codes, output.prediction)
    )
    np.testing.assert_array_equal(output.input_classification, codes)
    np.testing.assert_array_equal(output.withheld, withheld)
    assert (output.prediction[np.isin(codes, [7, 18]) | (withheld == 1)] == -1).all()


def save_corrected_patch(source, target, extra_dtype, is_whole_tile=False):
    """Saves the fields that CloudCompare does: floats, and by default no extra ones before 2.13."""
    tile = laspy.read(source)
    x, y, z = (tile.xyz - ORIGIN).T
    is_in_patch = y < 12
    header = laspy.LasHeader(point_format=6 if extra_dtype else 0)
    header.offsets = ORIGIN.astype(float)
    patch = laspy.LasData(header)
    patch.x, patch.y, patch.z = tile.xyz.T
    patch.classification = np.where(z > 0.6 * x + 1, 5, 2) * is_in_patch
    for name in tile.point_format.extra_dimension_names if extra_dtype else ():
        patch.add_extra_dim(laspy.ExtraBytesParams(name, extra_dtype))
        patch[name] = tile[name]
    target.parent.mkdir(exist_ok=True)
    patch[is_in_patch | is_whole_tile].write(target)


def test_airborne_guide_fine_tunes_on_corrected_patches(run, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "PRETRAINED_DIRECTORY", run.path.parent.resolve())
    for column, name in enumerate("abc"):
        write_tile(tmp_path / f"tiles/tile_{name}.laz", cut_tile(column, 0, 0, make_landscape(1)))
    steps = run_page("airborne.md", tmp_path, monkeypatch, BINDINGS)
    _, survey_output, namespace = (next(steps) for _ in range(3))
    assert survey_output.count("a buffer of") == 3
    np.testing.assert_array_equal(laspy.read("labeled.laz").prediction, namespace["labels"])
    assert "seem to be a model's output" in run_cli_expect_error(
        "evaluate", "--pretrained=airborne", "--data=labeled.laz"
    )

    for name, *options in ("a", None), ("b", "f8", True), ("c", "f4"):
        target = tmp_path / f"patches/patch_{name}.laz"
        save_corrected_patch(f"labeled/tile_{name}.laz", target, *options)
    training_output, evaluation_output, _ = steps
    assert "mIoU" in training_output and "count as true" in evaluation_output
    output = laspy.read("tuned/tile_b.laz")
    np.testing.assert_array_equal(output.classification, np.maximum(output.prediction, 0))
