"""Tests delimited text clouds."""

import numpy as np
import pytest

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import registry
from tests.io.clouds.helpers import ROWS, assert_matches_rows, format_rows, write_and_read_text


def test_read_cloud_parses_three_digits_after_comma_as_decimals(tmp_path):
    cloud = write_and_read_text(tmp_path / "scan.csv", "x;y;z\n12,345;1,200;3,000\n")
    assert cloud.get_positions().tolist() == [[12.345, 1.2, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3\n" * 299 + "1 2\x003\n", "line 300 contains a NUL"),
        ("1 2 3m\n4 5 6\n", "line 1 has '3m'"),
        ("x\ty\tz\n1,200\t5\t6\n", "thousands"),
    ],
)
def test_read_cloud_reports_nul_bytes_units_and_thousands_separators(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        write_and_read_text(tmp_path / "scan.txt", text)


TEXT_BY_FILE_NAME = {
    "plain.xyz": format_rows(" "),
    "padded.txt": "  " + format_rows("   ", end=" \n  "),
    "windows.csv": "\ufeffX,Y,Z,R,G,B\r\n" + format_rows(",", end="\r\n"),
    "title.csv": "Scan of room 3, 2026\n\nx,y,z,Red,Green,Blue\n" + format_rows(", ") + ",,,,,\n\n",
    "european.csv": "x;y;z;r;g;b\n" + format_rows(";").replace(".", ","),
    "cloudcompare.asc": "//X Y Z R G B\n" + format_rows(" "),
    "tabs.tsv": format_rows("\t"),
    "open3d.xyzrgb": format_rows(" ", ROWS / [1, 1, 1, 255, 255, 255]),
    "tabs.TXT": '"X (m)"\t"Y (m)"\t"Z (m)"\tR\tG\tB\n' + format_rows("\t"),
    "cloudcompare.txt": "//X Y Z R G B\n40\n" + format_rows(" "),
    "trailing.csv": format_rows(",", end=",\n"),
    "reordered.csv": "b,g,r,z,y,x\n" + format_rows(",", ROWS[:, ::-1]),
    "indexed.csv": ",x,y,z,r,g,b\n" + format_rows(",", np.column_stack([np.arange(40), ROWS])),
    "fractions.txt": format_rows(" ", ROWS / [1, 1, 1, 255, 255, 255]),
    "sixteen_bits.txt": format_rows(" ", ROWS * [1, 1, 1, 257, 257, 257]),
    "shifted_bits.txt": format_rows(" ", ROWS * [1, 1, 1, 256, 256, 256]),
    "two_scans.pts": "".join(
        f"20\n{format_rows(' ', np.insert(half, 3, 9, 1))}" for half in np.split(ROWS, 2)
    ),
}


@pytest.mark.parametrize("name", TEXT_BY_FILE_NAME)
def test_read_cloud_returns_same_points_for_text_variants(tmp_path, name):
    (tmp_path / name).write_bytes(TEXT_BY_FILE_NAME[name].encode())
    assert_matches_rows(registry.read_cloud(tmp_path / name))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,y,z\n", "no rows"),
        ("hello\n", "at least x, y and z"),
        ("1 2 3\n\n4 5\n", "line 3 has a length of 2"),
        ("1 2 3\n4 5 6 7\n", "line 2 has a length of 4"),
        ("x,y,z\n1,2,3\n4,5 m,6\n", "line 3 has '5 m'"),
        ("x,y,z\n#N/A,2,3\n", "line 2 has '#N/A'"),
        ("x,y,z\n1,5,2,5,3,5\n", "3 names in its header but 6 values"),
        ("1000000000\n1 2 3\n", "declares 1,000,000,000"),
        ("1 7 7 7\n2 8 8 8\n3 9 9 9\n", "which are x, y and z"),
    ],
)
def test_read_cloud_reports_cause_of_malformed_text(tmp_path, text, message):
    (tmp_path / "scan.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        registry.read_cloud(tmp_path / "scan.txt")


def test_read_cloud_rejects_non_utf8_text_except_in_title(tmp_path):
    path = tmp_path / "scan.csv"
    path.write_bytes(("Büro\n" + format_rows(",")).encode("cp1252"))
    assert_matches_rows(registry.read_cloud(path))
    for encoding in "cp1252", "utf-16":
        path.write_bytes("x,y,z,owner\n1,2,3,Müller\n".encode(encoding))
        with pytest.raises(InputError, match="not UTF-8"):
            registry.read_cloud(path)


def test_write_cloud_escapes_csv_formulas(tmp_path):
    (tmp_path / "in.csv").write_text("x,y,z,note\n-1,2,3,=1+1\n")
    registry.write_cloud(tmp_path / "out.csv", registry.read_cloud(tmp_path / "in.csv"), {})
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == "-1,2,3,'=1+1"


def test_read_cloud_rejects_esri_raster(tmp_path):
    raster = "ncols 3\nnrows 2\nxllcorner 0\nyllcorner 0\ncellsize 1\n7 8 9\n7 8 9\n"
    with pytest.raises(InputError, match="is a raster"):
        write_and_read_text(tmp_path / "terrain.asc", raster)
    assert registry.list_clouds(tmp_path) == []
