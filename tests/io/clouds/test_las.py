"""Tests LAS and LAZ files as survey software writes them."""

import io
import struct

import laspy
import numpy as np
import pyproj
import pytest

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.clouds import las, registry
from deep_gcns_tf.io.clouds.cloud import Cloud
from tests.helpers import make_cloud
from tests.io.clouds.helpers import ROWS, assert_rejected_without_allocating

US_FOOT = 1200 / 3937
HEIGHTS = [0.5, 1.25, 2.0]


def write_las(path, version="1.2", point_format=3, records=(), crs=None):
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.vlrs.extend(records)
    if crs:
        header.add_crs(pyproj.CRS(crs))
    data = laspy.LasData(header)
    data.x, data.y, data.z = np.array([[1, 2, 3], [6, 5, 4], HEIGHTS])
    data.intensity = [10, 20, 30]
    data.write(path)
    return path


def make_geotiff_record(keys):
    numbers = [1, 1, 0, len(keys)] + [n for key, value in keys.items() for n in (key, 0, 1, value)]
    return laspy.VLR("LASF_Projection", 34735, "", struct.pack(f"<{len(numbers)}H", *numbers))


@pytest.mark.parametrize(
    ("options", "units", "is_geographic"),
    [
        ({}, None, False),
        ({"crs": "EPSG:28992"}, (1, 1), False),
        ({"crs": "EPSG:2263"}, (US_FOOT, US_FOOT), False),
        ({"crs": "EPSG:4326"}, None, True),
        ({"crs": "EPSG:2992+5703", "version": "1.4", "point_format": 6}, (0.3048, 1), False),
        (
            {"records": [make_geotiff_record({1024: 1, 2048: 4269, 3076: 9002})]},
            (0.3048, 0.3048),
            False,
        ),
        ({"records": [make_geotiff_record({3072: 26910, 4099: 9003})]}, (1, US_FOOT), False),
        ({"records": [make_geotiff_record({3072: 26910, 4096: 6360})]}, (1, US_FOOT), False),
        ({"records": [make_geotiff_record({1024: 2})]}, None, True),
        ({"records": [laspy.VLR("LASF_Projection", 2112, "", b"local grid\0")]}, None, False),
    ],
)
def test_read_crs_units_parses_wkt_and_geotiff_keys(tmp_path, options, units, is_geographic):
    cloud = registry.read_cloud(write_las(tmp_path / "tile.las", **options))
    assert cloud.units == (units and pytest.approx(units, rel=1e-9))
    assert cloud.is_geographic == is_geographic


def write_predictions(source, target):
    registry.write_cloud(target, registry.read_cloud(source), {"prediction": np.int32([7, 8, 9])})
    written = laspy.read(target)
    assert (list(written.z), list(written.prediction)) == (HEIGHTS, [7, 8, 9])
    return written


