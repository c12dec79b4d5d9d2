import gc
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import trimesh

from deep_gcns_tf.cli.main import import_tensorflow_quietly
from deep_gcns_tf.errors import InputError

FIXTURES = Path(__file__).parent / "fixtures"
LOGICAL_GPU_MEGABYTES = 4096  # An upper limit: memory is allocated on demand.
# Tests run small models for a few steps, so compile time dominates. XLA's earlier fusion emitters
# halve it. `--device` leaves XLA's defaults.
FAST_COMPILE_FLAGS = (
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters",
)


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=["GPU", "CPU"],
        help="run only the tests marked gpu or requires_gpu, on this device, with XLA optimizing",
    )


def pytest_configure(config):
    device_type = config.getoption("device")
    if device_type == "GPU":
        # With more physical GPUs, replicas would use NCCL, which rejects two on the same GPU.
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        os.environ["CUDA_VISIBLE_DEVICES"] = first_gpu
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    if not device_type:
        os.environ["XLA_FLAGS"] = " ".join(FAST_COMPILE_FLAGS)
    os.environ["TF_NUM_INTRAOP_THREADS"] = "1"  # Small ops gain nothing from more threads.
    if config.getoption("dist", "no") != "no":
        return  # This process only starts the workers, which should not wait for its imports.
    try:
        create_two_logical_devices(device_type or "CPU")
    except InputError as error:
        pytest.exit(str(error), returncode=1)


def create_two_logical_devices(device_type):
    """Splits one physical device, for the tests of replicas."""
    tf = import_tensorflow_quietly()
    from deep_gcns_tf.training import devices

    devices.prepare_gpu()
    if not tf.config.list_physical_devices(device_type):
        raise InputError("No GPU is visible. `make test-gpu DEVICE=CPU` runs these tests anyway.")
    for kind, memory_limit in ("CPU", None), ("GPU", LOGICAL_GPU_MEGABYTES):
        for device in tf.config.list_physical_devices(kind):
            logical_device = tf.config.LogicalDeviceConfiguration(memory_limit)
            tf.config.set_logical_device_configuration(device, [logical_device] * 2)


def pytest_report_header(config):
    return f"device: {config.getoption('device')}, XLA_FLAGS: {os.environ.get('XLA_FLAGS', '')}"


def pytest_collection_modifyitems(config, items):
    device_type, selected, deselected = config.getoption("device"), [], []
    for item in items:
        requires_gpu = item.get_closest_marker("requires_gpu")
        if requires_gpu and device_type != "GPU":
            item.add_marker(pytest.mark.skip(reason="requires a GPU: run `make test-gpu`"))
        is_selected = not device_type or requires_gpu or item.get_closest_marker("gpu")
        (selected if is_selected else deselected).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = selected


@pytest.fixture(autouse=True)
def device_type(request):
    """Yields "GPU" or "CPU". Under --device=GPU, fails a test marked gpu that leaves it unused."""
    import tensorflow as tf

    from deep_gcns_tf.training import devices

    if request.config.getoption("device") != "GPU":
        yield "CPU"
        return
    devices.configure_devices(tf32=False)
    gc.collect()  # Freeing an earlier test's tensors later could hide this test's allocations.
    tf.config.experimental.reset_memory_stats("GPU:0")
    initial_bytes = tf.config.experimental.get_memory_info("GPU:0")["peak"]
    yield "GPU"
    if request.node.get_closest_marker("gpu"):
        peak_bytes = tf.config.experimental.get_memory_info("GPU:0")["peak"]
        assert peak_bytes > initial_bytes, "The test allocated no GPU memory."


