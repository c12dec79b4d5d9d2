"""An out-of-distribution cloud is labeled correctly, or rejected with its cause."""

import shutil

import laspy
import numpy as np
import pyproj
import pytest

from deep_gcns_tf import load_run
from deep_gcns_tf.datasets.clouds.block_settings import BlockSettings
from deep_gcns_tf.errors import OutOfDistributionError
from deep_gcns_tf.io.clouds import registry
from deep_gcns_tf.io.clouds.cloud import Cloud
from tests.fast_training import (
    BLOCK_BINDINGS,
    fast_training,  # noqa: F401
)
from tests.helpers import (
    make_gin_flags,
    make_predict_args,
    make_room,
    make_train_args,
    read_metrics,
    run_cli_expect_error,
    run_cli_expect_success,
)

ROOM = make_room(9)
FOOT = 0.3048
IN_METERS, IN_FEET, IN_DEGREES = 32610, 2992, 4326  # EPSG's codes.


def scale_rows(rows, x, y, z):
    return rows * [x, y, z, 1, 1, 1, 1]


def rotate_to_y_up(rows):
    return scale_rows(rows[:, [0, 2, 1, 3, 4, 5, 6]], 1, 1, -1)


def stack_floors(rows):
    """Returns two copies of a room, the upper one on a slab."""
    slab = scale_rows(rows[:300], 1, 1, 0)
    return np.vstack([rows, np.vstack([slab, rows]) + np.array([0, 0, 2.7, 0, 0, 0, 0])])


def save_las(path, rows, epsg_code):
    header = laspy.LasHeader(version="1.4", point_format=7)
    header.scales = np.full(3, 1e-6)
    header.add_crs(pyproj.CRS.from_epsg(epsg_code))
    data = laspy.LasData(header)
    data.x, data.y, data.z = rows[:, :3].T
    data.red, data.green, data.blue = (257 * rows[:, 3:6]).astype(np.uint16).T
    data.classification = rows[:, 6].astype(np.uint8)
    path.parent.mkdir(exist_ok=True)
    data.write(path)
    return path


@pytest.fixture
def make_command(trained_run, tmp_path):
    def make_command(rows, *flags, run=trained_run):
        np.save(tmp_path / "scan.npy", rows)
        return make_predict_args(run, tmp_path / "scan.npy", tmp_path / "out.ply", *flags)

    return make_command


def compute_accuracy(path):
    return np.mean(registry.read_cloud(path).get_field("prediction") == ROOM[:, 6])


def copy_run_without_statistics(run, run_directory):
    """Copies a run without `training_data.json`, which older runs lack."""
    return shutil.copytree(run, run_directory, ignore=shutil.ignore_patterns("training_data.json"))


@pytest.mark.parametrize("meters", [FOOT, 0.001])
def test_predict_rejects_other_units_and_suggests_correct_scale(make_command, tmp_path, meters):
    rows = scale_rows(ROOM, *[1 / meters] * 3)
    assert f"--scale={meters}." in run_cli_expect_error(*make_command(rows))
    assert not (tmp_path / "out.ply").exists()
    run_cli_expect_success(*make_command(rows, f"--scale={meters}"))
    assert compute_accuracy(tmp_path / "out.ply") > 0.85
    np.testing.assert_array_equal(
        registry.read_cloud(tmp_path / "out.ply").get_positions(), rows[:, :3]
    )


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (scale_rows(ROOM, 1e-5, 1e-5, 1) + np.array([10, 50, 0, 0, 0, 0, 0]), "Project it"),
        (scale_rows(ROOM, 1e-3, 1e-3, 1e-3), "--scale"),
        (stack_floors(ROOM), "it has 2 floors"),
        (scale_rows(ROOM, 1, 1, 2.2), "its height is 5.47 instead of 2.49. To skip"),
        (make_room(1, extent=(40, 40, 2.5)), "far sparser"),
    ],
    ids=["degrees", "kilometers", "two floors", "tall room", "sparse"],
)
def test_predict_reports_cause_of_rejection(make_command, rows, cause):
    line = run_cli_expect_error(*make_command(rows))
    assert cause in line and "--as_is" in line


def test_predict_as_is_skips_check(make_command, tmp_path):
    run_cli_expect_success(*make_command(make_room(1, extent=(40, 40, 2.5)), "--as_is"))
    assert registry.read_cloud(tmp_path / "out.ply").get_field("prediction").min() >= 0


def test_predict_up_option_preserves_labels_and_positions(make_command, tmp_path):
    assert "Up axis: z" in run_cli_expect_success(*make_command(ROOM))
    expected_labels = registry.read_cloud(tmp_path / "out.ply").get_field("prediction")
    for axis, rows in ("y", rotate_to_y_up(ROOM)), ("x", ROOM[:, [2, 0, 1, 3, 4, 5, 6]]):
        assert f"Up axis: {axis}" in run_cli_expect_success(*make_command(rows, f"--up={axis}"))
        result = registry.read_cloud(tmp_path / "out.ply")
        np.testing.assert_array_equal(result.get_field("prediction"), expected_labels)
        np.testing.assert_array_equal(result.get_positions(), rows[:, :3])


def test_block_settings_rotate_normals_with_positions():
    names = "x", "y", "z", "nx", "ny", "nz"
    floor = Cloud("floor", dict(zip(names, np.array([[1.0, 2, 3, 0, 1, 0]]).T, strict=True)))
    positions, normals, *_ = BlockSettings(channels=["normals"], up="y").preprocess_cloud(floor)
    assert (positions.tolist(), normals.tolist()) == ([[1, -3, 2]], [[0, 0, 1]])