def overwrite_bytes(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
    return path


def test_write_cloud_converts_copc_to_plain_laz(tmp_path):
    records = [laspy.VLR("copc", 1, "", bytes(160)), laspy.VLR("survey", 5, "", b"kept")]
    source = write_las(tmp_path / "in.copc.laz", "1.4", 6, records)
    user_ids = [record.user_id for record in write_predictions(source, tmp_path / "out.laz").vlrs]
    assert "survey" in user_ids and "copc" not in user_ids


def test_write_cloud_preserves_non_ascii_header_bytes(tmp_path):
    source = overwrite_bytes(write_las(tmp_path / "in.las"), 26, "Müller\0".encode("latin-1"))
    assert write_predictions(source, tmp_path / "out.las").header.system_identifier == b"M\xfcller"


def test_write_cloud_upgrades_version_1_0(tmp_path):
    source = overwrite_bytes(write_las(tmp_path / "in.las", "1.1", 0), 24, bytes([1, 0]))
    assert write_predictions(source, tmp_path / "out.las").header.version == "1.4"
    registry.write_cloud(tmp_path / "copy.las", registry.read_cloud(source), {})
    assert laspy.read(tmp_path / "copy.las").header.version == "1.1"


def test_read_cloud_rejects_pointwise_compressor(tmp_path):
    path = write_las(tmp_path / "old.laz")
    record = path.read_bytes().index(b"laszip encoded") + 52
    overwrite_bytes(overwrite_bytes(path, record, b"\1\0"), record + 12, b"\xff" * 4)
    with pytest.raises(InputError, match="pointwise compressor"):
        registry.read_cloud(path)


def test_write_cloud_preserves_fields_that_differ_only_in_case(tmp_path):
    data = laspy.read(write_las(tmp_path / "in.las"))
    data.add_extra_dim(laspy.ExtraBytesParams("Intensity", "u4"))
    data["Intensity"] = [70_000, 80_000, 90_000]
    data.write(tmp_path / "in.las")
    registry.write_cloud(tmp_path / "out.csv", registry.read_cloud(tmp_path / "in.las"), {})
    cloud = registry.read_cloud(tmp_path / "out.csv")
    assert (cloud.get_field("intensity")[0], cloud.get_field("Intensity")[0]) == (10, 70_000)


def test_write_cloud_round_trips_fractional_intensity(tmp_path):
    fields = dict.fromkeys(["x", "y", "z", "intensity"], np.array(HEIGHTS))
    registry.write_cloud(tmp_path / "out.las", Cloud("scan", fields), {})
    assert registry.read_cloud(tmp_path / "out.las").get_field("intensity").tolist() == HEIGHTS


def test_write_cloud_overwrites_standard_classification(tmp_path):
    cloud = registry.read_cloud(write_las(tmp_path / "in.las"))
    registry.write_cloud(tmp_path / "out.las", cloud, {"classification": np.int32([2, 6, 2])})
    written = laspy.read(tmp_path / "out.las")
    assert list(written.classification) == [2, 6, 2]
    assert not list(written.point_format.extra_dimension_names)


@pytest.mark.parametrize("name", ["1_4_w_evlr.laz", "ahn_2386_9702.laz", "simple.las"])
def test_write_cloud_preserves_header_and_dimensions_of_real_files(real_data, tmp_path, name):
    source = laspy.read(io.BytesIO((real_data("clouds") / name).read_bytes()))
    cloud = registry.read_cloud(real_data("clouds") / name)
    registry.write_cloud(tmp_path / name, cloud, {"prediction": np.ones(len(cloud), np.int32)})
    written = laspy.read(tmp_path / name)
    for dimension in source.point_format.dimension_names:
        np.testing.assert_array_equal(written[dimension], source[dimension])

    def get_header_properties(data):
        records = [*data.vlrs, *(data.evlrs or [])]
        records = [r.record_data_bytes() for r in records if r.user_id != "LASF_Spec"]
        return data.point_format.id, list(data.header.scales), list(data.header.offsets), records

    assert get_header_properties(written) == get_header_properties(source)


def test_convert_las_data_returns_fields_and_units(tmp_path):
    data = laspy.read(write_las(tmp_path / "in.las", crs="EPSG:2263"))
    cloud = las.convert_las_data("The cloud", data)
    assert (cloud.fields["z"].tolist(), cloud.fields["intensity"][0]) == (HEIGHTS, 10)
    assert cloud.units == pytest.approx((US_FOOT, US_FOOT))


EXTRA_FIELDS = {
    "Amplitude": ("u2", [1, 2, 3]),
    "Distance": ("i4", [-4, 5, 6]),
    "Id": ("u4", [7] * 3),
}


def write_extra_bytes_records(path, index_groups):
    """Writes `EXTRA_FIELDS`, with one Extra Bytes record for each group of their indices."""
    data = laspy.read(write_las(path, "1.4", 6))
    for name, (dtype, values) in EXTRA_FIELDS.items():
        data.add_extra_dim(laspy.ExtraBytesParams(name, dtype))
        data[name] = values
    descriptors = data.vlrs.extract("ExtraBytesVlr")[0].extra_bytes_structs
    for indices in index_groups:
        contents = b"".join(bytes(descriptors[index]) for index in indices)
        data.vlrs.append(laspy.VLR("LASF_Spec", 4, "", contents))
    data.write(path)
    return path


@pytest.mark.parametrize("index_groups", [[[0], [1, 2]], [[0], [0, 1, 2]]])
def test_write_cloud_merges_extra_bytes_records(tmp_path, index_groups):
    source = write_extra_bytes_records(tmp_path / "in.las", index_groups)
    written = write_predictions(source, tmp_path / "out.laz")
    for name, (_, values) in EXTRA_FIELDS.items():
        assert written[name].tolist() == values


def test_write_cloud_preserves_undescribed_bytes(tmp_path):
    source = write_extra_bytes_records(tmp_path / "in.las", [])
    written = write_predictions(source, tmp_path / "out.las")
    assert written.points.array[0].tobytes()[30:40] == struct.pack("<HiI", 1, -4, 7)


def test_write_cloud_preserves_scale_and_no_data_of_extra_field(tmp_path):
    data = laspy.read(write_las(tmp_path / "in.las"))
    data.add_extra_dim(laspy.ExtraBytesParams("depth", "i2", "", [0], [0.01], no_data=[-999]))
    data.depth = [0.25, -9.99, 3]
    data.write(tmp_path / "in.las")
    written = write_predictions(tmp_path / "in.las", tmp_path / "out.las")
    depth, prediction = written.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs
    assert written.points.array["depth"].tolist() == [25, -999, 300]
    assert (depth.scale, depth.no_data.tolist()) == ([0.01], [-999])
    assert prediction.max is None or prediction.max.tolist() == [9]


def test_write_cloud_upgrades_to_version_1_4_with_same_points_and_crs(tmp_path):
    source = write_las(tmp_path / "in.las", crs="EPSG:28992")
    header = write_predictions(source, tmp_path / "out.laz").header
    assert (header.version, header.point_format.id) == ("1.4", 3)
    assert header.parse_crs().to_epsg() == 28992 and not header.global_encoding.wkt


@pytest.mark.parametrize("return_number", [None, 2])
def test_write_cloud_sets_wkt_flag_and_returns_for_other_format(tmp_path, return_number):
    cloud = make_cloud(ROWS)
    if return_number:
        cloud.fields["ReturnNumber"] = np.full(len(cloud), return_number)
    registry.write_cloud(tmp_path / "out.las", cloud, {})
    written = laspy.read(tmp_path / "out.las")
    assert written.header.global_encoding.wkt
    assert set(written.return_number) == set(written.number_of_returns) == {return_number or 1}


@pytest.mark.parametrize("claim", ["points", "records", "extended_records", "chunks"])
def test_read_cloud_rejects_excessive_count_without_allocating(tmp_path, monkeypatch, claim):
    monkeypatch.setattr(las, "_CHUNK_BYTES", 2**20)
    path = write_las(tmp_path / "in.laz", "1.4", 6)
    contents = path.read_bytes()
    (point_offset,) = struct.unpack_from("<I", contents, 96)
    (table_offset,) = struct.unpack_from("<q", contents, point_offset)
    offsets = {"points": 247, "records": 100, "extended_records": 243, "chunks": table_offset + 4}
    overwrite_bytes(path, offsets[claim], struct.pack("<I", 2_000_000))
    assert_rejected_without_allocating(path, "in.laz" if claim == "points" else "too short")