@pytest.fixture
def gpu_code_path(monkeypatch):
    """Makes the product trace the ops of a GPU without the CUDA kernel. They run on the CPU."""
    from deep_gcns_tf.neighbors import self_test

    monkeypatch.setattr("tensorflow.config.get_visible_devices", lambda kind: ["a GPU"])
    monkeypatch.setattr(self_test, "get_result", lambda: self_test.SelfTestResult("it is mocked"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DEEP_GCNS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def unpack_archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archives")

    def extract_archive(archive):
        target = directory / archive.name.removesuffix(".tar.xz")
        if not target.exists():
            with tarfile.open(archive) as file:
                file.extractall(directory, filter="data")
        return target

    return extract_archive


@pytest.fixture(scope="session")
def tf1_cases(unpack_archive):
    return unpack_archive(FIXTURES / "tf1_cases.tar.xz")


@pytest.fixture(scope="session")
def real_data(unpack_archive):
    """Returns a function that unpacks a public dataset by name, or skips the test."""

    def find_dataset(name):
        root = os.environ.get("DEEP_GCNS_TEST_DATA")
        archives = sorted(Path(root).glob(f"**/{name}.tar.xz")) if root else []
        if not archives:
            pytest.skip(f"DEEP_GCNS_TEST_DATA contains no {name}.tar.xz")
        return unpack_archive(archives[0])

    return find_dataset


@pytest.fixture(scope="session")
def rooms(tmp_path_factory):
    """Writes a small room for each of the six areas."""
    from tests.helpers import make_room

    directory = tmp_path_factory.mktemp("rooms")
    for area in range(1, 7):
        np.save(directory / f"Area_{area}_office_1.npy", make_room(area))
    return directory


@pytest.fixture(scope="session")
def molecules(tmp_path_factory):
    """Writes chain molecules with two binary labels: has a gold atom, has a triple bond."""
    directory, rng = tmp_path_factory.mktemp("molecules"), np.random.default_rng(0)
    nodes, edges, graphs = [], [], []
    for graph in range(160):
        size, (gold, triple) = rng.integers(3, 9), rng.integers(2, size=2)
        elements, bonds = rng.choice([6, 7], size), rng.choice([1, 2], size - 1)
        elements[0], bonds[-1] = 79 if gold else 6, 3 if triple else 1
        edges += [(len(nodes) + i, len(nodes) + i + 1, bond) for i, bond in enumerate(bonds)]
        nodes += [(len(nodes) + i, graph, element) for i, element in enumerate(elements)]
        graphs.append((graph, gold, triple if graph % 4 else None))
    pd.DataFrame(nodes, columns=["id", "graph", "element"]).to_csv(
        directory / "nodes.csv", index=False
    )
    pd.DataFrame(edges, columns=["source", "target", "bond"]).to_csv(
        directory / "edges.csv", index=False
    )
    pd.DataFrame(graphs, columns=["graph", "gold", "triple"]).to_csv(
        directory / "graphs.csv", index=False
    )
    return directory


@pytest.fixture(scope="session")
def sphere_meshes(tmp_path_factory):
    """Writes ten meshes of different sizes, whose faces are labeled by height."""
    directory = tmp_path_factory.mktemp("meshes")
    for name in "shapes", "gt":
        (directory / name).mkdir()
    for i in range(10):
        mesh = trimesh.creation.uv_sphere(count=[4 + i, 6])
        mesh.export(directory / f"shapes/{i}.off")
        np.savetxt(directory / f"gt/{i}.seg", 1 + (mesh.triangles_center[:, 2] > 0.3), "%d")
    return directory


@pytest.fixture(scope="session")
def trained_run(rooms, tmp_path_factory):
    """Trains a run that many tests share. A test that modifies it uses `run`."""
    from tests.helpers import TRAINED_RUN_FLAGS, make_train_args, run_cli_expect_success

    run = tmp_path_factory.mktemp("trained") / "run"
    run_cli_expect_success(*make_train_args(rooms, run, *TRAINED_RUN_FLAGS))
    return run


@pytest.fixture
def run(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "run")


@pytest.fixture
def log_messages(monkeypatch):
    """Collects the messages that the product logs at INFO level."""
    messages = []
    monkeypatch.setattr("deep_gcns_tf.utils.logging.log.info", messages.append)
    return messages


@pytest.fixture
def in_process_jobs(monkeypatch):
    """Trains each job of a sweep here, to save starting Python for it."""
    from deep_gcns_tf.sweeps.jobs import Job
    from tests.helpers import run_cli

    monkeypatch.setattr(Job, "run", lambda job: run_cli(*job.build_command()[3:]).code == 0)
