"""Each reader and writer beside its library's fastest call, on generated points and meshes."""

import functools
import tempfile
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import plyfile
import pypcd4
import trimesh

from benchmarks.common import Options, Workload
from benchmarks.table import print_header, print_row
from deep_gcns_tf.io import meshes
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.portable import to_records
from deep_gcns_tf.io.clouds.registry import get_output_format, read_cloud, write_cloud

POINTS = 2_000_000


def _generate_cloud() -> Cloud:
    rng = np.random.default_rng(0)
    positions = np.round(rng.uniform(0, 30, (3, POINTS)), 3).astype(np.float32)
    colors = rng.integers(256, size=(3, POINTS), dtype=np.uint8)
    names = "x", "y", "z", "red", "green", "blue"
    return Cloud("generated", dict(zip(names, [*positions, *colors], strict=True)))


def _make_library_calls(path: Path, copy: Path) -> tuple[Workload, Workload]:
    """Returns a call that reads `path` into memory, and one that writes that to `copy`."""
    match path.suffix:
        case ".las" | ".laz":
            return lambda: laspy.read(path), functools.partial(laspy.read(path).write, copy)
        case ".ply":
            write = functools.partial(plyfile.PlyData.read(path).write, copy)
            return lambda: np.array(plyfile.PlyData.read(path)["vertex"].data), write
        case ".pcd":
            read = functools.partial(pypcd4.PointCloud.from_path, path)
            return read, functools.partial(read().save, copy, pypcd4.Encoding.BINARY)
        case ".npy":
            return lambda: np.load(path), functools.partial(np.save, copy, np.load(path))
        case ".npz":
            return lambda: dict(np.load(path)), functools.partial(np.savez, copy, **np.load(path))
    options = (
        {"sep": ","} if path.suffix == ".csv" else {"sep": " ", "comment": "#", "header": None}
    )
    parse = functools.partial(pd.read_csv, path, **options)
    return parse, functools.partial(parse().to_csv, copy, sep=options["sep"], index=False)


def _compare_times(options: Options, name: str, product: Workload, baseline: Workload) -> None:
    product_time, baseline_time = options.time_workloads(product, baseline)
    print_row(name, product_time, baseline_time, product_time / baseline_time)


def measure_file_formats(options: Options) -> None:
    """Times 2 million colored points and a mesh of 330,000 triangles, excluding fsync."""
    print_header("File", "Product, s", "Reference library, s", "Ratio")
    with tempfile.TemporaryDirectory() as temporary:
        directory, cloud = Path(temporary), _generate_cloud()
        for suffix in ".las", ".laz", ".ply", ".pcd", ".npy", ".npz", ".csv", ".xyz":
            path, copy = directory / f"cloud{suffix}", directory / f"copy{suffix}"
            write_cloud(path, cloud, {})
            read, write = _make_library_calls(path, copy)
            _compare_times(options, f"Read {suffix}", functools.partial(read_cloud, path), read)
            product = functools.partial(
                get_output_format(path).write_cloud, copy, read_cloud(path), ()
            )
            _compare_times(options, f"Write {suffix}", product, write)

        _write_ascii_ply(directory / "ascii.ply", directory / "cloud.xyz", cloud)
        ply, text = (
            functools.partial(read_cloud, directory / name) for name in ("ascii.ply", "cloud.xyz")
        )
        _compare_times(options, "Read ASCII .ply, beside our .xyz", ply, text)

        for suffix in ".off", ".obj", ".ply":
            trimesh.creation.icosphere(7).export(path := directory / f"mesh{suffix}")
            reader = read_cloud if suffix == ".ply" else meshes.read_mesh_file
            baseline = functools.partial(trimesh.load_mesh, path, process=False)
            _compare_times(
                options, f"Read a mesh, {suffix}", functools.partial(reader, path), baseline
            )


def _write_ascii_ply(path: Path, text: Path, cloud: Cloud) -> None:
    """Writes a PLY from the rows of `text`, since plyfile would take minutes."""
    vertices = plyfile.PlyElement.describe(to_records(cloud.fields), "vertex")
    rows = text.read_text().partition("\n")[2]
    path.write_text(f"{plyfile.PlyData([vertices], text=True).header}\n{rows}")
