"""Benchmarks preprocessing, prediction and training on large synthetic inputs."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.common import DEEP_GCNS, Options, make_python_command, run_process
from benchmarks.table import print_header, print_row
from deep_gcns_tf.cli.main import main
from deep_gcns_tf.datasets.clouds.block_source import PointClouds
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.inference.predictor import Predictor
from deep_gcns_tf.io.clouds.cloud import Cloud
from deep_gcns_tf.io.clouds.registry import write_cloud


def _generate_scan(size: int, side: float, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return np.hstack(
        [rng.uniform(0, [side, side, 3], (size, 3)), rng.integers(256, size=(size, 3))]
    )


def measure_raw_text(options: Options) -> None:
    """Times the preparation of six generated rooms of a million points, as raw S3DIS text."""
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as caches:
        for area in range(1, 7):
            annotations = Path(directory, f"Area_{area}/office_1/Annotations")
            annotations.mkdir(parents=True)
            rows = _generate_scan(25_000, 5, seed=area)
            np.savetxt(annotations / "wall_0.txt", rows, "%.3f %.3f %.3f %d %d %d")
            for i in range(1, 40):
                (annotations / f"wall_{i}.txt").hardlink_to(annotations / "wall_0.txt")

        def load_clouds_without_cache() -> None:
            with mock.patch.dict(os.environ, DEEP_GCNS_CACHE=tempfile.mkdtemp(dir=caches)):
                PointClouds().load(Selection(directory, "Area_5_*"))

        print_header("Million points a second")
        print_row(6 / options.time_workloads(load_clouds_without_cache)[0])


def time_prediction(report: str, *flags: str) -> None:
    durations, call = [], Predictor.__call__

    def time_call(*args: Any) -> np.ndarray:
        start, result = time.perf_counter(), call(*args)
        durations.append(time.perf_counter() - start)
        return result

    with mock.patch.object(Predictor, "__call__", time_call):
        main("predict", flags)
    with open(report, "a") as file:
        print(sum(durations), file=file)


def measure_predict(options: Options) -> None:
    """Times `deep-gcns predict --as_is` with ResGCN-7 at 512 points, LAZ to LAZ, with start-up."""
    print_header("Points", "Seconds", "In the model, percent", "Peak, GB")
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        run = f"--run_dir={directory / 'run'}"
        small = "--gin_file=resgcn7.gin", "--gin_param=NUM_POINTS=512", "--max_steps=1"
        run_process([*DEEP_GCNS, "train", run, *small, *options.make_data_flags()])
        for size in 10**6, 10**7:
            run_process(make_python_command(write_scan, str(directory / "in.laz"), size))
            files = f"--input={directory / 'in.laz'}", f"--output={directory / 'out.laz'}"
            report = f"{directory}/time_{size}"
            command = make_python_command(
                time_prediction, report, run, *files, "--as_is"
            )  # It is noise.
            total, peak = options.time_processes(command)
            print_row(f"{size:,}", total, 100 * np.loadtxt(report) / total, peak)


def write_scan(path: str, size: int) -> None:
    columns = np.round(_generate_scan(size, (size / 4000) ** 0.5), 3).T
    fields = dict(zip(["x", "y", "z", "red", "green", "blue"], columns, strict=True))
    write_cloud(Path(path), Cloud(path, fields), {})


def measure_large_graph(options: Options) -> None:
    """Times `train.py` for 3 steps on a million nodes with 64 features and ten million edges."""
    rng, size = np.random.default_rng(0), 10**6
    with tempfile.TemporaryDirectory() as directory:
        np.savez(
            f"{directory}/graph.npz",
            edges=rng.integers(size, size=(10 * size, 2)),
            features=rng.random((size, 64), np.float32),
            labels=rng.integers(7, size=size),
        )
        flags = "--gin_file=base_graph.gin", f"--data={directory}/graph.npz", "--max_steps=3"
        costs = [
            run_process([*DEEP_GCNS, "train", *flags, f"--run_dir={directory}/run_{index}"])
            for index in range(options.repeats)
        ]
        print_header("Seconds in all", "Peak, GB")
        print_row(*np.transpose(costs))
