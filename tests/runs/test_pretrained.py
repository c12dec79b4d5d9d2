"""Packages a small run as a pretrained model, and uses it through each command."""

import shutil
import socket

import laspy
import numpy as np
import pytest

import deep_gcns_tf as dg
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.runs import pretrained
from deep_gcns_tf.training.fine_tuning import load_initial_weights
from tests.fast_training import PYRAMID_BINDINGS
from tests.helpers import make_room, run_cli_expect_error, run_cli_expect_success
from tools.package_pretrained import package_run

BINDINGS = [*PYRAMID_BINDINGS, "VOXEL_SIZE=0.12"]
LABEL_CODES = np.array([2, 1, 6])


def write_tile(path, seed):
    rows = make_room(seed, 2000, (4, 4, 2.5))
    tile = laspy.create(point_format=6)
    tile.x, tile.y, tile.z, tile.intensity = *rows[:, :3].T, rows[:, 3].astype(int)
    tile.classification = LABEL_CODES[rows[:, -1].astype(int)]
    path.parent.mkdir(exist_ok=True)
    tile.write(path)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Has a run, and the model `tiny` that was packaged from it, which no test may modify."""
    directory = tmp_path_factory.mktemp("pretrained").resolve()
    for seed, name in enumerate(["tiles/a", "tiles/b", "others/original", "others/new"]):
        write_tile(directory / f"{name}.laz", seed)
    data, run_dir = directory / "tiles", directory / "run"
    bindings = [*BINDINGS, "Scenes.overlap=1.4"]  # The overlap that packaging sets.
    dg.train("pyramid_lidar.gin", data, "b", None, run_dir, 2, bindings=bindings)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(pretrained, "PRETRAINED_DIRECTORY", directory / "models")
        package_run(directory / "run", "tiny", [directory / "others/original.laz"])
        packaged_files = read_files(directory / "models")
        yield directory
    assert read_files(directory / "models") == packaged_files


def test_package_run_omits_optimizer_state_and_machine(workspace):
    for path, contents in read_files(workspace / "models").items():
        assert str(workspace).encode() not in contents, path
        assert f'"{socket.gethostname()}"'.encode() not in contents, path
    (checkpoint,) = (workspace / "models/tiny/checkpoints").iterdir()
    assert {name.split("/")[0] for name in np.load(checkpoint)} == {"step", "model"}


def test_predict_with_pretrained_matches_original_run(workspace, tmp_path):
    tile, output = workspace / "tiles/b.laz", tmp_path / "labelled.laz"
    run_cli_expect_success("predict", "--pretrained=tiny", f"--input={tile}", f"--output={output}")
    expected = dg.load_run(workspace / "run").predict(laspy.read(tile))
    np.testing.assert_array_equal(laspy.read(output).prediction, expected.labels)
    np.testing.assert_allclose(laspy.read(output).confidence, expected.probabilities.max(axis=1))


def test_evaluate_scores_all_clouds_and_recognizes_training_data(workspace, tmp_path):
    for directory in "tiles", "others":
        shutil.copytree(workspace / directory, tmp_path, dirs_exist_ok=True)
    metrics = dg.load_pretrained("tiny").evaluate(tmp_path, as_is=True)
    assert sum(metrics["points"].values()) == pytest.approx(4 * 2000, rel=0.05)
    assert metrics["trained_on"] == ["a", "original"]
    assert metrics["weights"] == "the pretrained model tiny"


def test_load_initial_weights_resolves_name_without_storing_path(workspace):
    config = Config.load("pyramid_lidar.gin", [*BINDINGS, "INITIAL_WEIGHTS='pretrained:tiny'"])
    schema = config.experiment.source.make_schema()
    model = config.build(schema).model
    assert load_initial_weights(model, config, schema).masks
    np.testing.assert_equal(model.get_weights(), dg.load_run(workspace / "run").model.get_weights())
    assert str(workspace) not in config.text  # So a run resumes in another installation.


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["export"], "one of the arguments --run_dir --pretrained is required"),
        (["export", "--pretrained=tiny", "--run_dir=run"], "not allowed with argument"),
        (["export", "--pretrained=huge"], "invalid choice: 'huge'"),
        (["export", "--pretrained=tiny", "--epoch=1"], "Omit --epoch"),
        (["export", "--pretrained=tiny"], "Pass a directory as --output"),
        (["export", "--run_dir=models/tiny"], "Pass a directory as --output"),
        (["evaluate", "--pretrained=tiny"], "Pass labeled clouds as --data"),
        (
            ["train", "--gin_file=demo_graph.gin", "--gin_param=INITIAL_WEIGHTS='pretrained:huge'"],
            "There is no pretrained model 'huge'. Choose from: tiny.",
        ),
        (["train", "--gin_file=demo_graph.gin", "--run_dir=models/tiny"], "is read-only"),
    ],
)
def test_command_rejects_invalid_use_of_pretrained(args, message, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    assert message in run_cli_expect_error(*args)
