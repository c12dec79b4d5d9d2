"""Tests PTS output and its sidecar file."""

import numpy as np
import pytest

from deep_gcns_tf.io.clouds import registry
from deep_gcns_tf.io.clouds.cloud import Cloud
from tests.helpers import make_cloud
from tests.io.clouds.helpers import ROWS, add_fields_and_reload


def test_write_cloud_writes_count_and_seven_columns(tmp_path):
    cloud = make_cloud(ROWS[:2])
    cloud.fields["intensity"] = np.uint16([100, 65535])
    written = add_fields_and_reload(cloud, tmp_path / "out.pts")
    count, *rows = (tmp_path / "out.pts").read_text().splitlines()
    assert count == "2"
    np.testing.assert_array_equal(np.loadtxt(rows), np.insert(ROWS[:2], 3, [-2048, 2047], axis=1))
    assert written.fields["intensity"].tolist() == [100, 65535]
    assert registry.list_clouds(tmp_path) == [tmp_path / "out.pts"]


def test_read_cloud_skips_sidecar_of_other_points(tmp_path, log_messages):
    add_fields_and_reload(make_cloud(ROWS[:2]), tmp_path / "out.pts")
    (tmp_path / "out.pts").write_text("2\n1 2 3\n4 5 6\n")
    assert list(registry.read_cloud(tmp_path / "out.pts").fields) == ["x", "y", "z"]
    assert any("points differ" in message for message in log_messages)


@pytest.mark.parametrize(
    "sidecar",
    [
        "x,y,z,note\n1,2,3,7\n4,5,6,8\n",
        "x,y,z,intensity,red,green,blue\n1,2,3,50,99,20,30\n4,5,6,60,40,50,60\n",
        "scanner,operator\nP40,Ann\n",
    ],
    ids=["fewer_fields", "other_color", "not_a_cloud"],
)
def test_read_cloud_skips_sidecar_that_lacks_values(sidecar, tmp_path, log_messages):
    (tmp_path / "a.pts").write_text("2\n1 2 3 50 10 20 30\n4 5 6 60 40 50 60\n")
    (tmp_path / "a.pts.csv").write_text(sidecar)
    assert registry.read_cloud(tmp_path / "a.pts").fields["red"].tolist() == [10, 40]
    assert any("a.pts.csv" in message for message in log_messages)


@pytest.mark.parametrize(("dtype", "maximum"), [("f4", 1), ("f4", 9000), ("f8", 1), ("u2", 65535)])
def test_read_cloud_reads_sidecar_of_each_dtype(dtype, maximum, tmp_path):
    rng = np.random.default_rng(0)
    fields = {axis: rng.normal(size=5000).astype(np.float32) for axis in "xyz"}
    for name in "intensity", "red", "green", "blue":
        fields[name] = (maximum * rng.random(5000)).astype(dtype)
    registry.write_cloud(tmp_path / "a.pts", Cloud("a", fields), {"prediction": np.ones(5000)})
    assert list(registry.read_cloud(tmp_path / "a.pts").fields) == [*fields, "prediction"]
