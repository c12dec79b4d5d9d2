"""The check of a pyramid's input, which needs no trained weights."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.errors import OutOfDistributionError
from deep_gcns_tf.inference.cropping import CroppedCloud
from deep_gcns_tf.inference.ood import corrections
from deep_gcns_tf.inference.ood.cloud_detector import CloudDetector
from deep_gcns_tf.inference.ood.input_statistics import InputProbe
from deep_gcns_tf.io.clouds.cloud import Cloud
from tests.inference.ood.helpers import make_furnished_room, make_terrain

COMMON = {"class_names": ["a", "b"], "num_points": 2048, "num_levels": 3, "neighbors": 8}
AIRBORNE = dg.Scenes(
    **COMMON,
    channels=["pulse_returns"],
    voxel_size=0.6,
    overlap=2,
    terrain_radii=(4.0, 10.0),
    storey_height=None,
    min_density=0.05,
    max_gradient=0.9,
)
INDOOR = dg.Scenes(
    **COMMON,
    channels=["rgb"],
    voxel_size=0.1,
    overlap=2,
    augmentation=dg.Augmentation(colour_dropout=0.15),
)
TERRAIN, ROOM = make_terrain(9), make_furnished_room(9)


def make_fields(positions, min_color=80, max_color=200, **fields):
    rng = np.random.default_rng(0)
    colors = rng.integers(min_color, max_color + 1, positions.shape, np.uint8)
    names = "x", "y", "z", "red", "green", "blue", "label"
    columns = *positions.T, *colors.T, rng.integers(2, size=len(positions))
    return dict(zip(names, columns, strict=True)) | fields


def fit_detector(directory, source, make_positions, predict=None):
    for seed, name in enumerate("ab"):
        np.savez(directory / name, **make_fields(make_positions(seed)))
    selection = dg.Selection(str(directory), "b")
    train = source.load(selection, ["train"])["train"]
    run = SimpleNamespace(schema=train.schema, predict=predict, folder=directory, steps=None)
    detector = CloudDetector(run, InputProbe(run, source), is_up_certain=False)
    detector.fit_and_save_statistics(train)
    detector.load_or_fit_statistics(source)
    return detector


def predict_with_confidence_in_low_points(inputs):
    """Stands in for a model that is most confident if the table is near the floor."""
    heights = inputs["features"][..., 3:4]
    return ((heights > 0.4) & (heights < 0.55)).astype(float)


@pytest.fixture(scope="module")
def airborne(tmp_path_factory):
    return fit_detector(tmp_path_factory.mktemp("tiles"), AIRBORNE, make_terrain)


@pytest.fixture(scope="module")
def indoor(tmp_path_factory):
    directory, predict = tmp_path_factory.mktemp("rooms"), predict_with_confidence_in_low_points
    return fit_detector(directory, INDOOR, make_furnished_room, predict)


def check_cloud(detector, positions, **options):
    prepared = CroppedCloud(
        Cloud("scan", make_fields(positions, **options)), detector.probe.settings
    )
    detector.check_inputs(prepared)
    return prepared


def get_rejection_message(detector, positions, **options):
    with pytest.raises(OutOfDistributionError) as error:
        check_cloud(detector, positions, **options)
    return str(error.value).partition("data: ")[2].partition(" To skip")[0]


@pytest.mark.parametrize(
    "changes",
    [{}, {"gradient": 0.6}, {"density": 0.4, "side": 120}, {"tree_height": 60}, {"tree_height": 0}],
    ids=str,
)
def test_check_accepts_terrain_without_preparing_a_variant(airborne, changes, monkeypatch):
    monkeypatch.delattr(corrections.Corrections, "_prepare_variant")
    check_cloud(airborne, make_terrain(9, **changes))


@pytest.mark.parametrize(
    ("positions", "expected"),
    [
        (TERRAIN * [1, 1, -1], "its z axis seems to point down. Rotate it so that z points up."),
        (TERRAIN[:, [0, 2, 1]] * [1, 1, -1], "its y axis seems to point up. Pass --up=y."),
        (TERRAIN * 1000, "it seems to be in millimeters. Pass --scale=0.001."),
    ],
    ids=["z down", "y up", "millimeters"],
)
def test_check_names_the_correction_of_a_patch(airborne, positions, expected, monkeypatch):
    monkeypatch.setattr(corrections, "MAX_PATCH_POINTS", len(positions) // 2)
    assert get_rejection_message(airborne, positions) == expected


def test_check_accepts_field_with_ditches(airborne):
    positions = make_terrain(9, side=120, tree_height=0)
    positions[positions[:, 0] % 13 < 1.5, 2] -= 1.2
    check_cloud(airborne, positions)


@pytest.mark.parametrize(
    ("positions", "is_inverted_by_shape"),
    [
        (TERRAIN * [1, 1, -1], True),
        (TERRAIN * np.where(TERRAIN[:, :1] < 10, [1, 1, -1], [1, 1, 0.01]), False),
    ],
    ids=["smooth canopy", "weak asymmetry"],
)
@pytest.mark.parametrize("first_return", ["highest", "lowest", "unknown"])
def test_check_prefers_return_order_to_ground_asymmetry(
    airborne, positions, is_inverted_by_shape, first_return, monkeypatch
):
    # The fixture has seen no return numbers.
    monkeypatch.setitem(airborne.reference, "variance", airborne.reference["variance"] + 1)
    is_first = (positions[:, 2] > np.median(positions[:, 2])) == (first_return == "highest")
    counts = np.full(len(positions), 1 if first_return == "unknown" else 2)
    returns = {"return_number": 2 - is_first, "number_of_returns": counts}
    if first_return == "lowest" or (first_return == "unknown" and is_inverted_by_shape):
        assert "point down" in get_rejection_message(airborne, positions, **returns)
    else:
        check_cloud(airborne, positions, **returns)


def test_check_rejects_bare_terrain_on_its_side_and_accepts_transect(airborne):
    positions = make_terrain(9, gradient=0.1, tree_height=0)
    assert "thin vertical surface" in get_rejection_message(airborne, positions[:, [0, 2, 1]])
    positions = make_terrain(9, side=120, tree_height=30)
    check_cloud(airborne, positions[positions[:, 1] < 5])


def test_check_reports_spacing_of_sparse_survey_and_no_unit(airborne):
    message = get_rejection_message(airborne, make_terrain(9, side=800, density=0.02))
    assert message.startswith("its point spacing") and "--scale" not in message


def test_check_warns_about_small_sparse_extract(airborne, monkeypatch):
    warnings = []
    monkeypatch.setattr("deep_gcns_tf.utils.logging.log.warning", warnings.append)
    check_cloud(airborne, make_terrain(9, side=300, density=0.01))
    assert len(warnings) == 1 and "point spacing" in warnings[0]


def test_predict_chunks_reuses_the_checked_crops(airborne, monkeypatch):
    def predict_by_height(inputs):
        return np.exp(inputs["features"][..., 2:4])

    unchecked = CroppedCloud(Cloud("scan", make_fields(TERRAIN)), AIRBORNE)
    expected = list(unchecked.predict_chunks(predict_by_height, votes=1))
    calls, make_crop_inputs = [], dg.Scenes.make_crop_inputs
    monkeypatch.setattr(
        dg.Scenes, "make_crop_inputs", lambda *args: calls.append(1) or make_crop_inputs(*args)
    )
    prepared = check_cloud(airborne, TERRAIN)
    np.testing.assert_equal(list(prepared.predict_chunks(predict_by_height, votes=1)), expected)
    assert len(calls) == len(prepared.cores) > 8


@pytest.mark.parametrize("has_ceiling", [True, False])
def test_check_accepts_upright_room_without_running_the_model(indoor, has_ceiling, monkeypatch):
    monkeypatch.setattr(indoor.probe, "predict", None)
    check_cloud(indoor, make_furnished_room(9, has_ceiling))


@pytest.mark.parametrize(
    ("positions", "colors", "expected"),
    [
        (ROOM * [1, 1, -1], {}, "its z axis seems to point down."),
        (ROOM[:, [0, 2, 1]], {}, "Pass --up=y."),
        (ROOM / 0.3048, {}, "Pass --scale=0.3048."),
        (ROOM * 0.3048, {}, "the model in feet. Pass --scale=3.28084."),
        (ROOM * [1, 1, 5], {}, "its input `above_floor` has a mean of"),
        (ROOM, {"min_color": 128, "max_color": 128}, "its color is constant."),
        (ROOM, {"min_color": 2, "max_color": 10}, "its color has mean 0.02"),
    ],
    ids=["z down", "y up", "feet", "model in feet", "tall", "gray", "dark"],
)
def test_check_rejects_room(indoor, positions, colors, expected):
    assert expected in get_rejection_message(indoor, positions, **colors)


def test_check_rejects_inverted_room_with_small_table_and_suspended_lamp(indoor):
    rng, is_table = np.random.default_rng(0), ROOM[:, 2] == 0.75
    table = rng.uniform((1, 1, 0.75), (2, 1.45, 0.75), (1000, 3))  # 4% of the floor.
    lamp = rng.uniform((2.5, 2, 2.05), (3, 2.4, 2.05), (500, 3))  # 2%, at a table's depth.
    room = np.vstack([ROOM[~is_table], table, lamp])
    check_cloud(indoor, room)
    assert "its z axis seems to point down." in get_rejection_message(indoor, room * [1, 1, -1])


def test_check_does_not_blame_units_for_a_low_partial_scan(indoor):
    check_cloud(indoor, ROOM[ROOM[:, 2] < 0.9])


def test_check_accepts_room_if_the_model_contradicts_the_furniture(indoor, monkeypatch):
    def predict_with_confidence_in_high_points(inputs):
        return predict_with_confidence_in_low_points({"features": 1.75 - inputs["features"]})

    monkeypatch.setattr(indoor.probe, "predict", predict_with_confidence_in_high_points)
    check_cloud(indoor, ROOM * [1, 1, -1])


def test_check_works_with_statistics_of_run_format_2(indoor, tmp_path):
    stored = json.loads((indoor.run.folder / "training_data.json").read_text())
    stored = {name: stored[name] for name in ("units", "mean", "variance", "weights")}
    (tmp_path / "training_data.json").write_text(json.dumps(stored))
    detector = CloudDetector(SimpleNamespace(**vars(indoor.run)), indoor.probe, False)
    detector.run.folder = tmp_path
    detector.load_or_fit_statistics(source=None)
    check_cloud(detector, ROOM)
    assert "--scale=0.01." in get_rejection_message(detector, ROOM * 100)
