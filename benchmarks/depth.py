"""Measures a training step's memory, time and start-up against depth."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import tensorflow as tf
from matplotlib.figure import Figure

from benchmarks.common import Options, make_python_command
from benchmarks.table import print_header, print_row
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.models.blocks import BlockChain
from deep_gcns_tf.training.input_pipeline import InputPipeline
from deep_gcns_tf.training.step import build_train_step
from deep_gcns_tf.utils.gpu_visibility import is_gpu_visible
from deep_gcns_tf.visualization.plots import save_figure

GRID_SIDE = 100
FIGURE_PATH = Path("build/memory_by_depth.png")
GRAPH_BINDINGS = ["NUM_FILTERS=64", "DROPOUT=0.0", "GENConv.mlp_layers=2"]
RESIDUAL = "CONNECTION=@PreActivationConnection"
STORED, SEARCHED = "Reversible, with stored activations", "Reversible, on 2 blocks of 4096 points"
# The config, the bindings and the depths of each form.
FORMS = {
    "Residual": ("base_revgnn", [*GRAPH_BINDINGS, RESIDUAL], (8, 32, 128)),
    "Recomputed": ("base_revgnn", [*GRAPH_BINDINGS, RESIDUAL, "RECOMPUTE=True"], (8, 128)),
    "Reversible": ("base_revgnn", [*GRAPH_BINDINGS, "STACK_WEIGHTS=True"], (8, 128)),
    STORED: ("base_revgnn", GRAPH_BINDINGS, (8,)),
    SEARCHED: ("revgcn112", ["NUM_GROUPS=1", "GROUP_SIZE=2"], (8, 128)),
}


def write_grid_graph(path: Path) -> None:
    """Writes a grid whose nodes have eight neighbors, and random features and labels."""
    rng, cells = np.random.default_rng(0), np.argwhere(np.ones((GRID_SIDE, GRID_SIDE)))
    neighbors = cells[:, None] + np.delete(np.argwhere(np.ones((3, 3))) - 1, 4, axis=0)
    targets, slots = np.nonzero(((neighbors >= 0) & (neighbors < GRID_SIDE)).all(axis=-1))
    edge_index = np.stack([neighbors[targets, slots] @ (GRID_SIDE, 1), targets])
    labels = rng.integers(2, size=len(cells))
    np.savez(path, x=rng.normal(size=(len(cells), 8)), edge_index=edge_index, y=labels)


def time_steps(form: str, depth: int, data: str, repeats: int) -> None:
    """Prints the peak bytes of tensors, the seconds until the first step, and each later step's."""
    name, bindings, _ = FORMS[form]
    config = Config.load(name, [*bindings, f"NUM_LAYERS={depth}", f"DATA={data!r}"])
    experiment, strategy = config.experiment, tf.distribute.get_strategy()
    split = experiment.source.load(experiment.selection)["train"]
    group = InputPipeline(split, experiment.recipe, seed=0).load_micro_batch(0, 0)
    add_blocks = BlockChain.add_blocks
    unroll = mock.patch.object(BlockChain, "add_blocks", lambda x, y, _: add_blocks(x, y, None))

    times = [time.perf_counter()]
    with unroll if form == STORED else contextlib.nullcontext():
        step, _ = build_train_step(config, split, strategy)
    for _ in range(1 + repeats):
        step([group], 1e-3, 0.5)
        times.append(time.perf_counter())
    device = "GPU:0" if is_gpu_visible() else "CPU:0"
    print(json.dumps([tf.config.experimental.get_memory_info(device)["peak"], *np.diff(times)]))


def measure_depth(options: Options) -> None:
    """Measures 64-channel networks on a generated graph of 10,000 nodes, and on blocks."""
    environment = os.environ | {"TF_CPU_ALLOCATOR_USE_BFC": "true"}  # It records its peak.
    print_header("Form", "Layers", "Peak of tensors, MB", "Step, s", "Start-up, s")
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as directory:
        write_grid_graph(graph_path := Path(directory, "grid.npz"))
        for form, (_, _, depths) in FORMS.items():
            data = "synthetic" if form == SEARCHED else str(graph_path)
            for depth in depths:
                command = make_python_command(time_steps, form, depth, data, options.repeats)
                peak, first, *seconds = json.loads(
                    subprocess.check_output(command, env=environment)
                )
                start_up = first - float(np.mean(seconds))
                print_row(form, depth, round(peak / 1e6), np.array(seconds), start_up)
                rows.append({"form": form, "layers": depth, "megabytes": peak / 1e6})
    save_figure(draw_memory(pd.DataFrame(rows)), FIGURE_PATH)
    print(f"\nWrote {FIGURE_PATH}.")


def draw_memory(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for form, rows in table[~table.form.isin([STORED, SEARCHED])].groupby("form", sort=False):
        axes.loglog(rows.layers, rows.megabytes, "o-", label=form)
    depths = sorted(set(table.layers))
    axes.set_xticks(depths, labels=map(str, depths))
    axes.set_xticks([], minor=True)
    axes.set(xlabel="Layers", ylabel="Peak memory of a training step (MB)")
    axes.legend()
    return figure