def test_predict_converts_units_of_las_crs_and_rejects_degrees(trained_run, tmp_path):
    source = save_las(tmp_path / "feet.las", scale_rows(ROOM, *[1 / FOOT] * 3), IN_FEET)
    run_cli_expect_success(*make_predict_args(trained_run, source, tmp_path / "out.las"))
    assert compute_accuracy(tmp_path / "out.las") > 0.85
    source = save_las(tmp_path / "degrees.las", ROOM, IN_DEGREES)
    assert "degrees" in run_cli_expect_error(
        *make_predict_args(trained_run, source, tmp_path / "out.las")
    )


def test_predict_converts_meters_for_model_trained_in_feet(tmp_path):
    for seed, name in enumerate("ab"):
        save_las(
            tmp_path / f"data/{name}.las", scale_rows(make_room(seed), *[1 / FOOT] * 3), IN_FEET
        )
    run, gin_flags = (
        tmp_path / "run",
        make_gin_flags(*BLOCK_BINDINGS, "BLOCK_SIZE=3.28", "LABEL_FIELD='classification'"),
    )
    run_cli_expect_success(
        *make_train_args(tmp_path / "data", run, "--test=b", "--max_steps=1", *gin_flags)
    )
    feet = (tmp_path / "data").rename(tmp_path / "moved") / "b.las"
    meters = save_las(tmp_path / "meters.las", make_room(1), IN_METERS)
    assert "scaled by 3.28084" in run_cli_expect_success(
        *make_predict_args(run, meters, tmp_path / "out.las")
    )
    for run_directory in run, copy_run_without_statistics(run, tmp_path / "older"):
        assert "scaled by" not in run_cli_expect_success(
            *make_predict_args(run_directory, feet, tmp_path / "out.las")
        )


def test_predict_checks_cloud_without_stored_statistics(trained_run, make_command, tmp_path):
    run = copy_run_without_statistics(trained_run, tmp_path / "older")
    assert "feet" in run_cli_expect_error(*make_command(scale_rows(ROOM, *[1 / FOOT] * 3), run=run))
    run_cli_expect_success(
        *make_command(ROOM[ROOM[:, 0] < 0.8] * [1, 1, 1, 0.8, 0.8, 0.8, 1], run=run)
    )


def test_predict_after_one_step_accepts_training_colors_and_rejects_black(make_command, tmp_path):
    def make_gray_room(seed, gray):
        rows = make_room(seed)
        rows[:, 3:6] = gray + rows[:, 3:6] // 32
        return rows

    run, data = tmp_path / "run", tmp_path / "data"
    data.mkdir()
    for area in 4, 5:
        np.save(data / f"Area_{area}_a.npy", make_gray_room(area, 240))
    run_cli_expect_success(*make_train_args(data, run, "--max_steps=1"))
    run_cli_expect_success(*make_command(make_gray_room(9, 225), run=run))
    assert "color" in run_cli_expect_error(
        *make_command(make_gray_room(9, 2), "--columns=x,y,z,red,green,blue,label", run=run)
    )


def test_evaluate_rejects_test_set_in_other_units(run, tmp_path):
    (tmp_path / "feet").mkdir()
    np.save(tmp_path / "feet/Area_5_a.npy", scale_rows(make_room(9, 20_000), *[1 / FOOT] * 3))
    evaluate = "evaluate", f"--run_dir={run}", f"--data={tmp_path / 'feet'}"
    assert f"--scale={FOOT}" in run_cli_expect_error(*evaluate)
    run_cli_expect_success(*evaluate, f"--scale={FOOT}")
    assert read_metrics(run)["overall_accuracy"] > 85


def test_predict_rejects_rotated_real_room(real_data, tmp_path):
    checkpoint = real_data("tf1_trained_resgcn7") / "epoch_15.ckpt"
    run_cli_expect_success("import-tf1", checkpoint, f"--run_dir={tmp_path}")
    run = load_run(tmp_path)  # Its predictions share one trace, unlike separate commands.
    rows = np.load(real_data("s3dis_area6") / "rooms/Area_6_office_20.npy")[::8]
    run.predict(rows[:, :3], rgb=rows[:, 3:6])
    flipped = scale_rows(rows, 1, -1, -1)
    for rotated, options, message in [
        (rotate_to_y_up(rows), {}, "--up=y"),
        (flipped, {}, "its z axis seems to point down"),
        (rotate_to_y_up(flipped), {}, "its y axis seems to point down"),
        (rotate_to_y_up(flipped), {"up": "y"}, "its y axis seems to point down"),
    ]:
        with pytest.raises(OutOfDistributionError, match=message):
            run.predict(rotated[:, :3], rgb=rotated[:, 3:6], **options)


def test_predict_rejects_survey_coordinates_in_float32(make_command):
    shifted_rows = ROOM + np.array([5e5, 5e6, 0, 0, 0, 0, 0])
    assert "y is float32" in run_cli_expect_error(*make_command(shifted_rows.astype(np.float32)))
    run_cli_expect_success(*make_command(shifted_rows))


def test_predict_raises_out_of_distribution_error(trained_run):
    with pytest.raises(OutOfDistributionError, match="feet"):
        load_run(trained_run).predict(ROOM[:, :3] / FOOT, rgb=ROOM[:, 3:6])
